//! What a delivery says, over HTTP and through a broker alike.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use jiff::Timestamp;
use onceward_core::{Event, Seq, digest, wire::write_event};
use onceward_signature::Keys;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// With all that is not ASCII. A space would be lost at either end of a value.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Spares each message the parsing of a name.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

/// What a receiver is told beside the event.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub previous_seq: Seq,
    pub attempt: u32,
    pub replay: Option<Arc<str>>,
    /// Gives the event an id that no earlier delivery had.
    pub new_id: bool,
}

impl Envelope {
    pub const FIRST: Self = Self { previous_seq: 0, attempt: 1, replay: None, new_id: false };
}

/// What a destination adds to each message.
pub struct Stamp {
    pub headers: HeaderMap,
    pub keys: Option<Keys>,
}

pub(crate) struct Message {
    /// The same on every attempt.
    pub id: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// In place of the URL's own, where the signature needs that.
    pub query: Option<String>,
}

impl Stamp {
    pub(crate) fn message(&self, event: &Event, envelope: &Envelope, now: Timestamp) -> Message {
        let mut headers = HeaderMap::with_capacity(24);
        let is_erased = event.content.absence().is_some();
        let body = if event.is_appended() || is_erased {
            headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
            headers.extend(is_erased.then(|| (name!("onceward-erased"), HeaderValue::from_static("true"))));
            let mut object = Vec::new();
            write_event(event, &mut object);
            Bytes::from(object)
        } else {
            for (name, value) in event.content.headers.iter() {
                if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
                {
                    headers.append(name, value);
                }
            }
            event.content.body.clone()
        };
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }

        let mut id = event.delivery_id();
        if let Some(replay) = &envelope.replay {
            headers.insert(name!("onceward-replay"), text(replay));
            if envelope.new_id {
                id = format!("msg_{}", digest([id.as_bytes(), replay.as_bytes()]));
                self.keys.as_ref().and_then(|keys| headers.remove(keys.scheme().id_header()?));
            }
        }
        headers.insert(name!("webhook-id"), text(&id));
        headers.insert(name!("onceward-event-id"), text(&event.content.id));
        headers.insert(name!("onceward-source"), text(&event.source));
        headers.insert(name!("onceward-type"), text(&event.content.kind));
        headers.insert(name!("onceward-stream"), text(&event.stream));
        headers.insert(name!("onceward-seq"), event.seq.into());
        headers.insert(name!("onceward-prev-seq"), envelope.previous_seq.into());
        headers.insert(name!("onceward-attempt"), envelope.attempt.into());
        let Some(keys) = &self.keys else { return Message { id, headers, body, query: None } };
        let (kind, timestamp) = (&escape(&event.content.kind), now.as_second());
        let body = keys.scheme().reshape(&body, timestamp).map_or(body, Bytes::from);
        let query =
            keys.sign(&onceward_signature::Message { id: &id, kind, timestamp, body: &body }, &mut headers);
        Message { id, headers, body, query }
    }
}

fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, ESCAPED).into()
}

fn text(text: &str) -> HeaderValue {
    HeaderValue::from_str(&escape(text)).expect("percent-encoded text fits in a header")
}
