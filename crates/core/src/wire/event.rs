//! The event object.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Time;
use crate::{Event, Position, Seq};

/// Writes `,"name":value` for each. A derived `Serialize` would look for escapes in each name, each time.
macro_rules! write_members {
    ($out:expr, $($name:literal: $value:expr),*) => {$(
        $out.extend_from_slice(concat!(",\"", $name, "\":").as_bytes());
        serde_json::to_writer(&mut *$out, &$value).expect("a member serialises into memory");
    )*};
}

/// Appends the event object to `out`. A JSON body goes in as it was written, so large numbers keep their digits.
pub fn write_event(event: &Event, out: &mut Vec<u8>) {
    let content = &event.content;
    let start = out.len();
    out.reserve(event.weight() + 64);
    write_members!(out,
        "position": event.position, "stream": event.stream, "seq": event.seq, "source": event.source,
        "id": content.id, "type": content.kind, "time": event.time, "schema_version": content.schema_version,
        "terminal": content.terminal, "snapshot": content.snapshot
    );
    out[start] = b'{';
    let has_attributes = !content.headers.0.is_empty();
    if content.absence().is_some() {
        return out.extend_from_slice(br#","data":null,"erased":true}"#);
    } else if event.is_appended() && has_attributes {
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let attributes = BTreeMap::from_iter(
            content.headers.iter().map(|(name, value)| (text(name).trim_start_matches("ce-"), text(value))),
        );
        write_members!(out, "cloudevent": attributes);
    }
    // An appended event's data is known to be JSON, and is spared a second parse.
    if (event.is_appended() && !has_attributes) || serde_json::from_slice::<&RawValue>(content.json()).is_ok()
    {
        out.extend_from_slice(br#","data":"#);
        out.extend_from_slice(content.json());
    } else {
        out.extend_from_slice(br#","data_base64":""#);
        out.extend_from_slice(STANDARD.encode(&content.body).as_bytes());
        out.push(b'"');
    }
    out.push(b'}');
}

/// As [`write_event`], on one line. A line break in JSON is only ever spacing.
pub fn write_event_line(event: &Event, out: &mut Vec<u8>) {
    let start = out.len();
    write_event(event, out);
    if memchr::memchr2(b'\n', b'\r', &event.content.body).is_some() {
        out[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
}

/// The event object, as a client reads it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ReadEvent {
    pub position: Position,
    pub stream: String,
    pub seq: Seq,
    pub source: String,
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub schema_version: u32,
    pub terminal: bool,
    pub snapshot: bool,
    pub data: Option<Box<RawValue>>,
    pub data_base64: Option<String>,
    /// Its data is gone, and is null.
    #[serde(default)]
    pub erased: bool,
    /// For a CloudEvent, its other attributes.
    pub cloudevent: Option<BTreeMap<String, String>>,
}

impl ReadEvent {
    /// Its `data`, as your own type.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.as_ref().map_or("null", |data| data.get()))
    }
}

/// The answer to a read.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "Page")]
pub struct ReadPage<E = ReadEvent> {
    pub events: Vec<E>,
    pub next: u64,
    pub more: bool,
    /// Only for a stream: its terminal event has been read.
    #[serde(default)]
    pub closed: bool,
    pub epoch: String,
}
