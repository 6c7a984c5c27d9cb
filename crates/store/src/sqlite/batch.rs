//! One transaction, as the rules see it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use jiff::Timestamp;
use onceward_core::{Content, Event, Outcome, Position, Receipt, Seq, StreamHead, Webhook, trace::Arrival};
use rusqlite::Result;

use super::{events::Log, trace, withheld};
use crate::rules::{self, Done, Ledger, Taken, Work};

const MAX_REMEMBERED_HEADS: usize = 16_384;

/// What the writer remembers to spare itself lookups. It can be dropped at any time.
#[derive(Default)]
pub(super) struct Memory {
    heads: HashMap<Arc<str>, StreamHead>,
    sources: HashSet<Arc<str>>,
}

pub(super) struct Batch<'a> {
    /// Its head moves with each insert, so later requests in the batch see earlier ones.
    pub log: Log<'a>,
    pub memory: &'a mut Memory,
    pub time: Timestamp,
    pub events: Vec<Arc<Event>>,
}

impl Batch<'_> {
    pub fn perform(&mut self, work: Work) -> Result<Done> {
        rules::perform(self, work).now_or_never().expect("nothing in SQLite is awaited")
    }
}

impl Ledger for Batch<'_> {
    type Error = rusqlite::Error;

    async fn first_copy(&mut self, source: &str, stream: &str, id: &str) -> Result<Option<Receipt>> {
        let first = self.log.first_copy(source, stream, id)?;
        Ok(first.map(|it| Receipt {
            outcome: Outcome::Duplicate,
            stream: it.stream,
            seq: it.seq,
            position: it.position,
        }))
    }

    async fn count_withheld_copy(&mut self, source: &str, id: &str) -> Result<Option<Arc<str>>> {
        withheld::count_copy(self.log.connection, source, id)
    }

    fn record_duplicate(&mut self, position: Position, arrival: Arrival) -> Result<()> {
        trace::record_duplicate(self.log.connection, position, self.time, &arrival)
    }

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>> {
        match self.memory.heads.get(stream) {
            Some(head) => Ok(Some(head.clone())),
            None => self.log.stream_head(stream),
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
        self.log.head += 1;
        if self.memory.sources.insert(source.clone()) {
            self.log.note_source(&source, self.log.head)?;
        }
        if self.memory.heads.len() >= MAX_REMEMBERED_HEADS {
            self.memory.heads.clear();
        }
        let event =
            Arc::new(Event { position: self.log.head, source, stream, seq, time: self.time, content });
        self.memory.heads.insert(event.stream.clone(), StreamHead::at(&event));
        self.log.insert(&event, &arrival)?;
        self.events.push(event.clone());
        Ok(event)
    }

    async fn skipped(&mut self, stream: &str) -> Result<u64> {
        withheld::skipped(self.log.connection, stream)
    }

    async fn first_held(&mut self, stream: &str, at_least: u64) -> Result<Option<u64>> {
        withheld::first_held(self.log.connection, stream, at_least)
    }

    async fn withhold(&mut self, webhook: &Webhook, state: &str, cause: Option<&str>) -> Result<()> {
        withheld::insert(self.log.connection, webhook, state, cause, self.time)
    }

    async fn take(&mut self, stream: &Arc<str>, state: &str) -> Result<Option<Taken>> {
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
