//! Nodes that drive the destination, and the network and handler behind it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use onceward_core::{
    Event, Page, Position,
    breaker::State,
    scheduler::{Action, Progress, Reply, Report, Scheduler, Settled, Valve},
};

use crate::world::World;

/// A node's turn at the destination. One that has been taken over goes on until it finds that out.
pub struct Driver {
    pub lease: u64,
    pub scheduler: Scheduler,
    pub valve: Valve,
    /// How far its clock is from the true time.
    pub skew: SignedDuration,
    /// What it knows to be delivered or skipped.
    pub finished: BTreeSet<Position>,
    pub saving: Option<Progress>,
    /// Made already, and not answered yet.
    pub reads: Vec<(Arc<str>, Page)>,
}

pub struct Flight {
    pub event: Arc<Event>,
    /// The lease of the driver that waits for it, unless that has given up.
    pub awaited_by: Option<u64>,
    /// Once the handler has had it.
    pub answer: Option<(u16, Reply)>,
}

impl World {
    pub fn now_at(&self, driver: usize) -> Timestamp {
        self.now + self.drivers[driver].skew
    }

    pub fn take_lease(&mut self) {
        self.track.lease += 1;
        let pending =
            self.track.place.pending.iter().map(|&position| self.log.events[position as usize - 1].clone());
        self.drivers.push(Driver {
            lease: self.track.lease,
            scheduler: Scheduler::restore(
                self.policy.clone(),
                self.track.saved(),
                pending.collect(),
                self.rng.u64(..),
            ),
            valve: Valve::new(self.limits, self.breaker_history.clone()),
            skew: SignedDuration::from_secs(self.rng.i64(-30..30)),
            finished: self.track.finished.clone(),
            saving: None,
            reads: Vec::new(),
        });
    }

    /// Its requests may still reach the handler.
    pub fn end_driver(&mut self, driver: usize) {
        let lease = self.drivers.remove(driver).lease;
        self.flights.iter_mut().for_each(|flight| _ = flight.awaited_by.take_if(|it| *it == lease));
    }

    /// Each of these says whether it did anything.
    pub fn scan(&mut self, driver: usize) -> bool {
        let scheduler = &mut self.drivers[driver].scheduler;
        let (cursor, limit) = (scheduler.cursor() as usize, self.rng.usize(1..100));
        let next = self.log.events.len().min(cursor + limit);
        let moves = next > cursor && scheduler.wants_events();
        if moves {
            let events =
                self.log.events[cursor..next].iter().filter(|event| self.policy.filter.passes(event));
            scheduler.handle_events(Page {
                events: events.cloned().collect(),
                next: next as u64,
                more: false,
            });
        }
        moves
    }

    pub fn act(&mut self, driver: usize) -> bool {
        let (now, Driver { scheduler, valve, .. }) = (self.now_at(driver), &mut self.drivers[driver]);
        let is_open = valve.breaker.state(now) == State::Open;
        match scheduler.poll_action(now, valve) {
            Some(Action::Send { event, attempt }) => {
                self.story.note("sent", (self.drivers[driver].lease, &event.stream, event.seq, attempt, now));
                assert!(!is_open, "sent through an open breaker");
                self.check_send(driver, &event);
                self.flights.push(Flight {
                    event,
                    awaited_by: Some(self.drivers[driver].lease),
                    answer: None,
                });
            }
            Some(Action::Read { stream, after, limit }) => {
                let page = self.log.read_stream(&stream, after, limit);
                self.drivers[driver].reads.push((stream, page));
            }
            None => return false,
        }
        true
    }

    pub fn finish_read(&mut self, driver: usize) -> bool {
        let (now, Driver { scheduler, reads, .. }) = (self.now_at(driver), &mut self.drivers[driver]);
        self.rng.shuffle(reads);
        reads.pop().map(|(stream, page)| scheduler.handle_backlog(now, stream, page)).is_some()
    }

    /// Begins a save, or commits the one that is under way.
    pub fn save(&mut self, driver: usize) -> bool {
        let Driver { scheduler, valve, saving, lease, .. } = &mut self.drivers[driver];
        let Some(progress) = saving.take() else {
            *saving = scheduler.poll_progress();
            return saving.is_some();
        };
        if *lease == self.track.lease {
            self.story.note("saved", (&progress.place, &progress.waiting, &progress.caught_up));
            self.track.save(progress);
            (self.breaker_history, self.has_changed) = (valve.breaker.history().clone(), true);
        } else {
            self.story.note("fenced save", *lease);
            self.end_driver(driver);
        }
        true
    }

    /// Takes some request one leg further.
    pub fn carry(&mut self) -> bool {
        let Some(index) = self.rng.choice(0..self.flights.len()) else { return false };
        let Flight { event, awaited_by, answer } = self.flights.swap_remove(index);
        let driver = self.drivers.iter().position(|driver| Some(driver.lease) == awaited_by);
        match (driver, answer) {
            (Some(driver), answer) if self.is_unlucky(14) => {
                self.story.note(if answer.is_some() { "lost reply" } else { "timeout" }, event.position);
                self.report(
                    driver,
                    &event,
                    None,
                    Reply::Failed { cause: "timeout".into(), retry_after: None },
                );
                self.flights.extend(answer.is_none().then_some(Flight { event, awaited_by: None, answer }));
            }
            (Some(driver), Some((status, reply))) => self.report(driver, &event, Some(status), reply),
            (_, None) => {
                if driver.is_none() {
                    self.story.note("late arrival", event.position);
                }
                let answer = Some(self.handle(&event));
                self.flights.push(Flight { event, awaited_by, answer });
            }
            (None, Some(_)) => {}
        }
        true
    }

    fn handle(&mut self, event: &Event) -> (u16, Reply) {
        let failed = |retry_after| Reply::Failed { cause: "refused".into(), retry_after };
        if self.is_unlucky(200) {
            (410, Reply::Gone { cause: "gone".into() })
        } else if self.is_unlucky(40) {
            (429, failed(Some(Duration::from_secs(self.rng.u64(..100)))))
        } else if self.handler_is_down || self.is_unlucky(12) {
            (500, failed(None))
        } else if self.has_faults && event.position.is_multiple_of(self.poison) {
            (422, failed(None))
        } else {
            self.story.note(
                if self.accepted.insert(event.position) { "accepted" } else { "repeat" },
                event.position,
            );
            (200, Reply::Accepted)
        }
    }

    fn report(&mut self, driver: usize, event: &Event, status: Option<u16>, reply: Reply) {
        let (now, Driver { scheduler, valve, finished, .. }) =
            (self.now_at(driver), &mut self.drivers[driver]);
        let (report, was_open) = (
            Report { started: now, duration: Duration::ZERO, status, reply },
            valve.breaker.state(now) == State::Open,
        );
        let settled = scheduler.handle_report(now, event.stream.clone(), report, valve);
        if !was_open && valve.breaker.state(now) == State::Open {
            self.story.note("breaker opened", now);
        }
        finished.extend(matches!(settled, Settled::Delivered | Settled::Skipped).then_some(event.position));
        match settled {
            Settled::Held => self.story.note("exhausted", event.position),
            Settled::Skipped => self.check_skip(event.position),
            _ => self.story.note("settled", (event.position, settled)),
        }
    }
}
