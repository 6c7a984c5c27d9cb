//! One transaction's work: dedupe, number and insert.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use onceward_core::{
    API_SOURCE, Content, Event, Outcome, Receipt, StreamHead, Webhook,
    append::{Conflict, FirstCopy, Found, StreamAppend, judge, says_the_same},
    sequence::{Numbering, Placement, Turn},
    trace::Arrival,
};
use rusqlite::Result;

use super::{events::Log, trace};
use crate::{Appended, Placed};

const MAX_REMEMBERED_HEADS: usize = 16_384;

/// What the writer remembers to spare itself lookups. It can be dropped at any time.
#[derive(Default)]
pub(super) struct Memory {
    heads: HashMap<Arc<str>, StreamHead>,
    sources: HashSet<Arc<str>>,
}

pub(super) enum Appending {
    Decided(Result<Appended, Conflict>),
    Overlaps(Overlap),
}

/// An append of which some ids are stored already. It is a repeat or a conflict, and stores nothing either way.
pub(super) struct Overlap {
    appends: Vec<StreamAppend>,
    found: Vec<Found>,
}

impl Overlap {
    /// Comparing bodies can take long, so a reader does it, one stored body at a time. Events never change.
    pub fn decide(mut self, log: Log) -> Result<Result<Appended, Conflict>> {
        let mut events = Vec::new();
        'comparing: for (append, found) in self.appends.iter().zip(&mut self.found) {
            for (content, copy) in append.events.iter().zip(&mut found.copies) {
                let Some(FirstCopy { seq, position, differs }) = copy else { continue };
                *differs = !says_the_same(content, &log.at(*position)?.content);
                if *differs {
                    break 'comparing;
                }
                events.push(Placed {
                    stream: append.stream.clone(),
                    id: content.id.clone(),
                    seq: *seq,
                    position: *position,
                });
            }
        }
        Ok(judge(&self.appends, &self.found).map(|()| Appended { outcome: Outcome::Duplicate, events }))
    }
}

pub(super) struct Batch<'a> {
    /// Its head moves with each insert, so later requests in the batch see earlier ones.
    pub log: Log<'a>,
    pub memory: &'a mut Memory,
    pub time: Timestamp,
    pub events: Vec<Arc<Event>>,
}

