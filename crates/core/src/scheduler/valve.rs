//! How much may be sent to one destination now. Its live deliveries and its replays all pass through here.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{Reply, Report};
use crate::{
    breaker::{self, Breaker, History, Outcome, Permit, State, is_failure_status},
    later,
};

/// Timers are coarser than a fast rate's interval, so sends may run this far ahead of it.
const PACE_SLACK: Duration = Duration::from_millis(5);
const MAX_REMEMBERED_STREAMS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub concurrency: usize,
    /// The time between sends that a rate limit asks for.
    pub interval: Option<Duration>,
    pub breaker: breaker::Policy,
}

#[derive(Debug)]
pub struct Valve {
    pub breaker: Breaker,
    limits: Limits,
    sending: HashMap<Arc<str>, Permit>,
    next_send: Timestamp,
    /// Streams that the breaker has heard of, and that have not got through since.
    counted: HashSet<Arc<str>>,
    /// Streams that have failed since any got through.
    failed_lately: HashSet<Arc<str>>,
    was_closed: bool,
    /// A stream that had not failed closed the breaker, so those that had may still be poison.
    keeps_counted: bool,
    ramp: Option<Ramp>,
}

/// After an outage there is one slot, and one more with each answer and each second.
#[derive(Debug)]
struct Ramp {
    since: Timestamp,
    answers: usize,
}

impl Ramp {
    fn seconds(&self, now: Timestamp) -> u64 {
        now.duration_since(self.since).as_secs().unsigned_abs()
    }
}

impl Valve {
    pub fn new(limits: Limits, history: History) -> Self {
        let (sending, counted, failed_lately) = Default::default();
        let (breaker, next_send) = (Breaker::restore(limits.breaker, history), Timestamp::UNIX_EPOCH);
        Self {
            breaker,
            limits,
            sending,
            next_send,
            counted,
            failed_lately,
            was_closed: true,
            keeps_counted: false,
            ramp: None,
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.breaker.set_policy(limits.breaker);
        self.limits = limits;
    }

    /// When the breaker, the rate or the ramp may next let more through.
    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        let ramp =
            self.ramp.as_ref().map(|ramp| later(ramp.since, Duration::from_secs(ramp.seconds(now) + 1)));
        let times = [self.breaker.wake_at(), self.limits.interval.map(|_| self.next_send), ramp];
        times.into_iter().flatten().filter(|&time| time > now).min()
    }

    pub(super) fn is_closed(&mut self, now: Timestamp) -> bool {
        let is_closed = self.breaker.state(now) == State::Closed;
        if is_closed != self.was_closed {
            (self.was_closed, self.ramp) = (is_closed, is_closed.then_some(Ramp { since: now, answers: 0 }));
            if is_closed && !std::mem::take(&mut self.keeps_counted) {
                self.counted.clear();
            }
        }
        is_closed
    }

    pub(super) fn has_room(&mut self, now: Timestamp) -> bool {
        let ramped =
            self.ramp.as_ref().map_or(usize::MAX, |ramp| 1 + ramp.answers + ramp.seconds(now) as usize);
        self.ramp.take_if(|_| ramped >= self.limits.concurrency);
        if let Some(interval) = self.limits.interval {
            // In case the clock has been set back, or the rate raised.
            self.next_send = self.next_send.min(later(now, interval));
        }
        self.sending.len() < ramped.min(self.limits.concurrency)
            && (self.limits.interval.is_none() || now >= self.next_send)
    }

    pub(super) fn is_sending(&self, stream: &str) -> bool {
        self.sending.contains_key(stream)
    }

    pub(super) fn admit(&mut self, now: Timestamp, stream: &Arc<str>) -> Option<()> {
        self.sending.insert(stream.clone(), self.breaker.admit(now).ok()?);
        if let Some(interval) = self.limits.interval {
            let earliest = now.checked_sub(PACE_SLACK.min(interval * 50)).unwrap_or(now);
            self.next_send = later(self.next_send.max(earliest), interval);
        }
        Some(())
    }

    /// Says whether a failure is the destination's and not the event's, so that it must cost the event nothing.
    pub(super) fn settle(&mut self, now: Timestamp, stream: &Arc<str>, report: &Report) -> bool {
        let permit = self.sending.remove(stream).expect("each send was admitted");
        let cause = match &report.reply {
            Reply::Failed { cause, .. } if report.status.is_none_or(is_failure_status) => cause,
            _ => {
                self.keeps_counted |= !self.counted.remove(stream) && permit.is_probe();
                self.failed_lately.clear();
                self.ramp.iter_mut().for_each(|ramp| ramp.answers += 1);
                self.breaker.settle(now, permit, Outcome::Success);
                return false;
            }
        };
        for streams in [&mut self.counted, &mut self.failed_lately] {
            if streams.len() >= MAX_REMEMBERED_STREAMS {
                streams.clear();
            }
        }
        self.failed_lately.insert(stream.clone());
        // One poison event must not open the breaker by being retried.
        let counts = self.counted.insert(stream.clone()) || permit.is_probe();
        let is_current =
            self.breaker.settle(now, permit, if counts { Outcome::Failure(cause) } else { Outcome::Unknown });
        !is_current || !self.is_closed(now)
    }

    /// Streams that are still counted from one outage do not open the breaker in the next, and must not run out in it.
    pub(super) fn looks_down(&self) -> bool {
        !self.breaker.history().held && self.failed_lately.len() >= self.limits.breaker.consecutive as usize
    }

    pub(super) fn failed_lately(&self) -> impl Iterator<Item = &Arc<str>> {
        self.failed_lately.iter()
    }
}
