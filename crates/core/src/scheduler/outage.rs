//! What the lanes do while the breaker is not closed, and when it changes.

use std::{mem, sync::Arc};

use jiff::Timestamp;

use super::{Action, Scheduler, Valve};

impl Scheduler {
    pub(super) fn follow_breaker(&mut self, now: Timestamp, valve: &mut Valve) {
        match (mem::replace(&mut self.is_flowing, valve.is_closed(now)), self.is_flowing) {
            (true, false) => self.refund(now, valve),
            (false, true) => self.wake_all(now),
            _ => {}
        }
    }

    /// The failures that led up to the outage were not the events' fault after all.
    fn refund(&mut self, now: Timestamp, valve: &Valve) {
        for stream in valve.failed_lately() {
            let Some(lane) = self.lanes.get_mut(stream) else { continue };
            let Some(failure) = lane.backlog.as_mut().and_then(|backlog| backlog.failure.as_mut()) else {
                continue;
            };
            failure.waits_spent = 0;
            if failure.retry_at.is_none() {
                self.timers.insert((*failure.retry_at.insert(now), stream.clone()));
            }
            self.unsaved.rows.insert(stream.clone());
        }
    }

    fn wake_all(&mut self, now: Timestamp) {
        for (due, stream) in mem::take(&mut self.timers) {
            let failure =
                self.lane(&stream).fall_behind().failure.as_mut().expect("a timer belongs to a failure");
            let due = due.min(failure.not_before.unwrap_or(now));
            failure.retry_at = Some(due);
            self.unsaved.rows.insert(stream.clone());
            self.timers.insert((due, stream));
        }
    }

    /// The probe is the least-tried event, so that a poison one does not keep the breaker open.
    pub(super) fn poll_probe(&mut self, now: Timestamp, valve: &mut Valve) -> Option<Action> {
        if !valve.breaker.wants_probe(now) || !self.has_room(now, valve) {
            return None;
        }
        let attempts = |stream: &Arc<str>| self.lanes[stream].failure().map_or(0, |failure| failure.attempts);
        let ready = self.ready.iter().enumerate().filter(|(_, (stream, _))| !valve.is_sending(stream));
        let best = ready.map(|(index, (stream, _))| (attempts(stream), index)).min();
        if best.is_none_or(|(attempts, _)| attempts > 0) {
            if self.reading > 0 {
                return None;
            }
            let not_before =
                |stream: &Arc<str>| self.lanes[stream].failure().and_then(|failure| failure.not_before);
            let resting =
                self.timers.iter().filter(|(_, stream)| not_before(stream).is_none_or(|time| time <= now));
            let least_tried = resting.min_by_key(|(_, stream)| attempts(stream));
            if let Some(timer) = least_tried
                .filter(|(_, stream)| best.is_none_or(|(best, _)| attempts(stream) < best))
                .cloned()
                && (best.is_none() || self.window.has_room_for_backlog())
            {
                self.timers.remove(&timer);
                self.wake(timer.1);
                return self.poll_read();
            }
            self.probe_at = self
                .timers
                .iter()
                .filter_map(|(_, stream)| not_before(stream))
                .filter(|&time| time > now)
                .min();
        }
        self.send(now, best?.1, valve)
    }
}
