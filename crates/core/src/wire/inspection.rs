//! Looking into what has happened.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::trace::TraceEntry;

/// All conditions must hold, and each is exact. An empty one is no condition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ArrivalSearch {
    pub id: String,
    pub stream: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub source: String,
    /// `new`, `duplicate`, `refused`, or a refusal's `missing`, `invalid` or `stale`.
    pub result: String,
    /// The `next` of the page before.
    pub before: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Arrivals {
    /// The latest first.
    pub arrivals: Vec<TraceEntry>,
    /// Absent on the last page.
    pub next: Option<String>,
}

/// One event, and all that has happened to it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Story {
    /// The headers that travel with it.
    pub headers: BTreeMap<String, String>,
    pub body_bytes: usize,
    /// Its first 64 KiB. Absent if that is not text.
    pub body: Option<String>,
    /// Its headers and body are gone, by erasure or retention.
    pub erased: bool,
    pub terminal: bool,
    /// Oldest first, starting with its first arrival.
    pub attempts: Vec<TraceEntry>,
}

/// What of a stream is not in the log: up to 100 of each.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Absences {
    pub skipped: Vec<SkippedGap>,
    pub withheld: Vec<WithheldEvent>,
}

/// The producer's numbers that an operator went on without, both included.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkippedGap {
    pub first: u64,
    pub last: u64,
    #[schemars(with = "Time")]
    pub time: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WithheldEvent {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub number: Option<u64>,
    /// `held`, `set_aside` or `dismissed`.
    pub state: String,
    pub cause: Option<String>,
    #[schemars(with = "Time")]
    pub time: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// Of the last three minutes, oldest first.
    pub samples: Vec<Sample>,
}

/// The rates are a second, since the sample before.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub stored: f64,
    pub duplicates: f64,
    pub refusals: f64,
    pub deliveries: f64,
    /// Events that wait for a destination.
    pub lag: u64,
}
