//! What every store promises. One suite holds each of them to it.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use onceward_core::{
    Duty, Event, Filter, Page, Pattern, Position, Seq, StreamHead,
    rules::{Done, Work},
    scheduler::{Progress, Saved, Track},
    sequence::Withheld,
    trace::TraceEntry,
    wire::{Absences, DeadLetters, StreamList},
};

use crate::{
    Cluster, Feed, Kind, Lease, Limit, Removal, Sqlite, StoreError, Summary, Survey, WithheldContent,
    WithheldKey,
};

/// The most entries of one trace that are given back: the latest.
pub(crate) const MAX_TRACE_ENTRIES: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct StreamQuery {
    pub prefix: String,
    /// Only names that sort after this.
    pub after: String,
    pub closed: Option<bool>,
    /// Only those with no later event.
    pub idle_since: Option<Timestamp>,
    /// Only names that one of these matches.
    pub visible: Vec<Pattern>,
    pub limit: usize,
}

#[derive(Debug, Clone)]
pub struct WithheldQuery {
    pub limit: usize,
    pub stream: Option<String>,
    /// Gaps that opened later are left out.
    pub gaps_until: Option<Timestamp>,
}

impl WithheldQuery {
    pub fn first(limit: usize) -> Self {
        Self { limit, stream: None, gaps_until: None }
    }
}

pub enum NoteChange {
    Put(String),
    PutIfAbsent(String),
    Remove,
}

/// A write returns `Ok` only once it would survive a power cut, and by then every read on this node sees it.
/// After an `Err` it may or may not have happened, and repeating it is safe.
/// One that takes a lease is refused once that has passed to another node.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Names this history of the log.
    fn epoch(&self) -> &str;

    /// Announces commits, in the order of their positions.
    fn feed(&self) -> &Feed;

    /// Why the last write failed, until one succeeds.
    fn write_error(&self) -> Option<StoreError>;

    /// Commits a write that changes nothing, to learn whether writes work.
    async fn probe(&self) -> Result<(), StoreError>;

    /// Takes in what other nodes have committed, so that reads of the log see it.
    async fn refresh(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// `None` for a store that one server has to itself.
    fn cluster(&self) -> Option<&Cluster> {
        None
    }

    /// `None` for a store in a database server, which has its own tools for what concerns files.
    fn file(&self) -> Option<&Sqlite> {
        None
    }

    /// Whether this node is the one that does `duty` now.
    fn attends(&self, duty: &Duty) -> bool {
        self.cluster().is_none_or(|cluster| cluster.holds(duty))
    }

    /// Waits until this node, and no other, is to do `duty`.
    async fn lease(&self, duty: &Duty) -> Lease {
        match self.cluster() {
            Some(cluster) => cluster.lease(duty).await,
            None => Lease::UNCONTESTED,
        }
    }

    /// Callers use `ingest`, `append` and `release`.
    async fn commit(&self, work: Work) -> Result<Done, StoreError>;

    /// The oldest `limit`, and how many there are.
    async fn withheld(&self, query: WithheldQuery) -> Result<(Vec<Withheld>, usize), StoreError>;

    /// Readers use a [`Cursor`](crate::Cursor), which tries memory first.
    async fn read_log(&self, after: Position, filter: Arc<Filter>, limit: Limit) -> Result<Page, StoreError>;

    async fn read_stream(&self, stream: Arc<str>, after: Seq, limit: Limit) -> Result<Page, StoreError>;

    async fn read_at(&self, positions: Vec<Position>) -> Result<Vec<Arc<Event>>, StoreError>;

    async fn stream_head(&self, stream: Arc<str>) -> Result<Option<StreamHead>, StoreError>;

    async fn streams(&self, query: StreamQuery) -> Result<StreamList, StoreError>;

    async fn latest_snapshot(&self, stream: Arc<str>) -> Result<Option<Seq>, StoreError>;

    /// The last seq below `before` that passes `filter`, or 0.
    async fn previous_seq(
        &self,
        stream: Arc<str>,
        before: Seq,
        filter: Arc<Filter>,
    ) -> Result<Seq, StoreError>;

    /// Each source that has events, with the position of its first.
    async fn sources(&self) -> Result<BTreeMap<String, Position>, StoreError>;

    /// The arrivals and deliveries of every event with this id, in one stream or in any: event by event, each oldest first.
    async fn trace(&self, event_id: String, stream: Option<String>) -> Result<Vec<TraceEntry>, StoreError>;

    /// The first arrivals of those events at these positions that are of this kind, the latest first.
    async fn arrivals_at(&self, positions: Vec<Position>, kind: Kind) -> Result<Vec<TraceEntry>, StoreError>;

    /// Those in the last whole block up to `block` that has any. Callers use `latest`.
    async fn positions_of(&self, kind: Kind, block: u64) -> Result<Vec<Position>, StoreError>;

    /// The first arrivals of a stream's events below `before`, the latest first.
    async fn stream_arrivals(
        &self,
        stream: Arc<str>,
        before: Seq,
        limit: usize,
    ) -> Result<Vec<TraceEntry>, StoreError>;

    /// Later copies that came before `until`, the latest first. It goes past `limit` to end a millisecond.
    async fn duplicates(&self, until: Timestamp, limit: usize) -> Result<Vec<TraceEntry>, StoreError>;

    /// What of a stream is not in the log.
    async fn absences(&self, stream: Arc<str>, limit: usize) -> Result<Absences, StoreError>;

    /// Takes the survey a bounded way further. Callers use [`Survey::finish`].
    async fn survey(&self, survey: Survey, filter: Arc<Filter>, enough: u64) -> Result<Survey, StoreError>;

    /// `None` for a track that has never saved.
    async fn load_progress(&self, track: Track) -> Result<Option<Saved>, StoreError>;

    /// Gives a track its first place, unless it has one.
    async fn begin_track(&self, track: Track, cursor: Position) -> Result<(), StoreError>;

    async fn save_progress(
        &self,
        track: Track,
        progress: Arc<Progress>,
        lease: &Lease,
    ) -> Result<(), StoreError>;

    /// For a destination's live track, its replays' progress and its dead letters go too.
    async fn forget_progress(&self, track: Track) -> Result<(), StoreError>;

    async fn dead_letters(
        &self,
        destination: Arc<str>,
        after: Position,
        limit: usize,
    ) -> Result<DeadLetters, StoreError>;

    /// Callers use [`Notes`](crate::Notes).
    async fn notes(&self, kind: &'static str) -> Result<BTreeMap<String, String>, StoreError>;

    async fn change_note(
        &self,
        kind: &'static str,
        name: String,
        change: NoteChange,
        lease: &Lease,
    ) -> Result<(), StoreError>;

    /// The events in this stretch of the log that are not pruned, in order.
    async fn unpruned(&self, after: Position, through: Position) -> Result<Vec<Summary>, StoreError>;

    /// A few, in the order of their keys. There are no more once it gives none.
    async fn withheld_after(&self, key: WithheldKey) -> Result<Vec<WithheldContent>, StoreError>;

    async fn remove(&self, removal: Removal) -> Result<(), StoreError>;

    /// Deletes some entries from before `until`, of events past `after`. Says how far it got, unless it is done.
    async fn expire_trace(&self, after: Position, until: Timestamp) -> Result<Option<Position>, StoreError>;

    /// Rewrites its files without what was removed, while writes wait. Or says what a person must do for that.
    async fn scrub(&self) -> Result<Option<&'static str>, StoreError>;

    /// Finishes the writes that were accepted, refuses later ones, and lets another server open the store.
    async fn close(&self);
}
