//! Appends from an application: what a request may say, and whether the log takes it.

mod canonical;
mod cloudevents;
mod request;

use std::sync::Arc;

use foldhash::HashSet;

pub use cloudevents::parse_cloudevents;
pub use request::{
    Bounded, InvalidAppend, MAX_BATCH_EVENTS, multi_schema, parse_multi, parse_single, single_schema,
    without_byte_order_mark,
};

use crate::{API_SOURCE, Content, Position, Seq, StreamHead};

/// One stream's part of an append.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamAppend {
    pub stream: Arc<str>,
    pub expected_seq: Option<Seq>,
    pub events: Vec<Content>,
}

/// What a store found, inside the transaction, about one stream's part.
#[derive(Debug, Clone, Default)]
pub struct Found {
    pub head: Option<StreamHead>,
    /// For each event, the stored one with its id.
    pub copies: Vec<Option<FirstCopy>>,
}

#[derive(Debug, Clone, Copy)]
pub struct FirstCopy {
    pub seq: Seq,
    pub position: Position,
    /// By [`says_the_same`]. A store may stop comparing at the first that differs.
    pub differs: bool,
}

/// Why nothing of an append was stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub stream: Arc<str>,
    pub last_seq: Seq,
    pub reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    WrongSeq {
        expected: Seq,
    },
    Closed,
    /// The batch itself goes on after a terminal event.
    AfterTerminal {
        id: String,
    },
    OtherContent {
        id: String,
    },
    PartialOverlap {
        id: String,
    },
    TwiceInBatch {
        id: String,
    },
    Owned {
        source: Arc<str>,
    },
}

/// Decides an append, all or nothing. Every store calls this, so all of them answer alike. After `Ok`, either every
/// event is new and may be stored, or every one is stored already and the first answer stands.
///
/// A repeat is recognised first: its `expected_seq` is stale and its stream may be closed, because it succeeded.
pub fn judge(appends: &[StreamAppend], found: &[Found]) -> Result<(), Conflict> {
    let conflict = |append: &StreamAppend, found: &Found, reason| Conflict {
        stream: append.stream.clone(),
        last_seq: found.head.as_ref().map_or(0, |head| head.seq),
        reason,
    };
    let all_stored = found.iter().flat_map(|found| &found.copies).all(Option::is_some);
    for (append, found) in appends.iter().zip(found) {
        check_ids(append, found, all_stored).map_err(|reason| conflict(append, found, reason))?;
    }
    if all_stored {
        return Ok(());
    }
    for (append, found) in appends.iter().zip(found) {
        check_head(append, found.head.as_ref()).map_err(|reason| conflict(append, found, reason))?;
    }
    Ok(())
}

fn check_ids(append: &StreamAppend, found: &Found, all_stored: bool) -> Result<(), Reason> {
    let mut seen = HashSet::default();
    for (event, copy) in append.events.iter().zip(&found.copies) {
        let id = || event.id.clone();
        if append.events.len() > 1 && !seen.insert(&event.id) {
            return Err(Reason::TwiceInBatch { id: id() });
        }
        match copy {
            Some(copy) if copy.differs => {
                return Err(Reason::OtherContent { id: id() });
            }
            Some(_) if !all_stored => return Err(Reason::PartialOverlap { id: id() }),
            _ => {}
        }
    }
    Ok(())
}

fn check_head(append: &StreamAppend, head: Option<&StreamHead>) -> Result<(), Reason> {
    match head {
        Some(head) if &*head.source != API_SOURCE => {
            return Err(Reason::Owned { source: head.source.clone() });
        }
        Some(head) if head.closed => return Err(Reason::Closed),
        _ => {}
    }
    if let Some(expected) =
        append.expected_seq.filter(|&expected| expected != head.map_or(0, |head| head.seq))
    {
        return Err(Reason::WrongSeq { expected });
    }
    match append.events.array_windows().find(|[event, _]| event.terminal) {
        Some([_, next]) => Err(Reason::AfterTerminal { id: next.id.clone() }),
        None => Ok(()),
    }
}

/// A client that retries may serialise again, so spacing and the order of keys do not count. `other` is the stored one.
pub fn says_the_same(one: &Content, other: &Content) -> bool {
    let marks = |content: &Content| (content.schema_version, content.terminal, content.snapshot);
    // A CloudEvent's id is unique only within its own source.
    let origin = |content: &Content| {
        content.headers.iter().find(|(name, _)| *name == b"ce-source").map(|(_, value)| value.to_vec())
    };
    let is_alike = one.kind == other.kind && marks(one) == marks(other);
    if other.absence().is_some() {
        return is_alike;
    }
    is_alike
        && origin(one) == origin(other)
        && (one.body == other.body || canonical::form(&one.body) == canonical::form(&other.body))
}
