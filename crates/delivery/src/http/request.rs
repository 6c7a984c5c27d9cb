//! What a delivery looks like on the wire.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use http_body_util::Full;
use jiff::Timestamp;
use onceward_core::{Event, digest, wire::write_event};
use onceward_signature::Message;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Envelope, HttpTarget};

const USER_AGENT: &str = concat!("Onceward/", env!("CARGO_PKG_VERSION"));

/// With all that is not ASCII. A space would be lost at either end of a value.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Spares each request the parsing of a name.
macro_rules! name {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

impl HttpTarget {
    pub(super) fn request(&self, event: &Event, envelope: &Envelope, now: Timestamp) -> Request<Full<Bytes>> {
        let mut headers = HeaderMap::with_capacity(24);
        let body = if event.is_appended() {
            headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
            let mut object = Vec::new();
            write_event(event, &mut object);
            Bytes::from(object)
        } else {
            event.content.body.clone()
        };
        for (name, value) in event.content.headers.iter() {
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
                headers.append(name, value);
            }
        }
        headers.entry(header::USER_AGENT).or_insert(const { HeaderValue::from_static(USER_AGENT) });
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }

        let mut id = event.delivery_id();
        if let Some(replay) = &envelope.replay {
            headers.insert(name!("onceward-replay"), text(replay));
            if envelope.new_id {
                id = format!("msg_{}", digest([id.as_bytes(), replay.as_bytes()]));
                self.keys.scheme().id_header().and_then(|name| headers.remove(name));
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
        // An empty POST would otherwise go without one, which some servers answer with 411.
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let message =
            Message { id: &id, kind: &escape(&event.content.kind), timestamp: now.as_second(), body: &body };
        self.keys.sign(&message, &mut headers);

        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, self.uri.clone(), headers);
        request
    }
}

fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, ESCAPED).into()
}

fn text(text: &str) -> HeaderValue {
    HeaderValue::from_str(&escape(text)).expect("percent-encoded text fits in a header")
}
