//! What a projection needs of a database. SQLite and PostgreSQL stand behind it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use onceward_core::{Event, Position};
use onceward_store::StoreError;

use crate::{definition::Definition, sql::Statement};

/// A handler that takes longer has failed on its event.
pub const STATEMENT_TIME: Duration = Duration::from_secs(60);
pub const MAX_ANSWER_BYTES: usize = 16 << 20;
pub const CONCURRENT_QUERIES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// Trying again may help.
    Unavailable(String),
    /// The SQL or the data is wrong.
    Sql(String),
    /// A query's parameter is of the wrong kind.
    Argument(String),
    /// A query ran for too long, or gave too much.
    OverLimit,
    /// Another version answers by now, or this one is gone.
    Superseded,
}

/// Where in a definition the SQL is wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spot {
    Schema,
    /// A handler's index, and the statement's offset in it.
    Handler(usize, usize),
    Query(String),
}

/// A version, as its database records it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    /// From 1, and higher for each later version.
    pub generation: u64,
    pub definition: Definition,
    pub checkpoint: Checkpoint,
    pub is_active: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: Position,
    /// Tells the event there from any that another history of the log has in its place.
    pub mark: String,
}

impl Checkpoint {
    pub fn at(event: &Event) -> Self {
        Self {
            position: event.position,
            mark: format!("{}@{}", event.delivery_id(), event.time.as_millisecond()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct QueryLimits {
    pub time: Duration,
    pub rows: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rows {
    /// JSON objects.
    pub rows: Vec<String>,
    /// They hold the effects of exactly the events up to here.
    pub position: Position,
}

/// One projection's place in a database.
#[async_trait]
pub trait Database: Send + Sync {
    /// Makes the tables and prepares every statement, and leaves nothing behind.
    async fn check(&self, definition: &Definition) -> Result<(), (Spot, Fault)>;

    /// By generation. At most one is active.
    async fn versions(&self) -> Result<Vec<Stored>, Fault>;

    /// Its generation is the first free one above `after`.
    async fn create(&self, after: u64, definition: &Definition) -> Result<Stored, Fault>;

    fn open(&self, version: &Stored) -> Box<dyn Tables>;

    /// Records new queries for a version.
    async fn redefine(&self, version: &Stored) -> Result<(), Fault>;

    /// Makes it the one that answers, atomically and durably.
    async fn activate(&self, generation: u64) -> Result<(), Fault>;

    /// Removes only what `create` made.
    async fn remove(&self, generation: u64) -> Result<(), Fault>;
}

/// One version's tables.
#[async_trait]
pub trait Tables: Send + Sync {
    /// In one transaction, moves the checkpoint from `from` to `to` and runs the events' handlers. If the checkpoint is
    /// not at `from`, it does nothing. Either way it gives the checkpoint.
    async fn apply(&self, from: Position, to: &Checkpoint, events: &[Arc<Event>]) -> Result<Position, Fault>;

    async fn query(
        &self,
        statement: &Statement,
        arguments: Vec<String>,
        limits: QueryLimits,
    ) -> Result<Rows, Fault>;
}

impl Fault {
    /// A database's own way to write a parameter would take the value of one of ours.
    pub fn refuse_signs(statement: &Statement, signs: &[&str]) -> Result<(), Self> {
        let sign = statement.tokens().find(|token| signs.contains(token));
        sign.map_or(Ok(()), |sign| {
            Err(Self::Sql(format!("a parameter is written :name, and not with {sign}")))
        })
    }

    /// A JSON reader would keep only one of them.
    pub fn refuse_twins<'a>(columns: impl Iterator<Item = &'a str>) -> Result<(), Self> {
        let mut seen = std::collections::BTreeSet::new();
        let twin = columns.into_iter().find(|name| !seen.insert(*name));
        twin.map_or(Ok(()), |name| Err(Self::Sql(format!("two columns are called {name}, and one needs AS"))))
    }

    pub fn cause(&self) -> &str {
        match self {
            Self::Unavailable(cause) | Self::Sql(cause) | Self::Argument(cause) => cause,
            Self::OverLimit => "a statement ran for too long",
            Self::Superseded => "its row in onceward.projections is gone; run `onceward rebuild`",
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Rows {
    /// `bytes` is their size so far.
    pub(crate) fn push(&mut self, row: String, bytes: &mut usize, limits: QueryLimits) -> Result<(), Fault> {
        *bytes += row.len();
        self.rows.push(row);
        if self.rows.len() > limits.rows || *bytes > MAX_ANSWER_BYTES {
            Err(Fault::OverLimit)
        } else {
            Ok(())
        }
    }
}

impl Stored {
    pub(crate) fn empty(generation: u64, definition: &Definition) -> Self {
        Self {
            generation,
            definition: definition.clone(),
            checkpoint: Checkpoint::default(),
            is_active: false,
        }
    }

    pub(crate) fn definition_json(&self) -> String {
        serde_json::to_string(&self.definition).expect("plain data")
    }
}

pub(crate) fn parse_definition(json: &str) -> Result<Definition, Fault> {
    serde_json::from_str(json)
        .map_err(|error| Fault::Sql(format!("a version's stored definition is damaged: {error}")))
}
