//! What an operator sees and asks for.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{
    Position, Seq,
    breaker::{Breaker, State},
    trace::TraceEntry,
};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub epoch: String,
    /// The last position in the log.
    pub position: Position,
    #[schemars(with = "Time")]
    pub started: Timestamp,
    /// Why the last write failed, until one succeeds.
    pub store_error: Option<String>,
    /// Why the last reload was refused, until one succeeds.
    pub reload_error: Option<String>,
    pub sources: Vec<SourceStatus>,
    pub destinations: Vec<DestinationStatus>,
    pub projections: Vec<super::ProjectionStatus>,
    pub outboxes: Vec<OutboxStatus>,
    /// Empty on SQLite.
    pub nodes: Vec<Node>,
    /// Duties that are missing above, since no node answers for them just now.
    pub unattended: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    /// New at each start.
    pub id: String,
    pub address: String,
    /// Such as `destination app`.
    pub duties: Vec<String>,
    /// It is the one that gave this answer.
    pub is_answering: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct OutboxStatus {
    pub name: String,
    /// Its replication slot. Absent when it polls.
    pub slot: Option<String>,
    /// Rows taken in on this node since it started, without copies.
    pub rows: u64,
    /// What the slot keeps PostgreSQL from removing.
    pub retained_wal_bytes: Option<u64>,
    /// Why it is not reading, with the mend.
    pub trouble: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub trouble_since: Option<Timestamp>,
}

/// The counts are since the server started.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub name: String,
    pub scheme: String,
    pub new: u64,
    pub duplicate: u64,
    pub held: u64,
    pub set_aside: u64,
    pub refused: u64,
    /// In the order of `secrets`.
    pub secrets: Vec<SecretUse>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SecretUse {
    pub requests: u64,
    #[schemars(with = "Option<Time>")]
    pub last_used: Option<Timestamp>,
}

/// Of the attempts since this node began to deliver.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub attempts: u64,
    pub failures: u64,
    pub mean_ms: f64,
    /// 95% took no longer than this. Absent if that is over 15 s.
    pub p95_ms: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DestinationStatus {
    pub name: String,
    /// The URL's scheme, host and port. The rest may be a secret.
    pub origin: String,
    /// Why it is paused, if it is.
    pub paused: Option<String>,
    pub breaker: State,
    pub cursor: Position,
    /// Positions not looked at yet, and events taken and not delivered yet. A failing stream's backlog is not in it.
    pub lag: u64,
    /// Events of failing streams that the cursor has passed.
    pub behind_failures: u64,
    pub in_flight: usize,
    pub retrying: usize,
    pub exhausted: usize,
    pub delivered: u64,
    pub dead_letters: u64,
    pub latency: Latency,
    /// Whose events it gets.
    pub sources: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StuckKind {
    /// The store's file. What needs the damaged part waits.
    Damaged,
    /// Work that no node is doing just now.
    Unattended,
    Paused,
    Breaker,
    /// The backlog of a destination that is no longer configured.
    Orphaned,
    Projection,
    Outbox,
    Exhausted,
    /// Events that wait for one that has not come.
    Gap,
    SetAside,
    Retrying,
}

/// Something that waits, with the reason and the way to release it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Stuck {
    pub kind: StuckKind,
    /// The destination, guard, source or projection where it waits.
    pub name: String,
    /// The same, if it is a destination.
    pub destination: Option<String>,
    /// Set when it is a replay that waits.
    pub replay: Option<Arc<str>>,
    pub stream: Option<Arc<str>>,
    /// The event that the rest of the stream waits behind.
    pub seq: Option<Seq>,
    pub event_id: Option<String>,
    pub position: Option<Position>,
    pub attempts: Option<u32>,
    /// Changes when something else waits in its place. A skip or a release can be made to depend on it.
    pub seen: Option<String>,
    #[schemars(with = "Time")]
    pub since: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub retry_at: Option<Timestamp>,
    pub backlog: u64,
    pub cause: String,
    /// A command that releases it.
    pub mend: String,
}

impl Stuck {
    /// `None` while it is closed, or only waits for something to probe with.
    pub fn of_breaker(name: &str, breaker: &mut Breaker, now: Timestamp, backlog: u64) -> Option<Self> {
        if breaker.wants_probe(now) && backlog == 0 {
            return None;
        }
        let (history, mend) = (breaker.history(), format!("onceward breaker close {name}"));
        let latest = history.changes.iter().rfind(|change| change.state == State::Open);
        let outage = history.outage.as_ref()?;
        let cause = latest.unwrap_or(outage).cause.clone();
        Some(Self {
            retry_at: breaker.wake_at(),
            ..Self::whole(StuckKind::Breaker, name, outage.time, backlog, cause, mend)
        })
    }

    /// With nothing that is particular to one stream.
    pub fn whole(
        kind: StuckKind,
        name: &str,
        since: Timestamp,
        backlog: u64,
        cause: String,
        mend: String,
    ) -> Self {
        let (replay, stream, seq, event_id, position, attempts, retry_at) = Default::default();
        Self {
            seen: None,
            kind,
            name: name.into(),
            destination: (!matches!(
                kind,
                StuckKind::Gap
                    | StuckKind::SetAside
                    | StuckKind::Projection
                    | StuckKind::Outbox
                    | StuckKind::Unattended
                    | StuckKind::Damaged
            ))
            .then(|| name.into()),
            replay,
            stream,
            seq,
            event_id,
            position,
            attempts,
            since,
            retry_at,
            backlog,
            cause,
            mend,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StuckList {
    pub stuck: Vec<Stuck>,
    /// How many there are, listed or not.
    pub total: usize,
}

/// Which of a destination's failing streams to retry or skip: one, or all.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mend {
    pub stream: Option<String>,
    #[serde(default)]
    pub all: bool,
    /// For a skip: a stuck row's `seen`. Nothing is done unless that is still what waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<String>,
}

/// How many streams or destinations a command changed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    pub affected: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attempts {
    pub attempts: Vec<TraceEntry>,
}
