//! Projections, and their queries' answers.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{Position, Seq};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProjectionState {
    Live,
    Rebuilding,
    /// Its newest version has stopped. An older one may still be answering.
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProjectionStatus {
    pub name: String,
    pub state: ProjectionState,
    /// Of the version that answers queries.
    pub position: Position,
    pub lag: u64,
    /// That version's number. Absent until the first is built.
    pub version: Option<u64>,
    /// Of the version that is being built.
    pub rebuild_position: Option<Position>,
    /// How many events an operator has let it pass over.
    pub skipped: usize,
    pub trouble: Option<ProjectionTrouble>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectionTrouble {
    /// It waits for a person. Otherwise it waits for its database, and goes on by itself.
    pub is_failure: bool,
    #[schemars(with = "Time")]
    pub since: Timestamp,
    pub cause: String,
    pub event: Option<Box<FailedEvent>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedEvent {
    pub position: Position,
    pub stream: Arc<str>,
    pub seq: Seq,
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(rename = "QueryAnswer")]
pub struct QueryAnswer<Row = serde_json::Value> {
    pub rows: Vec<Row>,
    /// The rows hold the effects of exactly the events up to here.
    pub position: Position,
}
