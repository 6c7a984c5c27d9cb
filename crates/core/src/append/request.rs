//! Reads the body of an append request.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use foldhash::HashSet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{StreamAppend, canonical};
use crate::{Content, MAX_NAME_BYTES, Seq, digest};

/// The most events in one request, over all its streams.
pub const MAX_BATCH_EVENTS: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InvalidAppend {
    /// The body is not JSON.
    Json(String),
    /// It is JSON, and says something that cannot be stored.
    Event(String),
}

impl From<serde_json::Error> for InvalidAppend {
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() { Self::Event(error.to_string()) } else { Self::Json(error.to_string()) }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"an event such as {"id":"e1","type":"Created","data":{}}"#)]
#[schemars(rename = "NewEvent")]
struct Draft<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    schema_version: Option<u32>,
    terminal: Option<bool>,
    snapshot: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object with "stream" and "events""#)]
#[schemars(rename = "StreamAppend")]
struct Part<'a> {
    stream: Arc<str>,
    expected_seq: Option<Seq>,
    #[serde(borrow)]
    #[schemars(with = "Vec<Draft>")]
    events: Bounded<Draft<'a>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object with "streams""#)]
#[schemars(rename = "StreamAppends")]
struct Multi<'a> {
    #[serde(borrow)]
    #[schemars(with = "Vec<Part>")]
    streams: Bounded<Part<'a>>,
}

/// What [`parse_single`] takes.
pub fn single_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"oneOf": [generator.subschema_for::<Draft>(), generator.subschema_for::<Vec<Draft>>()]})
}

/// What [`parse_multi`] takes.
pub fn multi_schema(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<Multi>()
}

/// Reads one event, or an array of them, for one stream.
pub fn parse_single(
    stream: Arc<str>,
    expected_seq: Option<Seq>,
    body: &[u8],
) -> Result<Vec<StreamAppend>, InvalidAppend> {
    let body = without_byte_order_mark(body);
    let events = match body.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(body)?,
        _ => Bounded(vec![serde_json::from_slice(body)?]),
    };
    finish(vec![Part { stream, expected_seq, events }])
}

/// Reads `{"streams":[…]}`.
pub fn parse_multi(body: &[u8]) -> Result<Vec<StreamAppend>, InvalidAppend> {
    let parts = serde_json::from_slice::<Multi>(without_byte_order_mark(body))?.streams.0;
    let mut seen = HashSet::default();
    if let Some(part) = parts.iter().find(|part| !seen.insert(part.stream.clone())) {
        return invalid(format!("the stream {:?} is listed twice; put its events in one list", part.stream));
    }
    if parts.is_empty() {
        return invalid("`streams` is empty; list at least one stream".into());
    }
    if parts.iter().map(|part| part.events.0.len()).sum::<usize>() > MAX_BATCH_EVENTS {
        return invalid(too_many());
    }
    finish(parts)
}

pub fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.trim_prefix("\u{feff}".as_bytes())
}

fn finish(parts: Vec<Part>) -> Result<Vec<StreamAppend>, InvalidAppend> {
    let mut appends = parts.into_iter().map(Part::check).collect::<Result<Vec<_>, _>>()?;
    name_the_nameless(&mut appends);
    Ok(appends)
}

impl Part<'_> {
    fn check(self) -> Result<StreamAppend, InvalidAppend> {
        check_name("the stream's name", &self.stream).map_err(InvalidAppend::Event)?;
        if self.events.0.is_empty() {
            return invalid(format!("there are no events for {:?}; send at least one", self.stream));
        }
        let mut events = Vec::with_capacity(self.events.0.len());
        for (number, draft) in (1..).zip(self.events.0) {
            match draft.check(self.expected_seq.is_some()) {
                Ok(content) => events.push(content),
                Err(cause) => return invalid(format!("event {number} of {:?}: {cause}", self.stream)),
            }
        }
        Ok(StreamAppend { stream: self.stream, expected_seq: self.expected_seq, events })
    }
}

impl Draft<'_> {
    /// An event without an id leaves here with an empty one.
    fn check(self, has_expected_seq: bool) -> Result<Content, String> {
        check_name("`type`", &self.kind)?;
        let id = match self.id.map(RawValue::get) {
            None if has_expected_seq => String::new(),
            None => return Err("give it an `id`, or give `expected_seq`, so that a retry is safe".into()),
            Some(raw) => {
                let is_number = raw.starts_with(|first: char| first == '-' || first.is_ascii_digit());
                let id = if is_number { Ok(raw.to_owned()) } else { serde_json::from_str(raw) };
                let id = id.map_err(|_| "`id` must be a string or a number")?;
                check_name("`id`", &id)?;
                id
            }
        };
        let data = Bytes::copy_from_slice(self.data.map_or("null", RawValue::get).as_bytes());
        Ok(Content {
            schema_version: self.schema_version.unwrap_or(1),
            terminal: self.terminal.unwrap_or(false),
            snapshot: self.snapshot.unwrap_or(false),
            ..Content::new(id, self.kind, data)
        })
    }
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), String> {
    match name.len() {
        0 => Err(format!("{what} is empty or absent")),
        length if length > MAX_NAME_BYTES => {
            Err(format!("{what} has {length} bytes; the limit is {MAX_NAME_BYTES}"))
        }
        _ if name.contains(char::is_control) => Err(format!("{what} has a control character; remove it")),
        _ => Ok(()),
    }
}

/// Gives each event without an id one that is derived from the whole request.
///
/// A retry then has the same ids and is a duplicate, while any other request with that `expected_seq` shares none
/// of them and meets `wrong_seq`.
fn name_the_nameless(appends: &mut [StreamAppend]) {
    if appends.iter().flat_map(|append| &append.events).all(|event| !event.id.is_empty()) {
        return;
    }
    let mut parts = Vec::new();
    for StreamAppend { stream, expected_seq, events } in appends.iter() {
        let count = events.len();
        parts.push(format!("{} {count} {stream}", expected_seq.map_or(-1, i128::from)).into_bytes());
        for Content { id, kind, schema_version, terminal, snapshot, body, .. } in events {
            parts.push(format!("{schema_version} {terminal} {snapshot} {kind}\n{id}").into_bytes());
            parts.push(canonical::form(body));
        }
    }
    let request = digest(parts.iter().map(Vec::as_slice));
    for (number, event) in (1..).zip(appends.iter_mut().flat_map(|append| &mut append.events)) {
        if event.id.is_empty() {
            event.id = format!("{request}-{number}");
        }
    }
}

fn invalid<T>(cause: String) -> Result<T, InvalidAppend> {
    Err(InvalidAppend::Event(cause))
}

fn too_many() -> String {
    format!("a request takes at most {MAX_BATCH_EVENTS} events; split it")
}

/// An array that is refused as soon as it passes the batch limit, before it has cost memory.
pub struct Bounded<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Bounded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
            type Value = Bounded<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an array")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut array: A) -> Result<Bounded<T>, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = array.next_element()? {
                    if items.len() == MAX_BATCH_EVENTS {
                        return Err(de::Error::custom(too_many()));
                    }
                    items.push(item);
                }
                Ok(Bounded(items))
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}
