//! The client's rules. The table of cases is the TypeScript client's too.

use onceward_sdk::client::{Mark, Sequencer};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

#[test]
fn every_shared_case_holds() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../../clients/sequencer-cases.json")).unwrap();
    assert!(cases.len() > 10);
    for case in cases {
        let mut sequencer = Sequencer::after(case["after"].as_u64().unwrap_or(0));
        let applied = case["offered"].as_str().unwrap().split(' ').flat_map(|word| {
            let seq = word.trim_end_matches(['s', 't']).parse().unwrap();
            sequencer.offer(Mark { seq, snapshot: word.contains('s'), terminal: word.contains('t') }, word)
        });
        assert_eq!(applied.collect::<Vec<_>>().join(" "), case["applied"], "{}", case["name"]);
        assert_eq!(sequencer.missing(), case["missing"].as_u64(), "{}", case["name"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The true state at a seq is the list of all seqs up to it.
    #[test]
    fn any_duplication_loss_and_disorder_passes_through_true_states_to_the_last(
        snapshots in prop::collection::vec(prop::bool::weighted(0.15), 1..60),
        arrivals in prop::collection::vec(any::<u64>(), 0..200),
    ) {
        let (last, mut sequencer, mut state) = (snapshots.len() as u64, Sequencer::after(0), Vec::new());
        let mut arrivals = arrivals.into_iter().map(|any| any % last + 1);
        // Once the network has done its worst, a replay brings the next one.
        while !sequencer.is_closed() {
            let seq = arrivals.next().or(sequencer.missing()).unwrap_or(sequencer.seq() + 1);
            let mark = Mark { seq, snapshot: snapshots[seq as usize - 1], terminal: seq == last };
            for mark in sequencer.offer(mark, mark) {
                prop_assert!(mark.seq > state.len() as u64);
                if mark.snapshot { state = Vec::from_iter(1..=mark.seq) } else { state.push(mark.seq) }
                prop_assert_eq!(&state, &Vec::from_iter(1..=mark.seq));
            }
        }
        prop_assert_eq!(state.len() as u64, last);
    }
}
