//! One stream's unfinished events at one destination.

use std::{collections::VecDeque, sync::Arc};

use super::{Failure, Waiting};
use crate::{Event, Seq};

#[derive(Debug)]
pub(super) struct Lane {
    /// It failed, and waits for its retry or for a person. Otherwise it is queued for an action or has one under way.
    pub resting: bool,
    pub queue: VecDeque<Arc<Event>>,
    /// Present once the stream has fallen behind the cursor. It then reads its own events from the log.
    pub backlog: Option<Box<Backlog>>,
}

#[derive(Debug)]
pub(super) struct Backlog {
    /// Everything up to here is finished, filtered out or in the queue.
    pub read_seq: Seq,
    /// The last event that the cursor passed over on this lane's behalf.
    pub owed_seq: Seq,
    /// After a restart `owed_seq` is not known, until a read has reached the cursor.
    pub owes_unknown: bool,
    pub failure: Option<Failure>,
    /// An operator asked for a skip while the event was being tried.
    pub skip_on_failure: bool,
}

impl Lane {
    pub fn live(first: Arc<Event>) -> Self {
        Self { resting: false, queue: VecDeque::from([first]), backlog: None }
    }

    /// Owes the event at `seq`, and has not taken it.
    pub fn behind(seq: Seq) -> Self {
        let backlog = Backlog { owed_seq: seq, ..Backlog::after(seq - 1) };
        Self { resting: false, queue: VecDeque::new(), backlog: Some(Box::new(backlog)) }
    }

    pub fn restored(row: Waiting) -> Self {
        let resting = row.failure.is_some();
        let backlog =
            Backlog { owes_unknown: true, failure: row.failure, ..Backlog::after(row.next_seq - 1) };
        Self { resting, queue: VecDeque::new(), backlog: Some(Box::new(backlog)) }
    }

    /// Stops taking events from the cursor.
    pub fn fall_behind(&mut self) -> &mut Backlog {
        let last = self.queue.back().map_or(0, |event| event.seq);
        self.backlog.get_or_insert_with(|| Box::new(Backlog::after(last)))
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.backlog.as_ref()?.failure.as_ref()
    }

    pub fn has_unread(&self) -> bool {
        self.backlog
            .as_ref()
            .is_some_and(|backlog| backlog.owes_unknown || backlog.read_seq < backlog.owed_seq)
    }

    /// The first event that a lane which is behind still owes.
    pub fn next_seq(&self) -> Option<Seq> {
        Some(self.queue.front().map_or(self.backlog.as_ref()?.read_seq + 1, |event| event.seq))
    }

    pub fn row(&self, stream: &Arc<str>) -> Option<Waiting> {
        Some(Waiting { next_seq: self.next_seq()?, stream: stream.clone(), failure: self.failure().cloned() })
    }
}

impl Backlog {
    fn after(seq: Seq) -> Self {
        Self { read_seq: seq, owed_seq: seq, owes_unknown: false, failure: None, skip_on_failure: false }
    }
}
