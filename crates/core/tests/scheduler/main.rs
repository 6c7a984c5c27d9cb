//! The scheduler's promises, one at a time and then under random faults.

mod outages;
mod world;

use onceward_core::{
    Event, Pattern,
    scheduler::{MAX_UNSAVED_ATTEMPTS, OnExhausted, Reply, Settled},
};
use world::{SECOND, World, failed, policy};

fn accept(_: &Event) -> Option<Reply> {
    Some(Reply::Accepted)
}

fn fail_on(stream: &str) -> impl Fn(&Event) -> Option<Reply> {
    move |event| Some(if &*event.stream == stream { failed() } else { Reply::Accepted })
}

#[test]
fn streams_go_side_by_side_and_each_one_at_a_time() {
    let mut world = World::new(policy(3, 1));
    ["a", "b", "c", "d"].iter().for_each(|stream| world.append(stream, "t", 2));
    world.run(|_| None);
    let sent: Vec<_> = world.in_flight.iter().map(|(event, _)| (&*event.stream, event.seq)).collect();
    assert_eq!(sent, [("a", 1), ("b", 1), ("c", 1)]);
}

#[test]
fn a_failing_stream_delays_no_other_and_costs_one_row() {
    let mut world = World::new(policy(2, 1));
    world.append("bad", "t", 10_000);
    world.append("good", "t", 3);
    world.run(fail_on("bad"));
    assert_eq!(world.accepted_of("good"), [1, 2, 3]);
    assert_eq!((world.rows.len(), world.place.pending.len()), (1, 0));

    world.now += 12 * SECOND;
    world.run(accept);
    assert_eq!(world.accepted_of("bad"), Vec::from_iter(1..=10_000));
    assert!(world.rows.is_empty());
}

#[test]
fn a_hung_stream_with_a_long_backlog_delays_no_other() {
    let mut world = World::new(policy(2, 1));
    world.append("hung", "t", 10_000);
    world.append("good", "t", 3);
    world.run(|event| (&*event.stream != "hung").then_some(Reply::Accepted));
    assert_eq!(world.accepted_of("good"), [1, 2, 3]);
    assert!(world.place.pending.len() < 100);
}

#[test]
fn retries_that_hang_leave_half_the_slots_free() {
    let mut world = World::new(policy(8, 1));
    (0..50).for_each(|n| world.append(&format!("bad{n}"), "t", 1));
    world.run(|_| Some(failed()));
    world.now += 12 * SECOND;
    world.run(|_| None);
    assert_eq!(world.in_flight.len(), 4);

    world.append("good", "t", 3);
    world.run(|event| (&*event.stream == "good").then_some(Reply::Accepted));
    assert_eq!(world.accepted_of("good"), [1, 2, 3]);
}

#[test]
fn a_retry_keeps_its_time_and_number_across_a_restart() {
    let mut world = World::new(policy(1, 2));
    world.append("a", "t", 1);
    world.run(|_| None);
    let reply = Reply::Failed { cause: "status 429".into(), retry_after: Some(100 * SECOND) };
    let Settled::RetryAt(due) = world.reply(0, reply) else { panic!("no retry") };
    assert!(due >= world.now + 100 * SECOND);
    world.save();
    world.crash();

    world.now = due - SECOND;
    world.run(|_| None);
    assert_eq!((world.in_flight.len(), world.scheduler.wake_at()), (0, Some(due)));
    world.now = due;
    world.run(|_| None);
    assert_eq!(world.in_flight[0].1, 2);
}

#[test]
fn a_restart_repeats_only_what_was_unfinished() {
    let mut world = World::new(policy(4, 1));
    world.append("hung", "t", 1);
    world.append("good", "t", 20);
    world.run(|event| (&*event.stream != "hung").then_some(Reply::Accepted));
    world.crash();
    world.run(accept);
    assert_eq!(world.accepted_of("good"), Vec::from_iter(1..=20));
    assert_eq!(world.accepted_of("hung"), [1]);
}

#[test]
fn an_exhausted_stream_is_held_until_a_person_retries_it() {
    let mut world = World::new(policy(4, 0));
    world.append("a", "t", 2);
    world.run(fail_on("a"));
    world.crash();
    world.now += 1_000_000 * SECOND;
    world.run(accept);
    assert_eq!((world.accepted.len(), world.scheduler.counts().exhausted), (0, 1));

    assert_eq!(world.scheduler.retry(world.now, Some("other")), 0);
    assert_eq!(world.scheduler.retry(world.now, Some("a")), 1);
    world.run(accept);
    assert_eq!(world.accepted_of("a"), [1, 2]);
}

#[test]
fn a_person_can_skip_the_failing_event_and_no_other() {
    let mut world = World::new(policy(4, 0));
    world.append("a", "t", 3);
    world.run(fail_on("a"));
    assert_eq!(world.scheduler.skip(world.now, None), 1);
    world.run(accept);
    assert_eq!((world.accepted_of("a"), world.dead_letters.clone()), (vec![2, 3], vec![1]));
}

