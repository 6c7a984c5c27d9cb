//! What an operator sees and asks for.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Position, Seq, trace::TraceEntry};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub epoch: String,
    /// The last position in the log.
    pub position: Position,
    pub started: Timestamp,
    /// Why the last write failed, until one succeeds.
    pub store_error: Option<String>,
    /// Why the last reload was refused, until one succeeds.
    pub reload_error: Option<String>,
    pub sources: Vec<SourceStatus>,
    pub destinations: Vec<DestinationStatus>,
}

/// The counts are since the server started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    pub scheme: String,
    pub new: u64,
    pub duplicate: u64,
    pub refused: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DestinationStatus {
    pub name: String,
    /// The URL's scheme, host and port. The rest may be a secret.
    pub origin: String,
    /// Why it is paused, if it is.
    pub paused: Option<String>,
    pub cursor: Position,
    /// Positions not looked at yet, and events taken and not delivered yet. A failing stream's backlog is not in it.
    pub lag: u64,
    pub in_flight: usize,
    pub retrying: usize,
    pub exhausted: usize,
    pub delivered: u64,
    pub dead_letters: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StuckKind {
    Paused,
    Exhausted,
    Retrying,
}

/// Something that waits, with the reason and the way to release it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stuck {
    pub kind: StuckKind,
    pub destination: String,
    pub stream: Option<Arc<str>>,
    /// The event that the rest of the stream waits behind.
    pub seq: Option<Seq>,
    pub event_id: Option<String>,
    pub attempts: Option<u32>,
    pub since: Timestamp,
    pub retry_at: Option<Timestamp>,
    pub backlog: u64,
    pub cause: String,
    /// A command that releases it.
    pub mend: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StuckList {
    pub stuck: Vec<Stuck>,
    /// How many there are, listed or not.
    pub total: usize,
}

/// Which of a destination's failing streams to retry or skip: one, or all.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mend {
    pub stream: Option<String>,
    #[serde(default)]
    pub all: bool,
}

/// How many streams or destinations a command changed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Affected {
    pub affected: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempts {
    pub attempts: Vec<TraceEntry>,
}
