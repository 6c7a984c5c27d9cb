//! What a destination remembers across a restart.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{Position, Seq, trace::Attempt};

/// One walk through the log on a destination's behalf: its live deliveries, or a replay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Track {
    pub destination: Arc<str>,
    pub replay: Option<Arc<str>>,
}

impl Track {
    pub fn live(destination: impl Into<Arc<str>>) -> Self {
        Self { destination: destination.into(), replay: None }
    }

    /// As a store keeps it.
    pub fn key(&self) -> [&str; 2] {
        [&self.destination, self.replay.as_deref().unwrap_or_default()]
    }
}

/// A destination's place in the log.
///
/// Every wanted event up to `cursor` is delivered, skipped, in `pending`, or covered by a [`Waiting`] row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub cursor: Position,
    /// Events taken from the log and not finished, in rising order.
    pub pending: Vec<Position>,
    pub paused: Option<Pause>,
    pub delivered: u64,
    pub dead_letters: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pause {
    pub since: Timestamp,
    pub cause: String,
}

/// A stream that has fallen behind the cursor. However long its backlog, it is this one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiting {
    pub stream: Arc<str>,
    /// The first event that is still owed.
    pub next_seq: Seq,
    /// Absent when the stream is only catching up.
    pub failure: Option<Failure>,
}

/// How the first event of a waiting stream has fared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub position: Position,
    pub attempts: u32,
    /// How many of the schedule's waits are used. An operator's retry starts them again.
    pub waits_spent: u32,
    pub since: Timestamp,
    pub cause: String,
    /// Absent when the schedule is exhausted and the stream waits for a person.
    pub retry_at: Option<Timestamp>,
    /// What `Retry-After` asked for. The end of an outage does not undercut it.
    pub not_before: Option<Timestamp>,
}

/// An event that was given up, so that its stream could go on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetter {
    pub position: Position,
    pub time: Timestamp,
    pub cause: String,
}

/// All that a store keeps about a destination's deliveries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saved {
    pub place: Place,
    pub waiting: Vec<Waiting>,
}

/// What changed since the last save. A store applies it in one transaction. An event that a replay has delivered is
/// a dead letter no longer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    pub place: Place,
    /// Rows to insert or replace.
    pub waiting: Vec<Waiting>,
    /// Streams whose rows go.
    pub caught_up: Vec<Arc<str>>,
    pub attempts: Vec<Attempt>,
    pub dead_letters: Vec<DeadLetter>,
}
