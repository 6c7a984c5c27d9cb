//! One provider's endpoint.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header};
use jiff::Timestamp;
use onceward_core::{
    Content, KeptHeaders, Pattern, Webhook,
    append::Bounded,
    sequence::Numbering,
    trace::{Arrival, Authenticity},
};
use onceward_signature::{Handshake, Keys, Refusal, Scheme, answer_subscription};
use serde_json::value::RawValue;

use crate::selector::{Choice, Selectors};

/// A forger must not be able to make us parse much.
const MAX_REFUSED_PARSE_BYTES: usize = 64 << 10;

pub struct Source {
    pub name: Arc<str>,
    pub keys: Keys,
    pub(crate) verify_token: Option<String>,
    pub(crate) tolerance: Duration,
    pub(crate) selectors: Selectors,
    pub(crate) id: Choice,
    pub(crate) kind: Choice,
    pub(crate) kind_refinement: Choice,
    pub(crate) stream: Choice,
    pub(crate) sequence: Choice,
    pub(crate) terminal: Vec<Pattern>,
}

pub struct Request<'a> {
    pub is_get: bool,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub body: Bytes,
    /// The body without its `Content-Encoding`. Senders sign either.
    pub decoded: Option<Bytes>,
}

pub enum Received {
    /// One, or those of a batch.
    Events(Vec<Webhook>),
    /// The content type and the text to answer with.
    Handshake(&'static str, String),
}

/// A request that is not genuine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refused {
    pub signature: Authenticity,
    /// For the trace, and not for the sender.
    pub cause: String,
    pub claimed_id: Option<String>,
}

impl Source {
    pub fn scheme(&self) -> &'static Scheme {
        self.keys.scheme()
    }

    /// Whether types are two words joined by a dot, of which the provider's own docs use the first alone.
    pub fn refines_types(&self) -> bool {
        !self.kind_refinement.is_empty()
    }

    pub fn takes_get(&self) -> bool {
        self.scheme().handshake == Some(Handshake::Meta) || self.scheme().name == "twilio"
    }

    /// Verifies a request and describes its events. A genuine one is never refused for its shape.
    pub fn receive(
        &self,
        Request { is_get, query, headers, body, decoded }: Request,
        now: Timestamp,
    ) -> Result<Received, Refused> {
        if is_get && self.scheme().handshake == Some(Handshake::Meta) {
            let answer = self.verify_token.as_ref().and_then(|token| answer_subscription(query, token));
            let refusal = Refusal::Invalid(
                "this handshake does not have the source's `verify_token`; set the same here and at Meta"
                    .into(),
            );
            return answer
                .map(|text| Received::Handshake("text/plain; charset=utf-8", text))
                .ok_or_else(|| self.refuse(refusal, headers, b""));
        }
        let verify =
            |body: &Bytes| self.keys.verify_with_query(query, headers, body, now.as_second(), self.tolerance);
        let secret = match (verify(&body), &decoded) {
            (Err(Refusal::Invalid(_)), Some(decoded)) => verify(decoded),
            (verdict, _) => verdict,
        };
        let (mut kept, body) = (self.descriptive(headers, decoded.is_some()), decoded.unwrap_or(body));
        let secret = secret.map_err(|refusal| self.refuse(refusal, headers, &body))?;
        if let Some(json) = self.keys.answer_handshake(secret, &body) {
            return Ok(Received::Handshake("application/json", json));
        }
        let secret = self.scheme().needs_secret().then_some(secret as u32 + 1);
        Ok(Received::Events(match self.batch(&body) {
            Some(elements) => elements
                .into_iter()
                .map(|element| self.describe(headers, kept.clone(), element, secret))
                .collect(),
            None if is_get => {
                kept.push("content-type", b"application/x-www-form-urlencoded");
                vec![self.describe(headers, kept, Bytes::copy_from_slice(query.as_bytes()), secret)]
            }
            None => vec![self.describe(headers, kept, body, secret)],
        }))
    }

    /// An array that is empty, or longer than any that the provider sends, stays one event.
    fn batch(&self, body: &[u8]) -> Option<Vec<Bytes>> {
        let elements = self
            .scheme()
            .conventions
            .comes_in_batches
            .then(|| serde_json::from_slice::<Bounded<&RawValue>>(body).ok())??
            .0;
        (!elements.is_empty()).then(|| {
            elements.iter().map(|element| Bytes::copy_from_slice(element.get().as_bytes())).collect()
        })
    }

    fn describe(&self, headers: &HeaderMap, kept: KeptHeaders, body: Bytes, secret: Option<u32>) -> Webhook {
        let mut arrival = Arrival { secret, note: None };
        let reading = self.selectors.read(headers, &body);
        let id = reading.value(&self.id).unwrap_or_else(|| {
            let why = if reading.met_bad_json() { ", as the body is not JSON" } else { "" };
            let place = &self.id.written;
            arrival.add_note(&format!(
                "no id at {place}{why}: it got a fresh one, so a copy will not be recognised"
            ));
            format!("fresh-{}", uuid::Uuid::new_v4().simple())
        });
        let kind = match (reading.value(&self.kind), reading.value(&self.kind_refinement)) {
            (Some(kind), Some(refinement)) => format!("{kind}.{refinement}"),
            (kind, _) => kind.unwrap_or_default(),
        };
        let (stream, numbering) = match reading.value(&self.stream) {
            Some(value) if self.sequence.is_empty() => {
                ([&self.name, ":", &value].concat(), Numbering::ByArrival)
            }
            Some(value) => (
                [&self.name, ":", &value].concat(),
                Numbering::parse(reading.value(&self.sequence).as_deref()),
            ),
            // Alone in its stream, it has nothing to wait for.
            None => ([&self.name, ":event:", &id].concat(), Numbering::ByArrival),
        };
        let terminal = self.terminal.iter().any(|pattern| pattern.matches(&kind));
        let content = Content { headers: kept, terminal, ..Content::new(id, kind, body) };
        Webhook { source: self.name.clone(), stream: stream.into(), content, numbering, arrival }
    }

    fn refuse(&self, refusal: Refusal, headers: &HeaderMap, body: &[u8]) -> Refused {
        let signature = match refusal {
            Refusal::Missing(_) => Authenticity::Missing,
            Refusal::Invalid(_) => Authenticity::Invalid,
            Refusal::Stale(_) => Authenticity::Stale,
        };
        let body = if body.len() <= MAX_REFUSED_PARSE_BYTES { body } else { &[] };
        Refused {
            signature,
            cause: refusal.to_string(),
            claimed_id: self.selectors.read(headers, body).value(&self.id),
        }
    }

    /// Only what is known to describe the event is kept, so no credential or old signature can travel on.
    fn descriptive(&self, headers: &HeaderMap, is_decoded: bool) -> KeptHeaders {
        let prefixes = self.scheme().conventions.descriptive_headers;
        let mut kept = KeptHeaders::default();
        for (name, value) in headers {
            let describes = [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::USER_AGENT]
                .contains(name)
                || prefixes.iter().any(|prefix| name.as_str().starts_with(prefix));
            if describes
                && !self.scheme().is_part_of_signature(name.as_str())
                && !(is_decoded && name == header::CONTENT_ENCODING)
            {
                kept.push(name.as_str(), value.as_bytes());
            }
        }
        kept
    }
}
