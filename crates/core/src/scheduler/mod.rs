//! Decides what one destination is sent, and when.
//!
//! A cursor walks the log and deals events into one lane for each stream. A lane sends one event at a time. When it
//! fails or grows long it falls behind: the cursor passes over its events, and it later reads them from the log itself.
//! So no stream can hold up the cursor, and a backlog costs one row.

mod feed;
mod lane;
mod operator;
mod outage;
mod progress;
mod settle;
mod valve;
mod window;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use jiff::Timestamp;
use lane::Lane;
pub use operator::Counts;
pub use progress::{DeadLetter, Failure, Pause, Place, Progress, Saved, Track, Waiting};
pub use settle::Settled;
pub use valve::{Limits, Valve};
use window::Window;

use crate::{Event, Filter, Position, RetrySchedule, Seq};

/// A lane with this many events in memory falls behind. It is also the length of one backlog read.
const LANE_EVENTS: usize = 64;
/// The same, in bytes.
pub const LANE_BYTES: usize = 1 << 20;
const CONCURRENT_READS: usize = 4;
/// With this many streams behind, it is the destination that is failing: the cursor waits, which bounds memory.
pub const MAX_LANES: usize = 200_000;
/// Sending stops while this many attempts are unsaved, which bounds the repeats after a crash.
pub const MAX_UNSAVED_ATTEMPTS: usize = 1024;
/// A cursor that has only passed over other destinations' events is saved this rarely.
const IDLE_CURSOR_STEP: Position = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    pub filter: Filter,
    /// Its share of the destination's.
    pub concurrency: usize,
    pub retry: RetrySchedule,
    pub on_exhausted: OnExhausted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnExhausted {
    /// The stream waits for a person.
    #[default]
    Hold,
    /// The event becomes a dead letter, and the stream goes on.
    Skip,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Answer with [`Scheduler::handle_report`].
    Send { event: Arc<Event>, attempt: u32 },
    /// Read the stream without a filter, and answer with [`Scheduler::handle_backlog`].
    Read { stream: Arc<str>, after: Seq, limit: usize },
}

/// How a send went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub started: Timestamp,
    pub duration: Duration,
    pub status: Option<u16>,
    pub reply: Reply,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Accepted,
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// The destination asks to be sent nothing more.
    Gone {
        cause: String,
    },
}

/// The driver loops: it carries out [`poll_action`](Self::poll_action) until that gives `None`, reads the log after
/// [`cursor`](Self::cursor) while [`wants_events`](Self::wants_events), saves [`poll_progress`](Self::poll_progress)
/// in order, feeds results to the `handle_*` methods, and wakes by [`wake_at`](Self::wake_at) and [`Valve::wake_at`].
#[derive(Debug)]
pub struct Scheduler {
    policy: Policy,
    rng: fastrand::Rng,
    cursor: Position,
    paused: Option<Pause>,
    delivered: u64,
    dead_letters: u64,
    window: Window,
    lanes: HashMap<Arc<str>, Lane>,
    /// Lanes with an event to send, and whether each was keeping up with the cursor when it joined.
    ready: VecDeque<(Arc<str>, bool)>,
    ready_at_cursor: usize,
    to_read: VecDeque<Arc<str>>,
    /// Lanes whose next event is large, and found no room.
    to_read_large: VecDeque<Arc<str>>,
    timers: BTreeSet<(Timestamp, Arc<str>)>,
    sending: usize,
    reading: usize,
    /// Failed lanes that have been woken and have not been answered yet.
    retrying: usize,
    /// The breaker was closed at the last look.
    is_flowing: bool,
    /// When `Retry-After` next allows a probe, if nothing else does.
    probe_at: Option<Timestamp>,
    unsaved: Unsaved,
}

#[derive(Debug, Default)]
struct Unsaved {
    /// Attempts and dead letters gather here.
    progress: Progress,
    rows: BTreeSet<Arc<str>>,
    place_changed: bool,
    saved_cursor: Position,
}

impl Scheduler {
    /// Carries on from `saved`. `pending` are the events at `saved.place.pending`.
    pub fn restore(policy: Policy, saved: Saved, pending: Vec<Arc<Event>>, seed: u64) -> Self {
        let Place { cursor, paused, delivered, dead_letters, .. } = saved.place;
        let mut scheduler = Self {
            policy,
            rng: fastrand::Rng::with_seed(seed),
            cursor,
            paused,
            delivered,
            dead_letters,
            window: Window::default(),
            lanes: HashMap::default(),
            ready: VecDeque::new(),
            ready_at_cursor: 0,
            to_read: VecDeque::new(),
            to_read_large: VecDeque::new(),
            timers: BTreeSet::new(),
            sending: 0,
            reading: 0,
            retrying: 0,
            is_flowing: true,
            probe_at: None,
            unsaved: Unsaved { saved_cursor: cursor, ..Unsaved::default() },
        };
        for row in saved.waiting {
            let (stream, retry_at) =
                (row.stream.clone(), row.failure.as_ref().map(|failure| failure.retry_at));
            scheduler.lanes.insert(stream.clone(), Lane::restored(row));
            match retry_at {
                None => scheduler.advance(stream),
                Some(retry_at) => scheduler.timers.extend(retry_at.map(|time| (time, stream))),
            }
        }
        for event in pending {
            if scheduler.policy.filter.passes(&event) {
                scheduler.deal(event);
            }
        }
        scheduler
    }

