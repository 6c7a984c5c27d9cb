//! The event, and what the log says about it.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{sequence::Numbering, trace::Arrival};

/// An event's place in the whole log, from 1.
pub type Position = u64;

/// An event's place in its stream, from 1 and without gaps.
pub type Seq = u64;

/// The source of every appended event.
pub const API_SOURCE: &str = "api";

/// What a producer says about an event, before the log gives it a place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content {
    pub id: String,
    /// The event's `type`; empty when a webhook names none.
    pub kind: String,
    pub schema_version: u32,
    pub terminal: bool,
    pub snapshot: bool,
    pub headers: KeptHeaders,
    /// A webhook's bytes as they arrived, or an appended event's `data` as it was written.
    pub body: Bytes,
}

impl Content {
    pub fn new(id: impl Into<String>, kind: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            id: id.into(),
            kind: kind.into(),
            schema_version: 1,
            terminal: false,
            snapshot: false,
            headers: KeptHeaders::default(),
            body: body.into(),
        }
    }

    /// Why its body and headers are gone, if they are.
    pub fn absence(&self) -> Option<Absence> {
        [Absence::Erased, Absence::Pruned].into_iter().find(|absence| self.headers.0 == absence.mark())
    }

    /// Its body, where it is read as JSON.
    pub fn json(&self) -> &[u8] {
        crate::append::without_byte_order_mark(&self.body)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// By an operator. Readers get the event without its data.
    Erased,
    /// By retention. Readers are refused.
    Pruned,
}

impl Absence {
    /// What stands in place of the headers. No real header has an empty name.
    pub fn mark(self) -> &'static [u8] {
        match self {
            Self::Erased => b":erased",
            Self::Pruned => b":pruned",
        }
    }
}

/// A verified webhook, on its way into the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Webhook {
    pub source: Arc<str>,
    pub stream: Arc<str>,
    pub content: Content,
    pub numbering: Numbering,
    pub arrival: Arrival,
}

/// A committed event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub position: Position,
    pub source: Arc<str>,
    pub stream: Arc<str>,
    pub seq: Seq,
    pub time: Timestamp,
    pub content: Content,
}

impl Event {
    pub fn is_appended(&self) -> bool {
        &*self.source == API_SOURCE
    }

    /// A dot-free digest of the identity, which receivers deduplicate on. It must never change between releases.
    pub fn delivery_id(&self) -> String {
        let scope = if self.is_appended() { &*self.stream } else { "" };
        format!("msg_{}", crate::digest([&*self.source, scope, &self.content.id].map(str::as_bytes)))
    }

    /// Roughly the bytes that holding this event in memory costs.
    pub fn weight(&self) -> usize {
        let Content { id, kind, headers, body, .. } = &self.content;
        size_of::<Self>() + self.stream.len() + id.len() + kind.len() + headers.0.len() + body.len()
    }
}

/// The request headers that travel with a webhook, as `name:value` lines.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeptHeaders(pub Vec<u8>);

impl KeptHeaders {
    /// HTTP allows no line feed in a value and no colon in a name, so neither needs escaping.
    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.0.reserve(name.len() + value.len() + 2);
        self.0.extend_from_slice(name.as_bytes());
        self.0.push(b':');
        self.0.extend_from_slice(value);
        self.0.push(b'\n');
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.split(|&byte| byte == b'\n').filter_map(|line| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            Some((&line[..colon], &line[colon + 1..]))
        })
    }
}

/// The last event of a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamHead {
    /// The source that owns the stream.
    pub source: Arc<str>,
    pub seq: Seq,
    pub closed: bool,
    pub last_time: Timestamp,
}

impl StreamHead {
    pub fn at(last: &Event) -> Self {
        Self {
            source: last.source.clone(),
            seq: last.seq,
            closed: last.content.terminal,
            last_time: last.time,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    New,
    Duplicate,
    /// Stored, and waiting for the events before it.
    Held,
    /// Stored, but with no place in its stream.
    SetAside,
}

/// Where an event stands in the log. For a duplicate, that is where its first copy stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub outcome: Outcome,
    pub stream: Arc<str>,
    /// Both are 0, and left out of JSON, while the event is held or set aside.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub seq: Seq,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub position: Position,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Receipt {
    pub fn withheld(stream: Arc<str>, outcome: Outcome) -> Self {
        Self { outcome, stream, seq: 0, position: 0 }
    }

    pub fn of(event: &Event, outcome: Outcome) -> Self {
        Self { outcome, stream: event.stream.clone(), seq: event.seq, position: event.position }
    }
}

/// One read of the log or of a stream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Page {
    pub events: Vec<Arc<Event>>,
    /// The position or seq to read after next. It has moved past filtered events too.
    pub next: u64,
    /// A limit ended the read, so more may be there already.
    pub more: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(source: &str, stream: &str, id: &str) -> Event {
        let (source, stream) = (source.into(), stream.into());
        Event {
            position: 1,
            source,
            stream,
            seq: 1,
            time: Timestamp::UNIX_EPOCH,
            content: Content::new(id, "", ""),
        }
    }

    #[test]
    fn delivery_id_follows_the_identity_alone() {
        let id = |source, stream, id| event(source, stream, id).delivery_id();
        assert_eq!(id("billing", "billing:a", "e.1"), id("billing", "billing:b", "e.1"));
        assert_ne!(id("billing", "billing:a", "e.1"), id("shop", "billing:a", "e.1"));
        assert_ne!(id("api", "a", "e.1"), id("api", "b", "e.1"));
        assert_ne!(id("api", "ab", "c"), id("api", "a", "bc"));
    }

    /// Receivers keep these ids, so a release that changed them would repeat effects.
    #[test]
    fn delivery_id_is_pinned() {
        assert_eq!(
            event("billing", "billing:a", "evt_1").delivery_id(),
            "msg_68b0621d56e072deabeca4268f9befd2"
        );
    }

    #[test]
    fn kept_headers_keep_colons_and_other_bytes() {
        let mut headers = KeptHeaders::default();
        headers.push("user-agent", b"a: \xff");
        headers.push("x-empty", b"");
        let expected: [(&[u8], &[u8]); 2] = [(b"user-agent", b"a: \xff"), (b"x-empty", b"")];
        assert_eq!(headers.iter().collect::<Vec<_>>(), expected);
    }
}
