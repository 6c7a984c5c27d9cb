use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const FAILURE: Outcome = Outcome::Failure("status 500");

fn at(second: i64) -> Timestamp {
    Timestamp::constant(second, 0)
}

fn call(breaker: &mut Breaker, second: i64, outcome: Outcome) -> State {
    let permit = breaker.admit(at(second)).expect("admitted");
    breaker.settle(at(second), permit, outcome);
    breaker.state(at(second))
}

fn breaker() -> Breaker {
    Breaker::new(Policy { consecutive: 3, failures: 5, ..Policy::default() })
}

/// Open from 0 to 10.
fn tripped() -> Breaker {
    let mut breaker = breaker();
    assert_eq!(
        [0; 3].map(|second| call(&mut breaker, second, FAILURE)),
        [State::Closed, State::Closed, State::Open]
    );
    breaker
}

#[test]
fn it_opens_on_a_share_of_failures_within_the_window_only() {
    let alternate = |step: i64, successes: usize| {
        let mut breaker = breaker();
        (0..50).find(|round| {
            (0..successes).for_each(|_| _ = call(&mut breaker, round * step, Outcome::Success));
            call(&mut breaker, round * step, FAILURE) == State::Open
        })
    };
    assert_eq!([alternate(1, 1), alternate(1, 2), alternate(16, 1)], [Some(4), None, None]);
}

#[test]
fn half_open_lets_exactly_one_caller_in() {
    let mut breaker = tripped();
    assert_eq!(breaker.admit(at(9)).unwrap_err().until, Some(at(10)));
    let admitted: Vec<_> = (0..32).filter_map(|_| breaker.admit(at(10)).ok()).collect();
    std::assert_matches!(&admitted[..], [only] if only.is_probe());
}

#[test]
fn a_late_result_from_before_the_trip_decides_nothing() {
    for outcome in [Outcome::Success, FAILURE, Outcome::Unknown] {
        let mut breaker = breaker();
        let early = breaker.admit(at(0)).unwrap();
        (0..3).for_each(|_| _ = call(&mut breaker, 0, FAILURE));
        let _probe = breaker.admit(at(10)).unwrap();
        assert!(!breaker.settle(at(11), early, outcome));
        assert!(breaker.state(at(11)) == State::HalfOpen && breaker.admit(at(11)).is_err());
    }
}

#[test]
fn a_probe_that_is_dropped_or_never_ends_gives_its_place_back() {
    let mut breaker = tripped();
    assert_eq!(call(&mut breaker, 10, Outcome::Unknown), State::HalfOpen);
    let endless = breaker.admit(at(10)).unwrap();
    assert!(breaker.admit(at(39)).is_err());
    let next = breaker.admit(at(40)).unwrap();
    assert!(!breaker.settle(at(41), endless, FAILURE) && breaker.settle(at(41), next, Outcome::Success));
    assert_eq!(breaker.state(at(41)), State::Closed);
}

#[test]
fn a_service_whose_every_call_outlasts_the_probes_place_still_closes_it() {
    let mut breaker = tripped();
    let (slow, _next) = (breaker.admit(at(10)).unwrap(), breaker.admit(at(40)).unwrap());
    breaker.settle(at(45), slow, Outcome::Success);
    assert_eq!(breaker.state(at(45)), State::Closed);
}

#[test]
fn failed_probes_lengthen_the_cooldown_to_a_cap_and_closing_resets_every_count() {
    let mut breaker = tripped();
    for (probe, next) in [(10, 30), (30, 70), (70, 130), (130, 190)] {
        call(&mut breaker, probe, FAILURE);
        assert_eq!(breaker.wake_at(), Some(at(next)));
    }
    let outage = breaker.history().outage.clone().unwrap();
    assert_eq!((outage.time, &*outage.cause), (at(0), "3 failed in a row; the last: status 500"));
    call(&mut breaker, 190, Outcome::Success);
    assert_eq!(
        [190; 3].map(|second| call(&mut breaker, second, FAILURE)),
        [State::Closed, State::Closed, State::Open]
    );
    assert_eq!((breaker.wake_at(), breaker.history().outages), (Some(at(200)), 2));
}

#[test]
fn a_person_can_hold_it_either_way_across_a_restart() {
    let mut breaker = breaker();
    breaker.force_open(at(0));
    let mut breaker = Breaker::restore(*breaker.policy(), breaker.history().clone());
    breaker.probe_soon(at(1));
    assert_eq!(breaker.admit(at(1_000_000)).unwrap_err().until, None);
    breaker.force_closed(at(2), true);
    assert!((0..50).all(|_| call(&mut breaker, 2, FAILURE) == State::Closed));
    breaker.force_closed(at(3), false);
    assert!((0..3).any(|_| call(&mut breaker, 3, FAILURE) == State::Open));
}

#[test]
fn a_clock_that_is_set_back_does_not_keep_it_open() {
    assert_eq!(tripped().state(at(-3600)), State::HalfOpen);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_came_before_a_healthy_service_closes_it(steps in prop::collection::vec((0..6u8, any::<usize>()), 0..200)) {
        let (mut breaker, mut permits, mut now) = (breaker(), Vec::new(), 0);
        for (step, choice) in steps {
            match step {
                0 | 1 => permits.extend(breaker.admit(at(now))),
                2 => now += (choice % 20) as i64,
                _ if !permits.is_empty() => {
                    let outcome = [Outcome::Success, FAILURE, FAILURE, FAILURE, Outcome::Unknown][choice % 5];
                    breaker.settle(at(now), permits.swap_remove(choice % permits.len()), outcome);
                }
                _ => {}
            }
            let current = permits.iter().filter(|permit| permit.generation == breaker.generation).count();
            prop_assert!(breaker.phase == Phase::Closed || current <= 1);
        }
        prop_assert_eq!(call(&mut breaker, now + 60, Outcome::Success), State::Closed);
    }
}
