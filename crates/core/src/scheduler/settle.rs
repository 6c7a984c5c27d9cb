//! What follows from a destination's reply.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{DeadLetter, Failure, OnExhausted, Reply, Report, Scheduler, Valve};
use crate::{
    later,
    retry::MAX_RETRY_AFTER,
    trace::{Attempt, TraceResult},
};

/// For an event that has no wait left, and is kept because the whole destination is failing.
const SPARE_WAIT: Duration = Duration::from_secs(10);

/// What became of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settled {
    Delivered,
    RetryAt(Timestamp),
    /// It waits for the breaker to close.
    Outage,
    /// The schedule is exhausted, and the stream waits for a person.
    Held,
    Skipped,
    /// The whole destination waits for a person.
    Paused,
}

impl Scheduler {
    /// Takes the answer to an [`Action::Send`](super::Action::Send).
    pub fn handle_report(
        &mut self,
        now: Timestamp,
        stream: Arc<str>,
        report: Report,
        valve: &mut Valve,
    ) -> Settled {
        self.sending -= 1;
        let is_outage = valve.settle(now, &stream, &report);
        let lane = self.lane(&stream);
        let position = lane.queue[0].position;
        let (earlier, skip) = match &mut lane.backlog {
            Some(backlog) => (backlog.failure.take(), mem::take(&mut backlog.skip_on_failure)),
            None => (None, false),
        };
        self.retrying -= usize::from(earlier.is_some());
        let (attempts, waits_spent, since) =
            earlier.map_or((1, 0, now), |failure| (failure.attempts + 1, failure.waits_spent, failure.since));
        let mut attempt = Attempt {
            position,
            number: attempts,
            time: report.started,
            duration_ms: report.duration.as_millis().try_into().unwrap_or(u32::MAX),
            result: TraceResult::Delivered,
            status: report.status,
            cause: None,
        };
        let (cause, wait, asked, gone) = match report.reply {
            Reply::Accepted => {
                self.unsaved.progress.attempts.push(attempt);
                self.delivered += 1;
                self.finish_first(stream);
                return Settled::Delivered;
            }
            Reply::Gone { cause } => (cause, Some(Duration::ZERO), None, true),
            Reply::Failed { cause, retry_after } => {
                let asked = retry_after.map(|wait| wait.min(MAX_RETRY_AFTER));
                let wait = self.policy.retry.wait(waits_spent, asked, &mut self.rng);
                let spare =
                    (is_outage || valve.looks_down()).then(|| SPARE_WAIT.max(asked.unwrap_or_default()));
                (cause, wait.or(spare), asked, false)
            }
        };
        let (retry_at, not_before) = (wait.map(|wait| later(now, wait)), asked.map(|wait| later(now, wait)));
        (attempt.result, attempt.cause) = (TraceResult::Failed, Some(cause.clone()));
        self.unsaved.progress.attempts.push(attempt);
        if gone {
            self.pause(now, cause.clone());
        }
        // Neither an outage nor being told to stop is the event's fault, so they use up none of the schedule.
        let waits_spent = waits_spent + u32::from(!gone && !is_outage);
        let failure = Failure { position, attempts, waits_spent, since, cause, retry_at, not_before };
        if skip || (retry_at.is_none() && self.policy.on_exhausted == OnExhausted::Skip) {
            self.give_up(now, failure);
            self.finish_first(stream);
            return Settled::Skipped;
        }
        self.rest(stream, failure);
        if gone {
            Settled::Paused
        } else if !valve.is_closed(now) {
            Settled::Outage
        } else {
            retry_at.map_or(Settled::Held, Settled::RetryAt)
        }
    }

    fn finish_first(&mut self, stream: Arc<str>) {
        let lane = self.lane(&stream);
        let event = lane.queue.pop_front().expect("a sending lane has an event");
        if lane.backlog.is_some() {
            self.unsaved.rows.insert(stream.clone());
        }
        self.window.release(&event);
        self.advance(stream);
    }

    /// A resting lane holds no events: it reads them again when it wakes.
    fn rest(&mut self, stream: Arc<str>, failure: Failure) {
        self.timers.extend(failure.retry_at.map(|time| (time, stream.clone())));
        self.unload(&stream);
        self.lane(&stream).fall_behind().failure = Some(failure);
        self.unsaved.rows.insert(stream);
    }

    pub(super) fn unload(&mut self, stream: &str) {
        let lane = self.lane(stream);
        let first_seq = lane.queue.front().map(|event| event.seq);
        let backlog = lane.fall_behind();
        backlog.owed_seq = backlog.owed_seq.max(backlog.read_seq);
        backlog.read_seq = first_seq.map_or(backlog.read_seq, |seq| seq - 1);
        lane.resting = true;
        for event in mem::take(&mut lane.queue) {
            self.window.release(&event);
        }
    }

    pub(super) fn give_up(&mut self, now: Timestamp, failure: Failure) {
        let Failure { position, attempts, cause, .. } = failure;
        self.dead_letters += 1;
        self.unsaved.progress.attempts.push(Attempt {
            position,
            number: attempts,
            time: now,
            duration_ms: 0,
            result: TraceResult::Skipped,
            status: None,
            cause: Some(cause.clone()),
        });
        self.unsaved.progress.dead_letters.push(DeadLetter { position, time: now, cause });
    }
}