#[test]
fn a_skip_during_a_retry_takes_effect_when_it_fails() {
    let mut world = World::new(policy(4, 5));
    world.append("a", "t", 2);
    world.run(fail_on("a"));
    world.now += 12 * SECOND;
    world.run(|_| None);
    assert_eq!(world.scheduler.skip(world.now, Some("a")), 1);
    assert_eq!(world.reply(0, failed()), Settled::Skipped);
    world.run(accept);
    assert_eq!(world.accepted_of("a"), [2]);
}

#[test]
fn on_exhausted_skip_leaves_a_dead_letter_and_goes_on() {
    let mut world =
        World::new(onceward_core::scheduler::Policy { on_exhausted: OnExhausted::Skip, ..policy(4, 0) });
    world.append("a", "t", 3);
    world.run(|event| Some(if event.seq == 2 { failed() } else { Reply::Accepted }));
    assert_eq!((world.accepted_of("a"), world.dead_letters.clone()), (vec![1, 3], vec![2]));
}

#[test]
fn gone_pauses_the_destination_and_loses_nothing() {
    let mut world =
        World::new(onceward_core::scheduler::Policy { on_exhausted: OnExhausted::Skip, ..policy(1, 0) });
    world.append("a", "t", 2);
    world.append("b", "t", 1);
    world.run(|_| Some(Reply::Gone { cause: "status 410".into() }));
    world.crash();
    world.run(accept);
    assert!(world.accepted.is_empty());

    assert!(world.scheduler.resume());
    world.run(accept);
    assert_eq!((world.accepted_of("a"), world.accepted_of("b")), (vec![1, 2], vec![1]));
}

#[test]
fn a_new_filter_can_drop_the_event_that_was_failing() {
    let mut world = World::new(policy(2, 1));
    world.append("a", "poison", 1);
    world.append("a", "fine", 1);
    world.run(fail_on("a"));
    world.policy.filter.types = vec![Pattern::new("fine")];
    world.scheduler.set_policy(world.policy.clone());
    world.now += 12 * SECOND;
    world.run(|_| None);
    assert_eq!((world.in_flight[0].0.seq, world.in_flight[0].1), (2, 1));
    assert_eq!(world.dead_letters, [1]);
}

#[test]
fn sending_stops_while_progress_cannot_be_saved() {
    let mut world = World::new(policy(1, 1));
    (0..5000).for_each(|n| world.append(&n.to_string(), "t", 1));
    for _ in 0..5000 {
        world.scan(1);
        world.act();
        if !world.in_flight.is_empty() {
            world.reply(0, Reply::Accepted);
        }
    }
    assert_eq!(world.accepted.len(), MAX_UNSAVED_ATTEMPTS);
}

#[test]
fn large_events_that_hang_delay_only_other_large_ones() {
    let mut world = World::new(policy(8, 1));
    ["hung1", "hung2", "late"].iter().for_each(|stream| world.append(stream, "large", 1));
    world.run(|_| None);
    world.append("good", "t", 200);
    world.run(|event| (&*event.stream == "good").then_some(Reply::Accepted));
    assert_eq!((world.accepted.len(), world.in_flight.len()), (200, 2));
    world.run(accept);
    assert_eq!(world.accepted_of("late"), [1]);
}

#[test]
fn a_new_event_does_not_wait_behind_recovering_backlogs() {
    let mut world = World::new(policy(2, 0));
    (0..12).for_each(|n| world.append(&n.to_string(), "t", 100));
    world.run(|_| Some(failed()));
    world.scheduler.retry(world.now, None);
    let mut budget = 0..100;
    world.run(|_| budget.next().map(|_| Reply::Accepted));
    world.append("new", "t", 1);
    world.run(accept);
    assert!(world.accepted[..130].iter().any(|event| &*event.stream == "new"));
}

#[test]
fn a_skip_holds_at_once_for_a_retry_that_waits_for_a_slot() {
    let mut world = World::new(policy(1, 5));
    world.append("a", "t", 2);
    world.append("hung", "t", 1);
    world.run(|event| (&*event.stream == "a").then(failed));
    world.now += 12 * SECOND;
    world.run(|_| None);
    world.scheduler.skip(world.now, Some("a"));
    world.save();
    world.crash();
    world.run(accept);
    assert_eq!((world.accepted_of("a"), world.dead_letters.clone()), (vec![2], vec![1]));
}

#[test]
fn skipping_twice_gives_up_one_event() {
    let mut world = World::new(policy(1, 2));
    world.append("a", "t", 2);
    world.run(|_| Some(failed()));
    world.now += 60 * SECOND;
    world.act();
    world.scheduler.skip(world.now, None);
    world.finish_read(0);
    world.scheduler.skip(world.now, None);
    world.run(|_| Some(failed()));
    assert_eq!(world.dead_letters, [1]);
}
