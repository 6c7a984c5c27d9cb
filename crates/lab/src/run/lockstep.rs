//! Lets a batch of trials share each kill, since a start is the slowest thing that the lab does.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use tokio::{
    sync::{Barrier, Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use super::bench::Bench;
use crate::{
    Inconclusive,
    report::{Actor, Outcome, Record},
};

/// Time for the consumer to note that its last message went out.
const LULL: Duration = Duration::from_millis(250);
/// Keeps a batch's connections from overflowing a small listen queue.
const STAGGER: Duration = Duration::from_millis(2);

pub struct Lockstep<'a> {
    bench: &'a Bench<'a>,
    turns: Semaphore,
    all: Barrier,
    needs_lull: bool,
    released: Cell<u32>,
    first_held: Cell<Option<Instant>>,
    is_stopping: Cell<bool>,
    last_stop: RefCell<Vec<Record>>,
}

impl<'a> Lockstep<'a> {
    /// Each of the `trials` must stop the consumer equally often.
    pub fn new(bench: &'a Bench<'a>, trials: usize, at_once: usize, needs_lull: bool) -> Self {
        let (released, first_held, is_stopping, last_stop) = Default::default();
        let (turns, all) = (Semaphore::new(at_once), Barrier::new(trials));
        Self { bench, turns, all, needs_lull, released, first_held, is_stopping, last_stop }
    }

    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    /// Waits until every trial is at its last step before the kill, and the consumer is idle.
    pub async fn gather(&self) {
        self.all.wait().await;
        if self.needs_lull {
            sleep(LULL + self.bench.pace.lag).await;
        }
        sleep(STAGGER * self.released.replace(self.released.get() + 1)).await;
    }

    pub fn note_held(&self) {
        self.first_held.set(self.first_held.get().or_else(|| Some(Instant::now())));
    }

    pub fn has_held_for(&self, time: Duration) -> bool {
        self.first_held.get().is_some_and(|then| then.elapsed() > time)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// The last trial to get here kills and restarts it for all. Gives the lines for each one's timeline.
    pub async fn stop_consumer(&self) -> Result<Vec<Record>, Inconclusive> {
        let (bench, is_last) = (self.bench, self.all.wait().await.is_leader());
        if is_last {
            self.is_stopping.set(true);
            let mut records = vec![Record::now(Actor::Lab, "kill", Outcome::Killed)];
            if !bench.survives_kills.get() && bench.consumer.kill().await? {
                bench.mailbox.cut_all();
                records.push(Record::now(Actor::Lab, "start", Outcome::Started));
                bench.consumer.start().await?;
                records[1].end();
            } else {
                bench.survives_kills.set(true);
                records[0].result = Outcome::Survived;
            }
            self.last_stop.replace(records);
            (_, _, _) = (self.is_stopping.take(), self.released.take(), self.first_held.take());
        }
        self.all.wait().await;
        Ok(self.last_stop.borrow().clone())
    }
}
