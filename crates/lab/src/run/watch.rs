//! Reading the effects until they have come to rest.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{Run, judge::Deviation};
use crate::Inconclusive;

const POLL: Duration = Duration::from_millis(40);
const READERS: usize = 4;
/// An effect that never stops changing must not hold the run for ever.
const MAX_EXTENSIONS: u32 = 10;

impl Run<'_> {
    /// Tells whether anything has changed.
    pub(super) async fn read(&mut self, trials: &[usize]) -> Result<bool, Inconclusive> {
        self.bench.consumer.revive().await?;
        let readings = stream::iter(trials).map(|&trial| self.bench.observe(&self.trials[trial]));
        let readings: Vec<_> = readings.buffered(READERS).try_collect().await?;
        let mut has_changed = false;
        for (&trial, values) in trials.iter().zip(readings) {
            has_changed |= self.trials[trial].observed != values;
            self.trials[trial].observed = values;
        }
        Ok(has_changed)
    }

    /// Reads again and again, until `unfinished` names no trial or nothing has changed for `patience`.
    pub(super) async fn poll(
        &mut self,
        trials: &[usize],
        patience: Duration,
        unfinished: impl Fn(&Self, Duration) -> Vec<usize>,
    ) -> Result<(), Inconclusive> {
        self.read(trials).await?;
        let (began, mut changed) = (Instant::now(), Instant::now());
        loop {
            let idle = changed.elapsed().min(self.bench.mailbox.idle_for());
            let trials = unfinished(self, idle);
            if trials.is_empty() || idle > patience || began.elapsed() > patience * MAX_EXTENSIONS {
                return Ok(());
            }
            sleep(POLL).await;
            if self.read(&trials).await? {
                changed = Instant::now();
            }
        }
    }

    /// Until every trial has the effects that it should.
    pub(super) async fn watch(&mut self, trials: &[usize], patience: Duration) -> Result<(), Inconclusive> {
        self.poll(trials, patience, |run, _| run.lagging(trials)).await
    }

    fn lagging(&self, trials: &[usize]) -> Vec<usize> {
        let judge = self.judge();
        // Waiting will not undo what has happened too often.
        let may_catch_up = |&trial: &usize| {
            judge.mismatches(&self.trials[trial]).iter().any(|it| it.deviation != Deviation::More)
        };
        trials.iter().copied().filter(may_catch_up).collect()
    }

    /// Waits for what is late, watches on for what may yet happen again, and then checks every key afresh.
    pub(super) async fn settle(&mut self, patience: Duration) -> Result<(), Inconclusive> {
        self.tell("watching the effects");
        let (all, settle) = (self.played(), self.bench.lab.consumer.settle);
        let unread = all.iter().copied().filter(|&trial| self.trials[trial].observed.is_empty());
        let unfinished: Vec<_> = unread.chain(self.lagging(&all)).collect();
        self.watch(&unfinished, patience).await?;
        sleep(settle).await;
        let late = self.lagging(&all);
        self.read(&all).await?;
        // A reference that has only now caught up shows others to be behind.
        let newly_late: Vec<_> =
            self.lagging(&all).into_iter().filter(|trial| !late.contains(trial)).collect();
        self.watch(&newly_late, patience).await
    }
}
