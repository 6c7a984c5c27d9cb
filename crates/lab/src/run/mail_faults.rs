//! The steps in which the mailbox fails or holds a trial's messages.

use std::{cell::Cell, pin::pin, time::Duration};

use futures_util::{
    FutureExt,
    future::{join, maybe_done, select, try_join, try_join_all},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{player::Player, trial::Miss};
use crate::{
    Inconclusive,
    mailbox::Gate,
    report::Outcome,
    schedule::{Fault, Manner, Sending, Trait},
};

const POLL: Duration = Duration::from_millis(5);
/// Time for a second copy to get as far as the first.
const HOLD: Duration = Duration::from_millis(200);
/// A consumer that sends one message at a time should be found holding, the harder case, before it is found stalled.
const STALL_HEAD_START: Duration = Duration::from_millis(50);
/// The sender's own `timeout` is waited out up to this; a longer one is cut to `SHORT_TIMEOUT`.
const MAX_REAL_TIMEOUT: Duration = Duration::from_secs(2);
const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

impl Player<'_> {
    pub async fn under_fault(
        &self,
        fault: Fault,
        sendings: &[Sending],
        kill: bool,
    ) -> Result<(), Inconclusive> {
        self.catch_up().await;
        if fault == Fault::Stall {
            sleep(STALL_HEAD_START + self.bench.pace.slowest()).await;
        }
        let gate = self.bench.mailbox.arm(self.trial.index, fault);
        let outcomes = match fault {
            Fault::Fail => self.while_failing(&gate, sendings).await?,
            _ => self.while_held(&gate, sendings, kill).await?,
        };
        if !gate.was_hit() && self.trial.missed.get().is_none() {
            self.trial.missed.set(Some(Miss::NoMessage));
        }
        self.follow_up(sendings, &outcomes).await
    }

    /// Waits for the messages of the events so far, so that the next fault meets the next event's.
    pub async fn catch_up(&self) {
        let (trial, bench) = (self.trial, self.bench);
        let sent = bench.pace.messages.iter().enumerate().filter(|&(part, _)| trial.is_acknowledged(part));
        // Out of order, a right consumer may send fewer.
        let due = if trial.has(Trait::Disorder) { 0 } else { sent.map(|(_, count)| count).sum() };
        self.while_busy(|| bench.mailbox.count(trial.index) < due).await;
    }

    /// Gives up once the mailbox has been idle for as long as a message takes. Others' may stand in a queue ahead.
    async fn while_busy(&self, is_waiting: impl Fn() -> bool) {
        let (began, reach) = (Instant::now(), self.bench.reach());
        while is_waiting()
            && began.elapsed().min(self.bench.mailbox.idle_for()) < reach
            && began.elapsed() < reach * 5
        {
            sleep(POLL).await;
        }
    }

    async fn while_failing(&self, gate: &Gate, sendings: &[Sending]) -> Result<Vec<Outcome>, Inconclusive> {
        let attempts = async {
            let mut outcomes = Vec::new();
            for &sending in sendings {
                outcomes.push(self.attempt(sending, self.patience(sending), None).await?);
            }
            Ok(outcomes)
        };
        let mut attempts = pin!(maybe_done(attempts));
        let mut first_failure = pin!(self.while_busy(|| !gate.was_hit()).fuse());
        tokio::select! {
            () = &mut attempts => (&mut first_failure).await,
            // A handler that tries until it succeeds must get to.
            () = &mut first_failure => timeout(self.bench.reach(), &mut attempts).await.unwrap_or(()),
        }
        self.bench.mailbox.heal(self.trial.index);
        (&mut attempts).await;
        attempts.take_output().expect("it is done")
    }

    async fn while_held(
        &self,
        gate: &Gate,
        sendings: &[Sending],
        kill: bool,
    ) -> Result<Vec<Outcome>, Inconclusive> {
        let (bench, first, rest) = (self.bench, sendings[0], &sendings[1..]);
        let patience = |sending: Sending| match (sending.manner, bench.lab.consumer.timeout) {
            (Manner::Timeout, real) if real <= MAX_REAL_TIMEOUT => real,
            (Manner::Timeout, _) => SHORT_TIMEOUT + bench.pace.slowest(),
            _ => self.patience(sending),
        };
        let first_ended = Cell::new(None::<Instant>);
        let first_attempt =
            self.attempt(first, patience(first), None).inspect(|_| first_ended.set(Some(Instant::now())));
        let trailing = bench.pace.lag * 2 + POLL * 10;
        let others = async {
            // Before a kill nothing is released, so what stands behind another trial's message will not come.
            let is_stuck = || kill && self.lockstep.has_held_for(HOLD + bench.pace.slowest());
            let sends_none = || {
                !bench.pace.mails(first.part)
                    && first_ended.get().is_some_and(|then| then.elapsed() > trailing)
            };
            self.while_busy(|| !gate.was_hit() && !is_stuck() && !sends_none()).await;
            if gate.was_hit() {
                self.lockstep.note_held();
            }
            while first.manner == Manner::Timeout && first_ended.get().is_none() {
                sleep(POLL).await;
            }
            let rest_ended = Notify::new();
            let attempts = rest.iter().map(|&sending| self.attempt(sending, patience(sending), None));
            let attempts = try_join_all(attempts).inspect(|_| rest_ended.notify_one());
            let end = async {
                let after_answers =
                    rest_ended.notified().then(|()| sleep(if rest.is_empty() { POLL * 4 } else { trailing }));
                _ = timeout(HOLD + bench.pace.slowest(), select(pin!(gate.hit(2)), pin!(after_answers)))
                    .await;
                let stopped = if kill { self.stop_consumer().await } else { Ok(()) };
                bench.mailbox.heal(self.trial.index);
                stopped
            };
            let (outcomes, stopped) = join(attempts, end).await;
            stopped.and(outcomes)
        };
        let (first, rest) = try_join(first_attempt, others).await?;
        Ok([vec![first], rest].concat())
    }
}
