//! The record of each arrival and each delivery attempt.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Position, Seq, wire::Time};

/// What ingest learned about one arrival of a genuine webhook.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Arrival {
    /// Which of the source's secrets matched, from 1.
    pub secret: Option<u32>,
    /// Anything that ingest had to decide for itself, such as a fresh id.
    pub note: Option<String>,
}

impl Arrival {
    pub fn add_note(&mut self, note: &str) {
        self.note =
            Some(self.note.take().map_or_else(|| note.to_owned(), |notes| format!("{notes}; {note}")));
    }
}

/// One try at delivering an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub position: Position,
    pub number: u32,
    pub time: Timestamp,
    pub duration_ms: u32,
    pub result: TraceResult,
    pub status: Option<u16>,
    pub cause: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TraceKind {
    Arrival,
    Delivery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TraceResult {
    New,
    Duplicate,
    Held,
    SetAside,
    Refused,
    Delivered,
    Failed,
    /// Given up as a dead letter.
    Skipped,
}

impl TraceResult {
    const ALL: [Self; 8] = [
        Self::New,
        Self::Duplicate,
        Self::Held,
        Self::SetAside,
        Self::Refused,
        Self::Delivered,
        Self::Failed,
        Self::Skipped,
    ];

    /// The name that a store keeps.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Duplicate => "duplicate",
            Self::Held => "held",
            Self::SetAside => "set_aside",
            Self::Refused => "refused",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|result| result.as_str() == name)
    }
}

/// Whether a webhook came from who it claims to. Whether it is new is a separate question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Authenticity {
    Valid,
    Missing,
    Invalid,
    Stale,
    /// The source has the scheme `none`.
    Unchecked,
}

/// One line of an event's story, as `GET /v1/attempts` gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TraceEntry {
    pub kind: TraceKind,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub result: TraceResult,
    pub source: Arc<str>,
    /// For a refused request, the id that it claimed.
    pub event_id: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub event_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<Seq>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// Which copy arrived, or which try this was at the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Authenticity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// The id of the replay that sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl TraceEntry {
    /// An entry with only what every entry has.
    pub fn new(time: Timestamp, result: TraceResult, source: Arc<str>, event_id: Option<String>) -> Self {
        let arrived = !matches!(result, TraceResult::Delivered | TraceResult::Failed | TraceResult::Skipped);
        Self {
            kind: if arrived { TraceKind::Arrival } else { TraceKind::Delivery },
            time,
            result,
            source,
            event_id,
            event_type: None,
            stream: None,
            seq: None,
            position: None,
            attempt: None,
            signature: None,
            secret: None,
            destination: None,
            replay: None,
            status: None,
            duration_ms: None,
            cause: None,
        }
    }
}

/// Cuts off what a handler answered, which may quote an event.
pub fn drop_quote(cause: &mut String) {
    let end = cause.find("status ").and_then(|start| Some(start + cause[start..].find(": ")?));
    cause.truncate(end.unwrap_or(cause.len()));
}
