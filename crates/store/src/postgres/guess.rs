//! A commit in one round trip, for a node that writes alone. It takes every event to be new and every stream that it does
//! not remember to be empty, and the database stores them only if that is so.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use jiff::Timestamp;
use onceward_core::{Content, Event, Position, Receipt, Seq, StreamHead, Webhook, trace::Arrival};

use super::batch::{MAX_REMEMBERED_HEADS, Memory, identity};
use onceward_core::rules::{self, Done, Ledger, Taken, Work};

pub(super) struct Guess<'a> {
    pub events: Vec<(Arc<Event>, Arrival)>,
    memory: &'a mut Memory,
    time: Timestamp,
    heads: HashMap<Arc<str>, StreamHead>,
    identities: HashSet<String>,
}

/// The answer depends on something that it would have to look up.
pub(super) struct Unknown;

impl<'a> Guess<'a> {
    /// `None` unless all that the works do is store events.
    pub fn at(works: &[Work], memory: &'a mut Memory) -> Option<(Self, Vec<Done>)> {
        let (events, heads, identities) = Default::default();
        let mut guess = Self { events, memory, time: crate::now(), heads, identities };
        let stores = |done: &Done| matches!(done, Done::Ingested(..) | Done::Appended(Ok(_)));
        let all = works
            .iter()
            .map(|work| rules::perform(&mut guess, work.clone()).now_or_never()?.ok().filter(stores));
        let all = all.collect::<Option<_>>()?;
        (!guess.events.is_empty()).then_some((guess, all))
    }

    /// Once the database has taken it.
    pub fn confirm(self) -> Vec<Arc<Event>> {
        if self.memory.heads.len() > MAX_REMEMBERED_HEADS {
            self.memory.heads.clear();
        }
        self.memory.position += self.events.len() as u64;
        self.memory.heads.extend(self.heads.into_iter().map(|(stream, head)| (stream, Some(head))));
        self.events.into_iter().map(|(event, _)| event).collect()
    }
}

impl Ledger for Guess<'_> {
    type Error = Unknown;

    async fn first_copy(&mut self, source: &str, stream: &str, id: &str) -> Result<Option<Receipt>, Unknown> {
        (self.memory.sources.contains(source) && self.identities.insert(identity(source, stream, id)))
            .then_some(None)
            .ok_or(Unknown)
    }

    async fn count_withheld_copy(&mut self, _: &str, _: &str) -> Result<Option<Arc<str>>, Unknown> {
        Ok(None)
    }

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>, Unknown> {
        Ok(self.heads.get(stream).or_else(|| self.memory.heads.get(stream)?.as_ref()).cloned())
    }

    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: Seq,
        content: Content,
        arrival: Arrival,
    ) -> Result<Arc<Event>, Unknown> {
        let position = self.memory.position + self.events.len() as u64 + 1;
        let event = Arc::new(Event { position, source, stream, seq, time: self.time, content });
        self.heads.insert(event.stream.clone(), StreamHead::at(&event));
        self.events.push((event.clone(), arrival));
        Ok(event)
    }

    fn record_duplicate(&mut self, _: Position, _: Arrival) -> Result<(), Unknown> {
        Err(Unknown)
    }

    async fn skipped(&mut self, _: &str) -> Result<u64, Unknown> {
        Err(Unknown)
    }

    async fn first_held(&mut self, _: &str, _: u64) -> Result<Option<u64>, Unknown> {
        Err(Unknown)
    }

    async fn withhold(&mut self, _: &Webhook, _: &str, _: Option<&str>) -> Result<(), Unknown> {
        Err(Unknown)
    }

    async fn take(&mut self, _: &Arc<str>, _: &str) -> Result<Option<Taken>, Unknown> {
        Err(Unknown)
    }

    async fn change_state(&mut self, _: &str, _: &str, _: &str, _: Option<&str>) -> Result<u64, Unknown> {
        Err(Unknown)
    }

    async fn record_gap(&mut self, _: &str, _: u64, _: u64, _: &str) -> Result<(), Unknown> {
        Err(Unknown)
    }
}
