//! What a person can see and do.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{Failure, Lane, Pause, Scheduler};
use crate::{Position, Seq, trace::drop_quote};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub in_flight: usize,
    /// Events of healthy streams that the cursor has passed and that are not delivered yet.
    pub queued: u64,
    /// The same, of failing streams.
    pub behind_failures: u64,
    pub retrying: usize,
    pub exhausted: usize,
    pub delivered: u64,
    pub dead_letters: u64,
}

impl Scheduler {
    pub fn counts(&self) -> Counts {
        let (delivered, dead_letters) = (self.delivered, self.dead_letters);
        let mut counts = Counts { in_flight: self.sending, delivered, dead_letters, ..Counts::default() };
        for lane in self.lanes.values() {
            let unread = lane.backlog.as_ref().map_or(0, |it| it.owed_seq.saturating_sub(it.read_seq));
            let events = (lane.queue.len() as u64 + unread).max(1);
            match lane.failure() {
                Some(Failure { retry_at: Some(_), .. }) => counts.retrying += 1,
                Some(_) => counts.exhausted += 1,
                None => counts.queued += events,
            }
            counts.behind_failures += lane.failure().map_or(0, |_| events);
        }
        counts
    }

    /// Each failing stream, with the seq of the event that it is stuck at, in no particular order.
    pub fn failing(&self) -> impl Iterator<Item = (&Arc<str>, Seq, &Failure)> {
        self.lanes.iter().filter_map(|(stream, lane)| Some((stream, lane.next_seq()?, lane.failure()?)))
    }

    /// For each stream with unfinished events behind the cursor, the first of them.
    pub fn owed(&self) -> BTreeMap<Arc<str>, Seq> {
        let first = |lane: &Lane| lane.queue.front().map(|event| event.seq).or(lane.next_seq());
        self.lanes.iter().filter_map(|(stream, lane)| Some((stream.clone(), first(lane)?))).collect()
    }

    /// The oldest event that waits is the first wanted one after this position.
    pub fn finished_through(&self) -> Position {
        let first = |lane: &Lane| {
            lane.queue.front().map(|event| event.position).or(lane.failure().map(|it| it.position))
        };
        self.lanes.values().filter_map(first).min().map_or(self.cursor, |position| position - 1)
    }

    pub fn paused(&self) -> Option<&Pause> {
        self.paused.as_ref()
    }

    /// Sends nothing new until [`resume`](Self::resume). Says whether that is a change.
    pub fn pause(&mut self, now: Timestamp, cause: String) -> bool {
        let changed = self.paused.is_none();
        self.paused.get_or_insert(Pause { since: now, cause });
        self.unsaved.place_changed |= changed;
        changed
    }

    pub fn resume(&mut self) -> bool {
        let changed = self.paused.take().is_some();
        self.unsaved.place_changed |= changed;
        changed
    }

    /// Tries one failing stream, or all, again at once and with a fresh schedule. Gives how many there were.
    pub fn retry(&mut self, now: Timestamp, only: Option<&str>) -> usize {
        let streams = self.select(only);
        for stream in &streams {
            let resting = self.stop_timer(stream);
            if resting {
                self.timers.insert((now, stream.clone()));
            }
            if let Some(failure) = &mut self.lane(stream).fall_behind().failure {
                (failure.waits_spent, failure.retry_at, failure.not_before) = (0, Some(now), None);
            }
            self.unsaved.rows.insert(stream.clone());
        }
        streams.len()
    }

    /// Gives up the failing event of one stream, or of all. One that is being tried right now may still succeed.
    pub fn skip(&mut self, now: Timestamp, only: Option<&str>) -> usize {
        let streams = self.select(only);
        self.recall(&streams);
        for stream in &streams {
            let resting = self.stop_timer(stream);
            let backlog = self.lane(stream).fall_behind();
            if !resting {
                backlog.skip_on_failure = true;
            } else if let Some(failure) = backlog.failure.take() {
                // An earlier skip may be waiting for this event to fail, and must not take the next.
                backlog.skip_on_failure = false;
                backlog.read_seq += 1;
                self.give_up(now, failure);
                self.unsaved.rows.insert(stream.clone());
                self.advance(stream.clone());
            }
        }
        streams.len()
    }

    /// See [`drop_quote`].
    pub fn drop_quotes(&mut self) {
        for (stream, lane) in &mut self.lanes {
            if let Some(failure) = lane.backlog.as_mut().and_then(|backlog| backlog.failure.as_mut()) {
                drop_quote(&mut failure.cause);
                self.unsaved.rows.insert(stream.clone());
            }
        }
        if let Some(pause) = &mut self.paused {
            drop_quote(&mut pause.cause);
            self.unsaved.place_changed = true;
        }
    }

    /// Puts failing lanes that were woken, and still wait for their turn, back to rest.
    fn recall(&mut self, sorted_streams: &[Arc<str>]) {
        let mut recalled = Vec::new();
        let mut stays = |stream: &Arc<str>| {
            sorted_streams.binary_search(stream).map(|_| recalled.push(stream.clone())).is_err()
        };
        self.ready.retain(|(stream, _)| stays(stream));
        self.to_read.retain(&mut stays);
        self.to_read_large.retain(&mut stays);
        self.retrying -= recalled.len();
        recalled.iter().for_each(|stream| self.unload(stream));
    }

    /// Sorted, so that a seed replays whatever the order of the map.
    fn select(&self, only: Option<&str>) -> Vec<Arc<str>> {
        let failing = self.failing().map(|(stream, ..)| stream);
        let mut streams: Vec<_> =
            failing.filter(|stream| only.is_none_or(|only| only == &***stream)).cloned().collect();
        streams.sort();
        streams
    }

    /// Says whether the lane was resting, as opposed to being tried.
    fn stop_timer(&mut self, stream: &Arc<str>) -> bool {
        let lane = self.lane(stream);
        let resting = lane.resting;
        if let Some(time) = lane.failure().and_then(|failure| failure.retry_at) {
            self.timers.remove(&(time, stream.clone()));
        }
        resting
    }
}
