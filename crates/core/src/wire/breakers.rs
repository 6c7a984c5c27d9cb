//! Breakers, as an operator sees them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::breaker::{Change, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerKind {
    Destination,
    Guard,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BreakerStatus {
    pub name: String,
    pub kind: BreakerKind,
    pub state: State,
    /// A person keeps it in this state.
    pub held: bool,
    /// When it is open, the time of the next probe.
    #[schemars(with = "Option<Time>")]
    pub probe_at: Option<Timestamp>,
    /// The change that opened it, until it closes.
    pub outage: Option<Change>,
    /// How often it has gone from closed to open.
    pub outages: u64,
    /// The latest 100 changes, oldest first.
    pub history: Vec<Change>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Breakers {
    pub breakers: Vec<BreakerStatus>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseBreaker {
    /// No failure opens it until it is closed again without this.
    #[serde(default)]
    pub hold: bool,
}