impl Batch<'_> {
    /// Also says whether more held events are due than one commit takes.
    pub fn ingest(&mut self, webhook: Webhook) -> Result<(Receipt, bool)> {
        let is_numbered = webhook.numbering != Numbering::ByArrival;
        let receipt = self.place(webhook)?;
        // For a copy too: a crash may have come between the commits that the first one began.
        let more = is_numbered && self.admit_held(&receipt.stream)?.more;
        Ok((receipt, more))
    }

    fn place(&mut self, mut webhook: Webhook) -> Result<Receipt> {
        let Webhook { source, stream, content, arrival, .. } = &webhook;
        if let Some(first) = self.log.first_copy(source, stream, &content.id)? {
            trace::record_duplicate(self.log.connection, first.position, self.time, arrival)?;
            let (stream, seq, position) = (first.stream, first.seq, first.position);
            return Ok(Receipt { outcome: Outcome::Duplicate, stream, seq, position });
        }
        if let Some(stream) = self.count_withheld_copy(source, &content.id)? {
            return Ok(Receipt::withheld(stream, Outcome::Duplicate));
        }
        let head = self.claim_stream(&mut webhook, false)?;
        let placement = match webhook.numbering {
            Numbering::ByArrival => Turn::of(head.as_ref(), 0).place(Numbering::ByArrival, false),
            numbering => self.place_numbered(&webhook.stream, numbering)?,
        };
        match placement {
            Placement::Next => {
                let Webhook { source, stream, content, arrival, .. } = webhook;
                let event =
                    self.insert(source, stream, head.map_or(0, |head| head.seq) + 1, content, &arrival)?;
                Ok(Receipt::of(&event, Outcome::New))
            }
            Placement::Held => self.withhold(webhook, None),
            Placement::SetAside(cause) => self.withhold(webhook, Some(cause)),
        }
    }

    /// The API may have used the name before this source existed, and a genuine event is never refused.
    pub fn claim_stream(&self, webhook: &mut Webhook, must_be_open: bool) -> Result<Option<StreamHead>> {
        loop {
            match self.head(&webhook.stream)? {
                Some(head) if head.source != webhook.source || (head.closed && must_be_open) => {
                    webhook.arrival.add_note(&format!(
                        "the stream {} belongs to another source, so a ~ was added",
                        webhook.stream
                    ));
                    webhook.stream = format!("{}~", webhook.stream).into();
                }
                head => return Ok(head),
            }
        }
    }

    pub fn insert_webhook(
        &mut self,
        Webhook { source, stream, content, arrival, .. }: Webhook,
    ) -> Result<()> {
        let seq = self.head(&stream)?.map_or(0, |head| head.seq) + 1;
        self.insert(source, stream, seq, content, &arrival).map(drop)
    }

    pub fn append(&mut self, appends: Vec<StreamAppend>) -> Result<Appending> {
        let found = appends.iter().map(|append| self.look_up(append)).collect::<Result<Vec<_>>>()?;
        if found.iter().flat_map(|found| &found.copies).any(Option::is_some) {
            return Ok(Appending::Overlaps(Overlap { appends, found }));
        }
        if let Err(conflict) = judge(&appends, &found) {
            return Ok(Appending::Decided(Err(conflict)));
        }
        let (source, mut events) = (Arc::<str>::from(API_SOURCE), Vec::new());
        for (StreamAppend { stream, events: contents, .. }, found) in appends.into_iter().zip(found) {
            for (seq, content) in (found.head.map_or(0, |head| head.seq) + 1..).zip(contents) {
                let event = self.insert(source.clone(), stream.clone(), seq, content, &Arrival::default())?;
                events.push(Placed {
                    stream: stream.clone(),
                    id: event.content.id.clone(),
                    seq,
                    position: event.position,
                });
            }
        }
        Ok(Appending::Decided(Ok(Appended { outcome: Outcome::New, events })))
    }

    pub fn trace_repeat(&self, repeat: &Appended) -> Result<()> {
        let record = |event: &Placed| {
            trace::record_duplicate(self.log.connection, event.position, self.time, &Arrival::default())
        };
        repeat.events.iter().try_for_each(record)
    }

    fn look_up(&self, append: &StreamAppend) -> Result<Found> {
        let copy = |content: &Content| {
            let first = self.log.first_copy(API_SOURCE, &append.stream, &content.id)?;
            Ok(first.map(|first| FirstCopy { seq: first.seq, position: first.position, differs: false }))
        };
        Ok(Found {
            head: self.head(&append.stream)?,
            copies: append.events.iter().map(copy).collect::<Result<_>>()?,
        })
    }

    pub fn head(&self, stream: &str) -> Result<Option<StreamHead>> {
        match self.memory.heads.get(stream) {
            Some(head) => Ok(Some(head.clone())),
            None => self.log.stream_head(stream),
        }
    }

    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: u64,
        content: Content,
        arrival: &Arrival,
    ) -> Result<Arc<Event>> {
        self.log.head += 1;
        if self.memory.sources.insert(source.clone()) {
            self.log.note_source(&source, self.log.head)?;
        }
        if self.memory.heads.len() >= MAX_REMEMBERED_HEADS {
            self.memory.heads.clear();
        }
        let head = StreamHead { source: source.clone(), seq, closed: content.terminal, last_time: self.time };
        self.memory.heads.insert(stream.clone(), head);
        let event =
            Arc::new(Event { position: self.log.head, source, stream, seq, time: self.time, content });
        self.log.insert(&event, arrival)?;
        self.events.push(event.clone());
        Ok(event)
    }
}
