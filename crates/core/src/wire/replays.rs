//! Sending events again.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{Position, Seq};

/// Which of the events that a destination has been through to send again. All conditions must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ReplayOrder {
    /// Stored at or after this time.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// Stored before this time.
    #[schemars(with = "Option<Time>")]
    pub until: Option<Timestamp>,
    pub types: Vec<String>,
    pub stream: Option<String>,
    /// Only the event at this position.
    pub position: Option<Position>,
    /// Only dead letters.
    pub only_failed: bool,
    /// With another `webhook-id`, so that an inbox takes them for new.
    pub new_ids: bool,
    /// Count them, and send nothing.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplayState {
    Preview,
    Running,
    Done,
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    /// Empty in a preview.
    pub id: Arc<str>,
    pub destination: Arc<str>,
    pub state: ReplayState,
    pub order: ReplayOrder,
    #[schemars(with = "Time")]
    pub started: Timestamp,
    /// How many events it covers.
    pub events: u64,
    /// The same, for each of up to 100 types.
    pub types: BTreeMap<String, u64>,
    #[schemars(with = "Option<Time>")]
    pub first_time: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub last_time: Option<Timestamp>,
    pub delivered: u64,
    pub dead_letters: u64,
    /// Streams that wait for a retry or a person.
    pub failing: usize,
    /// Those of them that wait for a person.
    pub exhausted: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Replays {
    pub replays: Vec<Replay>,
}

/// An event that a destination gave up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetterEntry {
    pub position: Position,
    pub stream: String,
    pub seq: Seq,
    pub event_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// When it was given up.
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetters {
    /// By position. Pass the last one's as `after` for the next page.
    pub dead_letters: Vec<DeadLetterEntry>,
    /// How many the destination has in all.
    pub total: u64,
}