    /// Applies to whatever is decided from now on.
    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    pub fn cursor(&self) -> Position {
        self.cursor
    }

    pub fn poll_action(&mut self, now: Timestamp, valve: &mut Valve) -> Option<Action> {
        self.follow_breaker(now, valve);
        self.probe_at = None;
        if self.paused.is_some() {
            // So that it is known what waits.
            return self.poll_read();
        }
        if !self.is_flowing {
            return self.poll_read().or_else(|| self.poll_probe(now, valve));
        }
        while self.wake_at().is_some_and(|time| time <= now) {
            let (_, stream) = self.timers.pop_first()?;
            self.wake(stream);
        }
        self.poll_read().or_else(|| self.poll_send(now, valve))
    }

    /// When the next retry is due. Retries get half of the slots at most, so failing streams leave room for the rest.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let may_retry =
            self.is_flowing && self.paused.is_none() && self.retrying < (self.policy.concurrency / 2).max(1);
        self.timers.first().filter(|_| may_retry).map(|(time, _)| *time).or(self.probe_at)
    }

    /// Whether all that the filter can ever pass has been delivered or given up, as happens to a replay.
    pub fn is_finished(&self) -> bool {
        self.cursor >= self.policy.filter.last() && self.lanes.is_empty()
    }

    fn wake(&mut self, stream: Arc<str>) {
        self.retrying += 1;
        self.lane(&stream).resting = false;
        self.to_read.push_front(stream);
    }

    fn poll_read(&mut self) -> Option<Action> {
        if self.reading >= CONCURRENT_READS || !self.window.has_room_for_backlog() {
            return None;
        }
        let has_room = self.window.has_room_for_large();
        let stream = self.to_read.pop_front().or_else(|| self.to_read_large.pop_front_if(|_| has_room))?;
        self.reading += 1;
        let backlog = self.lane(&stream).fall_behind();
        let limit = if backlog.failure.is_some() { 1 } else { LANE_EVENTS };
        Some(Action::Read { after: backlog.read_seq, limit, stream })
    }

    fn has_room(&self, now: Timestamp, valve: &mut Valve) -> bool {
        self.sending < self.policy.concurrency
            && self.unsaved.progress.attempts.len() < MAX_UNSAVED_ATTEMPTS
            && valve.has_room(now)
    }

    fn poll_send(&mut self, now: Timestamp, valve: &mut Valve) -> Option<Action> {
        if !self.has_room(now, valve) {
            return None;
        }
        // Live delivery and a replay take turns within a stream.
        let index = self.ready.iter().position(|(stream, _)| !valve.is_sending(stream))?;
        self.send(now, index, valve)
    }

    fn send(&mut self, now: Timestamp, ready_index: usize, valve: &mut Valve) -> Option<Action> {
        valve.admit(now, &self.ready[ready_index].0)?;
        let (stream, at_cursor) = self.ready.remove(ready_index)?;
        self.ready_at_cursor -= usize::from(at_cursor);
        self.sending += 1;
        let lane = self.lane(&stream);
        let attempt = lane.failure().map_or(0, |failure| failure.attempts) + 1;
        Some(Action::Send { event: lane.queue[0].clone(), attempt })
    }

    /// Has the cursor saved even if it has only passed over events, so that a wider filter does not go back to them.
    pub fn save_cursor(&mut self) {
        self.unsaved.place_changed |= self.cursor != self.unsaved.saved_cursor;
    }

    fn has_progress(&self) -> bool {
        let Unsaved { progress, rows, place_changed, saved_cursor } = &self.unsaved;
        !progress.attempts.is_empty()
            || !rows.is_empty()
            || *place_changed
            || self.cursor - saved_cursor >= IDLE_CURSOR_STEP
    }

    /// What changed since the last call, if it is worth a save.
    pub fn poll_progress(&mut self) -> Option<Progress> {
        if !self.has_progress() {
            return None;
        }
        let fresh = Unsaved { saved_cursor: self.cursor, ..Unsaved::default() };
        let Unsaved { mut progress, rows, .. } = mem::replace(&mut self.unsaved, fresh);
        for stream in rows {
            match self.lanes.get(&stream).and_then(|lane| lane.row(&stream)) {
                Some(row) => progress.waiting.push(row),
                None => progress.caught_up.push(stream),
            }
        }
        progress.place = Place {
            cursor: self.cursor,
            pending: self.window.pending.iter().copied().collect(),
            paused: self.paused.clone(),
            delivered: self.delivered,
            dead_letters: self.dead_letters,
        };
        Some(progress)
    }

    /// Queues a lane that has nothing in flight for whatever it needs next, or drops it when it owes nothing.
    fn advance(&mut self, stream: Arc<str>) {
        let lane = self.lane(&stream);
        lane.resting = false;
        if !lane.queue.is_empty() {
            let at_cursor = lane.backlog.is_none();
            self.ready_at_cursor += usize::from(at_cursor);
            self.ready.push_back((stream, at_cursor));
        } else if lane.has_unread() {
            self.to_read.push_back(stream);
        } else if self.lanes.remove(&stream).is_some_and(|lane| lane.backlog.is_some()) {
            self.unsaved.rows.insert(stream);
        }
    }

    fn lane(&mut self, stream: &str) -> &mut Lane {
        self.lanes.get_mut(stream).expect("a lane stays until its last action is answered")
    }
}
