//! Any interleaving of arrivals, late reads, failures, saves, crashes and operators keeps the promises.

use std::collections::{BTreeMap, BTreeSet};

use onceward_core::{Pattern, scheduler::Reply};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::world::{SECOND, World, failed, policy};

#[derive(Debug, Clone)]
enum Step {
    Append { stream: u8, kind: &'static str, count: usize },
    Scan(usize),
    Act,
    FinishRead(usize),
    Reply(usize, Reply),
    Save,
    Wait,
    Retry,
    Skip,
    Resume,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let count = prop_oneof![5 => 1..3usize, 1 => 60..80usize];
    let kind = prop_oneof![6 => Just("wanted"), 1 => Just("wanted large"), 2 => Just("other")];
    let gone = Reply::Gone { cause: "status 410".into() };
    let reply = prop_oneof![20 => Just(Reply::Accepted), 8 => Just(failed()), 1 => Just(gone)];
    prop_oneof![
        4 => (0..5u8, kind, count).prop_map(|(stream, kind, count)| Step::Append { stream, kind, count }),
        4 => (1..100usize).prop_map(Step::Scan),
        8 => Just(Step::Act),
        3 => any::<usize>().prop_map(Step::FinishRead),
        8 => (any::<usize>(), reply).prop_map(|(which, reply)| Step::Reply(which, reply)),
        3 => Just(Step::Save),
        2 => Just(Step::Wait),
        1 => Just(Step::Retry),
        1 => Just(Step::Skip),
        1 => Just(Step::Resume),
        1 => Just(Step::Crash),
    ]
}

fn play(steps: Vec<Step>, concurrency: usize) -> World {
    let mut policy = policy(concurrency, 2);
    policy.filter.types = vec![Pattern::new("wanted*")];
    let mut world = World::limited(policy, if concurrency.is_multiple_of(2) { 2 } else { u32::MAX }, None);
    for step in steps {
        match step {
            Step::Append { stream, kind, count } => world.append(&stream.to_string(), kind, count),
            Step::Scan(limit) => _ = world.scan(limit),
            Step::Act => world.act(),
            Step::FinishRead(which) if !world.reads.is_empty() => {
                world.finish_read(which % world.reads.len())
            }
            Step::Reply(which, reply) if !world.in_flight.is_empty() => {
                world.reply(which % world.in_flight.len(), reply);
            }
            Step::FinishRead(_) | Step::Reply(..) => {}
            Step::Save => world.save(),
            Step::Wait => world.now += 7 * SECOND,
            Step::Retry => _ = world.scheduler.retry(world.now, None),
            Step::Skip => {
                world.scheduler.skip(world.now, None);
                world.save();
            }
            Step::Resume => _ = world.scheduler.resume(),
            Step::Crash => world.crash(),
        }
    }
    world.scheduler.resume();
    world.scheduler.retry(world.now, None);
    for _ in 0..2 {
        world.run(|_| Some(Reply::Accepted));
        world.now += 60 * SECOND;
    }
    world
}

/// The positions of each stream's events, in the order given.
fn by_stream<'a>(
    events: impl Iterator<Item = &'a std::sync::Arc<onceward_core::Event>>,
) -> BTreeMap<&'a str, Vec<u64>> {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    events.for_each(|event| streams.entry(&*event.stream).or_default().push(event.position));
    streams
}

fn owed(world: &World) -> BTreeMap<&str, Vec<u64>> {
    by_stream(
        world
            .log
            .iter()
            .filter(|event| event.content.kind != "other" && !world.dead_letters.contains(&event.position)),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn first_copies_arrive_in_order_and_none_is_left_out(steps in prop::collection::vec(step(), 0..300), concurrency in 1..5usize) {
        let world = play(steps, concurrency);
        // A skipped event may have been accepted too, before a crash.
        let mut seen = BTreeSet::from_iter(world.dead_letters.iter().copied());
        let first_copies = by_stream(world.accepted.iter().filter(|event| seen.insert(event.position)));
        prop_assert_eq!(first_copies, owed(&world));
        prop_assert!(world.rows.is_empty() && world.place.pending.is_empty());
    }

    #[test]
    fn without_a_crash_nothing_is_accepted_twice(mut steps in prop::collection::vec(step(), 0..300), concurrency in 1..5usize) {
        steps.retain(|step| !matches!(step, Step::Crash));
        let world = play(steps, concurrency);
        let wanted = owed(&world);
        prop_assert_eq!(by_stream(world.accepted.iter()), wanted);
    }
}
