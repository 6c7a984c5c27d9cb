//! Plays one trial as a real sender would: what gets no 2xx is tried again, and nothing else is.

use std::{cell::RefCell, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::{
    sync::Barrier,
    time::{Instant, sleep},
};

use super::{
    bench::Bench,
    lockstep::Lockstep,
    trial::{Miss, Role, Trial},
};
use crate::{
    Inconclusive,
    file::Part,
    report::{Actor, Novelty, Outcome, Record},
    schedule::{Fault, Manner, Sending, Step, Trait},
    sender::Line,
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// For what a consumer may rightly refuse for good, such as a copy of an event that it has taken.
const FEW_RETRIES: u32 = 2;
/// Two routes reach their checks at different times, so successive tries of such a race start further apart.
const HANDICAPS_MS: [u64; 3] = [0, 2, 10];
/// Outlasts the usual claims on an event, of 30 s or a minute.
const LEASE: Duration = Duration::from_secs(65);
/// A cold consumer may be slow, and the clean run must not time out.
const CLEAN_PATIENCE: Duration = Duration::from_secs(30);

pub struct Player<'a> {
    pub bench: &'a Bench<'a>,
    pub trial: &'a Trial,
    pub lockstep: &'a Lockstep<'a>,
    /// Refused while an earlier event of the story was still to come.
    deferred: RefCell<Vec<Sending>>,
}

impl<'a> Player<'a> {
    pub fn new(bench: &'a Bench<'a>, trial: &'a Trial, lockstep: &'a Lockstep<'a>) -> Self {
        Self { bench, trial, lockstep, deferred: RefCell::default() }
    }

    pub async fn play(&self) -> Result<(), Inconclusive> {
        for segment in self.trial.schedule.0.split_inclusive(Step::stops_consumer) {
            let last_steps = match segment {
                [.., Step::Send(_) | Step::Mail { .. }, Step::Kill] => 2,
                [.., last] if last.stops_consumer() => 1,
                _ => 0,
            };
            let (calm, brink) = segment.split_at(segment.len() - last_steps);
            let turn = self.lockstep.turn().await;
            self.steps(calm).await?;
            drop(turn);
            if !brink.is_empty() {
                self.catch_up().await;
                self.lockstep.gather().await;
                self.steps(brink).await?;
            }
        }
        let mut deferred = self.deferred.take();
        deferred.sort_by_key(|sending| sending.part);
        for sending in deferred {
            self.retry(sending).await?;
        }
        Ok(())
    }

    async fn steps(&self, steps: &[Step]) -> Result<(), Inconclusive> {
        for step in steps {
            match *step {
                Step::Send(ref sendings) => self.send(sendings).await?,
                Step::Mail { fault, ref sendings, kill } => self.under_fault(fault, sendings, kill).await?,
                Step::Kill | Step::Restart => self.stop_consumer().await?,
                Step::Wait(time) => {
                    let mut record =
                        Record::now(Actor::Lab, step.text(&self.bench.lab.story.cast), Outcome::Done);
                    sleep(time).await;
                    record.end();
                    self.trial.records.borrow_mut().push(record);
                }
            }
        }
        Ok(())
    }

    pub async fn stop_consumer(&self) -> Result<(), Inconclusive> {
        let records = self.lockstep.stop_consumer().await?;
        if self.bench.survives_kills.get() {
            self.trial.missed.set(Some(Miss::SurvivedKill));
        }
        self.trial.records.borrow_mut().extend(records);
        Ok(())
    }

    async fn send(&self, sendings: &[Sending]) -> Result<(), Inconclusive> {
        // Holding its message makes any handler slow.
        if let [Sending { part, manner: Manner::Timeout }] = *sendings
            && self.bench.pace.mails(part)
        {
            return self.under_fault(Fault::Hold, &[sendings[0], Manner::Plain.of(part)], false).await;
        }
        let (rivals, trial) = (Arc::new(Barrier::new(sendings.len())), self.trial);
        let handicap = Duration::from_millis(if trial.has(Trait::Request) {
            HANDICAPS_MS[trial.index % HANDICAPS_MS.len()]
        } else {
            0
        });
        let attempts = sendings.iter().zip(0..).map(|(&sending, place)| {
            let line =
                (sendings.len() > 1).then(|| Line { rivals: rivals.clone(), handicap: handicap * place });
            self.attempt(sending, self.patience(sending), line)
        });
        let outcomes = try_join_all(attempts).await?;
        self.follow_up(sendings, &outcomes).await
    }

    pub async fn follow_up(&self, sendings: &[Sending], outcomes: &[Outcome]) -> Result<(), Inconclusive> {
        let cast = &self.bench.lab.story.cast;
        for (&Sending { part, manner }, &outcome) in sendings.iter().zip(outcomes) {
            if outcome == Outcome::Acknowledged || !manner.is_genuine() || !cast.is_event(part) {
                continue;
            }
            let again = if manner == Manner::Respaced { manner } else { Manner::Plain }.of(part);
            let is_ahead = || {
                let mut to_come = self
                    .trial
                    .schedule
                    .first_copies()
                    .into_iter()
                    .filter(|&other| !self.trial.is_acknowledged(other));
                self.trial.role != Role::Reference && to_come.any(|other| other < part)
            };
            let is_taken = !(outcome == Outcome::NotAcknowledged && is_ahead()) && self.retry(again).await?;
            if !is_taken && is_ahead() {
                self.deferred.borrow_mut().push(again);
            }
        }
        Ok(())
    }

    /// Says whether it got a 2xx in the end.
    async fn retry(&self, sending: Sending) -> Result<bool, Inconclusive> {
        let (began, trial, settings) = (Instant::now(), self.trial, &self.bench.lab.consumer);
        let is_early = (0..sending.part).any(|earlier| !trial.is_acknowledged(earlier));
        // After a kill or a failure the consumer may wait out a lease. Once that has been in vain, there is none.
        let may_have_lease = trial.has(Trait::Kill) || trial.has(Trait::Fail);
        let patience = || {
            if may_have_lease && !self.bench.stays_refused.get() {
                settings.deadline.max(LEASE)
            } else {
                settings.deadline
            }
        };
        for retries in 1.. {
            if self.attempt(sending, self.patience(sending), None).await? == Outcome::Acknowledged {
                return Ok(true);
            }
            if began.elapsed() > patience() {
                self.bench.stays_refused.set(true);
                break;
            }
            let may_stay_refused =
                is_early || trial.is_acknowledged(sending.part) || sending.manner == Manner::Respaced;
            if may_stay_refused && retries >= FEW_RETRIES {
                break;
            }
            sleep(MAX_PAUSE.max(began.elapsed() / 8).min(FIRST_PAUSE * (1 << retries.min(10)))).await;
        }
        Ok(false)
    }

    pub fn patience(&self, sending: Sending) -> Duration {
        let (timeout, pace) = (self.bench.lab.consumer.timeout, &self.bench.pace);
        match sending.manner {
            Manner::Timeout => timeout.min(pace.latency[sending.part] / 2),
            _ if self.trial.role == Role::Reference => timeout.max(CLEAN_PATIENCE),
            // The lab's own trials may stand in a queue ahead of it, and that is not the consumer's fault.
            _ => timeout.max(pace.slowest() * 4 * pace.overlap() as u32),
        }
    }

    pub async fn attempt(
        &self,
        sending: Sending,
        patience: Duration,
        line: Option<Line>,
    ) -> Result<Outcome, Inconclusive> {
        let (lab, trial, Sending { part, manner }) = (self.bench.lab, self.trial, sending);
        let mut record = Record::now(Actor::Sender, sending.text(&lab.story.cast), Outcome::ConnectionLost);
        let request = match (&lab.story.parts[part], lab.story.event(part, &trial.identity)) {
            (Part::Request(call), _) => call.request(&trial.identity),
            (_, event) => {
                let event = event.expect("a part is a request or an event");
                let records = trial.records.borrow();
                let copies = || {
                    records.iter().filter(|earlier| earlier.part == Some(part) && earlier.novelty.is_some())
                };
                let is_new = copies().all(|copy| copy.result == Outcome::NoConnection);
                record.event_id = lab.consumer.signer.event_id(&event);
                record.signature = Some(manner.into());
                record.novelty =
                    manner.is_genuine().then_some(if is_new { Novelty::New } else { Novelty::Duplicate });
                record.attempt = Some(if manner.is_genuine() { copies().count() + 1 } else { 1 });
                lab.consumer.signer.request(&lab.consumer.url, event, manner)
            }
        };
        let index = trial.records.borrow().len();
        trial.records.borrow_mut().push(Record { part: Some(part), ..record });

        let reply = self.bench.sender.send(request, patience, line).await;
        let outcome = match (manner, reply.status) {
            (Manner::LostReply | Manner::Timeout, Some(_)) => Outcome::ReplyLost,
            _ => reply.outcome,
        };
        {
            let record = &mut trial.records.borrow_mut()[index];
            (record.result, record.status, record.cause) = (outcome, reply.status, reply.cause);
            record.end();
        }
        if manner == Manner::Timeout && outcome == Outcome::ReplyLost && !self.bench.pace.mails(part) {
            trial.missed.set(Some(Miss::AnsweredInTime));
        }
        if outcome == Outcome::NoConnection && !self.lockstep.is_stopping() {
            self.bench.consumer.revive().await?;
        }
        Ok(outcome)
    }
}
