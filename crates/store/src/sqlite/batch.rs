//! One transaction, as the rules see it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use jiff::Timestamp;
use onceward_core::{
    API_SOURCE, Content, Event, Outcome, Position, Receipt, Seq, StreamHead, Webhook, trace::Arrival,
};
use rusqlite::Result;

use super::{events::Log, rows, search, trace, withheld};
use onceward_core::rules::{self, Done, Ledger, Taken, Work};

const MAX_REMEMBERED_HEADS: usize = 16_384;
/// Past this, the fsync is a small part of a commit, and it is better to let its callers go on.
const FULL_BYTES: usize = 2 << 20;

/// What the writer remembers to spare itself lookups. It can be dropped at any time.
#[derive(Default)]
pub(super) struct Memory {
    heads: HashMap<Arc<str>, StreamHead>,
    sources: HashSet<Arc<str>>,
    none_withheld: Option<bool>,
}

pub(super) struct Batch<'a> {
    /// As it was before this transaction.
    pub log: Log<'a>,
    memory: &'a mut Memory,
    time: Timestamp,
    /// Their rows are inserted together at the end, which is much cheaper than one by one.
    events: Vec<Arc<Event>>,
    arrivals: Vec<Arrival>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(log: Log<'a>, memory: &'a mut Memory) -> Self {
        Self { log, memory, time: crate::now(), events: Vec::new(), arrivals: Vec::new(), bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Gives the new events.
    pub fn finish(self) -> Result<Vec<Arc<Event>>> {
        let Log { connection, head, .. } = self.log;
        rows::insert_all(connection, &self.events, &self.arrivals)?;
        if let Some(positions) = crate::search::completed(head, head + self.events.len() as u64) {
            search::list_blocks(connection, positions)?;
        }
        Ok(self.events)
    }

    /// So that later requests in the batch see earlier ones.
    fn whole_log(&self) -> Log<'_> {
        Log { uncommitted: &self.events, ..self.log }
    }

    pub fn perform(&mut self, work: Work) -> Result<Done> {
        rules::perform(self, work).now_or_never().expect("nothing in SQLite is awaited")
    }
}

impl Ledger for Batch<'_> {
    type Error = rusqlite::Error;

    async fn first_copy(&mut self, source: &str, stream: &str, id: &str) -> Result<Option<Receipt>> {
        let first = self.whole_log().first_copy(source, stream, id)?;
        Ok(first.map(|first| Receipt::of(&first, Outcome::Duplicate)))
    }

    fn may_have_copies(&mut self, stream: &str, events: &[Content]) -> Result<Vec<bool>> {
        let ids = events.iter().map(|event| event.id.as_str());
        self.log.index.may_know(self.log.connection, API_SOURCE, stream, ids)
    }

    async fn count_withheld_copy(&mut self, source: &str, id: &str) -> Result<Option<Arc<str>>> {
        let none_withheld = match self.memory.none_withheld {
            Some(known) => known,
            None => *self.memory.none_withheld.insert(withheld::is_empty(self.log.connection)?),
        };
        if none_withheld { Ok(None) } else { withheld::count_copy(self.log.connection, source, id) }
    }

    fn record_duplicate(&mut self, position: Position, arrival: Arrival) -> Result<()> {
        trace::record_duplicate(self.log.connection, position, self.time, &arrival)
    }

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>> {
        match self.memory.heads.get(stream) {
            Some(head) => Ok(Some(head.clone())),
            None => self.whole_log().stream_head(stream),
        }
    }

    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: Seq,
        content: Content,
        arrival: Arrival,
    ) -> Result<Arc<Event>> {
        let position = self.log.head + self.events.len() as u64 + 1;
        if !self.memory.sources.contains(&source) {
            self.log.note_source(&source, position)?;
            self.memory.sources.insert(source.clone());
        }
        if self.memory.heads.len() >= MAX_REMEMBERED_HEADS {
            self.memory.heads.clear();
        }
        let event = Arc::new(Event { position, source, stream, seq, time: self.time, content });
        self.memory.heads.insert(event.stream.clone(), StreamHead::at(&event));
        self.log.index.add(&event);
        self.bytes += event.weight();
        self.events.push(event.clone());
        self.arrivals.push(arrival);
        Ok(event)
    }

    async fn skipped(&mut self, stream: &str) -> Result<u64> {
        withheld::skipped(self.log.connection, stream)
    }

    async fn first_held(&mut self, stream: &str, at_least: u64) -> Result<Option<u64>> {
        withheld::first_held(self.log.connection, stream, at_least)
    }

    async fn withhold(&mut self, webhook: &Webhook, state: &str, cause: Option<&str>) -> Result<()> {
        self.memory.none_withheld = None;
        withheld::insert(self.log.connection, webhook, state, cause, self.time)
    }

    async fn take(&mut self, stream: &Arc<str>, state: &str) -> Result<Option<Taken>> {
        self.memory.none_withheld = None;
        withheld::take(self.log.connection, stream, state)
    }

    async fn change_state(&mut self, stream: &str, from: &str, to: &str, cause: Option<&str>) -> Result<u64> {
        let update =
            "UPDATE withheld SET state = ?3, cause = coalesce(?4, cause) WHERE state = ?2 AND stream = ?1";
        self.log.connection.execute(update, (stream, from, to, cause)).map(|rows| rows as u64)
    }

    async fn record_gap(&mut self, stream: &str, first: u64, last: u64, note: &str) -> Result<()> {
        self.log.connection.execute(
            "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4)",
            (stream, first, last, self.time.as_millisecond()),
        )?;
        let update = "UPDATE withheld SET note = concat_ws('; ', note, ?3) WHERE state = 'held' AND stream = ?1 AND number = ?2";
        self.log.connection.execute(update, (stream, last + 1, note)).map(drop)
    }
}
