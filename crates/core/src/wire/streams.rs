//! Streams as a whole, and the right to read them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{Pattern, Seq};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StreamInfo {
    pub stream: String,
    pub seq: Seq,
    pub closed: bool,
    #[schemars(with = "Time")]
    pub last_time: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StreamList {
    /// By name. While there are `more`, pass the last one's as `after`.
    pub streams: Vec<StreamInfo>,
    pub more: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TicketOrder {
    /// Names of streams, in which `*` stands for anything.
    pub read: Vec<Pattern>,
    /// An hour unless given, and at most a week.
    pub ttl: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub ticket: String,
    #[schemars(with = "Time")]
    pub expires: Timestamp,
}

/// Exactly one must be true.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ReleaseOrder {
    pub skip_gap: bool,
    pub deliver_aside: bool,
    pub dismiss_aside: bool,
    /// A stuck row's `seen`. Nothing is done unless that is still what waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<String>,
}
