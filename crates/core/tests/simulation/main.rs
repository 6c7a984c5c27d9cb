//! The shipped rules of a write, scheduler and breaker, in a world that a seed decides.
//!
//! `ONCEWARD_TEST_SEEDS` sets how many seeds run. `ONCEWARD_TEST_SEED` runs one, and tells its story.

mod database;
mod delivery;
mod promises;
mod senders;
mod story;
mod world;

use std::{collections::BTreeMap, env, panic, thread};

use story::{Counts, Story};
use world::World;

/// The rare turns that a run must have taken, or it shows little.
const TURNS: [&str; 16] = [
    "breaker opened",
    "clock jumped",
    "crash",
    "duplicate",
    "exhausted",
    "fenced save",
    "gap skipped",
    "held",
    "late arrival",
    "lost commit",
    "lost receipt",
    "lost reply",
    "repeat",
    "set aside",
    "skipped",
    "takeover",
];

fn play(seed: u64, is_told: bool) -> Story {
    let mut world = World::new(seed, Story::new(is_told));
    if panic::catch_unwind(panic::AssertUnwindSafe(|| world.play())).is_err() {
        panic!("{}seed {seed} failed; ONCEWARD_TEST_SEED={seed} tells its story", world.story.text);
    }
    world.story
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|number| number.parse().unwrap())
}

#[test]
fn the_promises_hold_after_every_step_and_all_is_delivered_once_the_faults_end() {
    if let Some(seed) = setting("ONCEWARD_TEST_SEED") {
        return println!("{}", play(seed, true).text);
    }
    let (seeds, threads) =
        (setting("ONCEWARD_TEST_SEEDS").unwrap_or(300), thread::available_parallelism().unwrap().get());
    let add = |mut sums: Counts, counts: Counts| {
        counts.into_iter().for_each(|(turn, count)| *sums.entry(turn).or_default() += count);
        sums
    };
    let share = |first| {
        (first..seeds).step_by(threads).map(|seed| play(seed, false).counts).fold(BTreeMap::new(), add)
    };
    let counts = thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads as u64).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().map(|share| share.join().unwrap()).fold(BTreeMap::new(), add)
    });
    println!("{seeds} seeds: {counts:?}");
    for turn in TURNS {
        assert!(counts.contains_key(turn), "no seed came to: {turn}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert!(play(seed, true).text == play(seed, true).text, "seed {seed} went another way");
    }
    assert_ne!(play(1, true).text, play(2, true).text);
}
