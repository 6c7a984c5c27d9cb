//! The scheduler behind its breaker and its rate limit.

use std::time::Duration;

use onceward_core::{Event, breaker::State, scheduler::Reply};

use crate::{
    accept, fail_on,
    world::{SECOND, World, failed, policy},
};

/// Goes from each wake-up that the scheduler asks for to the next, as the driver does. Gives the number of sends.
fn run_for(world: &mut World, time: Duration, handler: impl Fn(&Event) -> Option<Reply>) -> usize {
    let (end, mut sends) = (world.now + time, 0);
    while world.now < end {
        world.run(|event| handler(event).inspect(|_| sends += 1));
        let wakes = [world.scheduler.wake_at(), world.valve.wake_at(world.now), Some(end)];
        let next = wakes.into_iter().flatten().min().unwrap();
        assert!(next > world.now, "it would spin");
        world.now = next;
    }
    sends
}

fn state(world: &mut World) -> State {
    world.valve.breaker.state(world.now)
}

fn with_streams(streams: usize, events: usize, waits: usize) -> World {
    let mut world = World::limited(policy(8, waits), 3, None);
    (0..streams).for_each(|stream| world.append(&stream.to_string(), "t", events));
    world
}

#[test]
fn a_poison_event_never_opens_the_breaker_of_a_quiet_destination() {
    let mut world = with_streams(1, 5, 30);
    assert_eq!(run_for(&mut world, 1000 * SECOND, fail_on("0")), 31);
    assert_eq!((world.valve.breaker.history().outages, world.scheduler.counts().exhausted), (0, 1));
    world.append("good", "t", 1);
    world.run(fail_on("0"));
    assert_eq!(world.accepted_of("good"), [1]);
}

#[test]
fn an_outage_longer_than_the_schedule_gets_only_probes_and_exhausts_nothing() {
    for waits in [0, 2] {
        let mut world = with_streams(20, 100, waits);
        let sends = run_for(&mut world, 3600 * SECOND, |_| Some(failed()));
        // The three that opened it, and then one for each cooldown.
        assert_eq!((sends, world.scheduler.counts().exhausted), (3 + 61, 0));
        world.crash();
        run_for(&mut world, 61 * SECOND, accept);
        assert!((0..20).all(|stream| world.accepted_of(&stream.to_string()) == Vec::from_iter(1..=100)));
    }
}

#[test]
fn the_probe_is_the_least_tried_event_and_counted_streams_do_not_open_it_again() {
    let mut world = with_streams(4, 1, 50);
    let only_good = |event: &Event| Some(if &*event.stream == "good" { Reply::Accepted } else { failed() });
    run_for(&mut world, 500 * SECOND, only_good);
    let attempts: Vec<_> = world.scheduler.failing().map(|(.., failure)| failure.attempts).collect();
    assert!(
        state(&mut world) == State::Open
            && attempts.iter().max().unwrap() - attempts.iter().min().unwrap() <= 1
    );

    world.append("good", "t", 1);
    run_for(&mut world, 200 * SECOND, only_good);
    assert_eq!(
        (world.accepted_of("good"), state(&mut world), world.valve.breaker.history().outages),
        (vec![1], State::Closed, 1)
    );
}

#[test]
fn a_relapse_exhausts_nothing_however_the_breaker_came_to_close() {
    for (closed_by, reopens) in [("hand", true), ("0", true), ("fresh", false)] {
        let mut world = with_streams(6, 1, 2);
        run_for(&mut world, 5 * SECOND, |_| Some(failed()));
        match closed_by {
            "hand" => world.valve.breaker.force_closed(world.now, false),
            "fresh" => world.append("fresh", "t", 1),
            _ => {}
        }
        run_for(&mut world, 900 * SECOND, |event| {
            Some(if &*event.stream == closed_by { Reply::Accepted } else { failed() })
        });
        assert_eq!(
            (world.scheduler.counts().exhausted, world.valve.breaker.history().outages),
            (0, 1 + u64::from(reopens))
        );
    }
}

#[test]
fn the_backlog_does_not_land_on_a_cold_service_at_once() {
    let mut world = with_streams(100, 1, 2);
    run_for(&mut world, 10 * SECOND, |_| Some(failed()));
    let waves = [(); 6].map(|()| {
        world.run(|_| None);
        let wave = world.in_flight.len();
        (0..wave).for_each(|_| _ = world.reply(0, Reply::Accepted));
        wave
    });
    assert_eq!(waves, [1, 1, 2, 4, 8, 8]);
}

#[test]
fn neither_a_probe_nor_closing_undercuts_retry_after() {
    let mut world = with_streams(3, 1, 2);
    let busy = Reply::Failed { cause: "status 429".into(), retry_after: Some(100 * SECOND) };
    assert_eq!(run_for(&mut world, 50 * SECOND, |_| Some(busy.clone())), 3);
    world.append("new", "t", 1);
    assert_eq!(run_for(&mut world, 49 * SECOND, accept), 1);
    assert_eq!(run_for(&mut world, 2 * SECOND, accept), 3);
}

#[test]
fn a_rate_limit_spaces_sends_evenly_and_saves_up_no_burst() {
    let mut world = World::limited(policy(8, 1), 3, Some(SECOND / 10));
    world.now += 1000 * SECOND;
    (0..100).for_each(|stream| world.append(&stream.to_string(), "t", 1));
    assert_eq!(run_for(&mut world, SECOND / 20, accept), 1);
    assert_eq!(run_for(&mut world, 3 * SECOND, accept), 30);
}
