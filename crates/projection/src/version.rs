//! One version, following the log.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Position,
    wire::{FailedEvent, ProjectionTrouble},
};
use onceward_store::{Cursor, Limit, Scope, StoreError};
use parking_lot::Mutex;
use tokio::{sync::RwLock, time::sleep};

use crate::{
    Projection,
    database::{Checkpoint, Fault, Stored, Tables},
    sql::Statement,
};

const BATCH: Limit = Limit { events: 2000, bytes: 4 << 20 };
pub const RETRY_WAIT: Duration = Duration::from_millis(500);

pub struct Version {
    pub generation: u64,
    pub tables: Box<dyn Tables>,
    pub queries: Mutex<BTreeMap<String, Arc<Statement>>>,
    /// Held by each query. It turns true, once they have ended, before the tables are dropped.
    pub is_retired: RwLock<bool>,
    /// Held while it moves, so that a switch can make it stand still.
    pub turn: tokio::sync::Mutex<()>,
    pub trouble: Mutex<Option<ProjectionTrouble>>,
    /// False if it was built from another history of the log.
    pub can_follow: bool,
    pub filter: Arc<Filter>,
    position: AtomicU64,
}

/// A page that has been read ahead, and the position that it follows.
pub type Ahead = Option<(Position, Page)>;

impl Version {
    pub fn new(stored: &Stored, tables: Box<dyn Tables>, can_follow: bool) -> Self {
        let (queries, is_retired, turn, trouble) = Default::default();
        let (filter, position) = (stored.definition.filter().into(), stored.checkpoint.position.into());
        Self {
            generation: stored.generation,
            tables,
            queries,
            is_retired,
            turn,
            trouble,
            can_follow,
            filter,
            position,
        }
    }

    pub fn position(&self) -> Position {
        self.position.load(SeqCst)
    }

    /// As its database has it, where another node may have moved it.
    pub fn set_position(&self, position: Position) {
        self.position.store(position, SeqCst);
    }

    /// Runs for as long as it is polled.
    pub async fn follow(&self, projection: &Projection) {
        if !self.can_follow {
            return std::future::pending().await;
        }
        let mut ahead = None;
        loop {
            projection.store.feed().wait_past(self.position()).await;
            let turn = self.turn.lock().await;
            let stepped = self.step(projection, &mut ahead).await;
            drop(turn);
            self.wait_out(projection, stepped).await;
        }
    }

    /// A database that is away is waited for; a failure waits for a person.
    pub async fn wait_out(&self, projection: &Projection, result: Result<(), ProjectionTrouble>) {
        let mut nudges = projection.nudges.subscribe();
        let is_failure = result.as_ref().err().map(|trouble| trouble.is_failure);
        projection.note_trouble(&self.trouble, result.err());
        match is_failure {
            None => {}
            Some(false) => sleep(RETRY_WAIT).await,
            Some(true) => _ = nudges.changed().await,
        }
    }

    /// Applies the next batch, and meanwhile reads the one after.
    pub async fn step(&self, projection: &Projection, ahead: &mut Ahead) -> Result<(), ProjectionTrouble> {
        let read = async |after| {
            Cursor::whole(projection.store.clone(), Scope::Log(self.filter.clone()), after).read(BATCH).await
        };
        let from = self.position();
        let page = match ahead.take().filter(|(after, _)| *after == from) {
            Some((_, page)) => page,
            None => read(from).await.map_err(|error| ProjectionTrouble {
                is_failure: matches!(error, StoreError::Pruned { .. }),
                ..trouble(&error.into(), None)
            })?,
        };
        let read_ahead = async { if page.more { read(page.next).await.ok() } else { None } };
        let (applied, next) = tokio::join!(self.apply(projection, from, &page), read_ahead);
        *ahead = next.map(|next| (page.next, next));
        applied
    }

    /// Halves a batch that fails until one event is left, so that all before it are applied and it can be named.
    async fn apply(
        &self,
        projection: &Projection,
        mut from: Position,
        page: &Page,
    ) -> Result<(), ProjectionTrouble> {
        let (mut rest, mut length) = (&page.events[..], page.events.len());
        while from < page.next {
            let (batch, later) = rest.split_at(length.min(rest.len()));
            let to = later.first().map_or(page.next, |next| next.position - 1);
            let end = match batch.last().filter(|last| last.position == to) {
                Some(last) => Checkpoint::at(last),
                None => checkpoint_at(projection, to).await.map_err(|fault| trouble(&fault, None))?,
            };
            let applied = match (self.tables.apply(from, &end, batch).await, batch) {
                (Err(Fault::Sql(_) | Fault::OverLimit), [_, _, ..]) => {
                    length = batch.len() / 2;
                    continue;
                }
                (Err(Fault::Sql(_) | Fault::OverLimit), [event]) if projection.is_skipped(event.position) => {
                    self.tables.apply(from, &end, &[]).await
                }
                (applied, _) => applied,
            };
            let checkpoint = applied.map_err(|fault| trouble(&fault, batch.first()))?;
            self.position.store(checkpoint, SeqCst);
            projection.changes.send_replace(());
            // Someone else has moved it, or an earlier try whose answer was lost.
            if checkpoint != to {
                break;
            }
            (from, rest) = (to, later);
        }
        Ok(())
    }
}

/// Past the end of the log, it is that of position 0.
pub async fn checkpoint_at(projection: &Projection, position: Position) -> Result<Checkpoint, Fault> {
    let Some(before) = position.checked_sub(1) else { return Ok(Checkpoint::default()) };
    let mut cursor = Cursor::new(projection.store.clone(), Scope::Log(Arc::default()), before);
    let page = cursor.read(Limit { events: 1, bytes: 0 }).await?;
    Ok(page.events.first().map(|event| Checkpoint::at(event)).unwrap_or_default())
}

pub fn trouble(fault: &Fault, event: Option<&Arc<Event>>) -> ProjectionTrouble {
    let is_failure = !matches!(fault, Fault::Unavailable(_) | Fault::Superseded);
    let event = event.filter(|_| is_failure).map(|event| {
        Box::new(FailedEvent {
            position: event.position,
            stream: event.stream.clone(),
            seq: event.seq,
            id: event.content.id.clone(),
            kind: event.content.kind.clone(),
        })
    });
    // An error may quote a whole value.
    ProjectionTrouble {
        is_failure,
        since: Timestamp::now(),
        cause: fault.cause().chars().take(500).collect(),
        event,
    }
}
