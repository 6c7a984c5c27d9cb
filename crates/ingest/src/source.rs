//! One provider's endpoint.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header};
use jiff::Timestamp;
use onceward_core::{
    Content, KeptHeaders, Pattern, Webhook,
    sequence::Numbering,
    trace::{Arrival, Authenticity},
};
use onceward_signature::{Keys, Refusal, Scheme};

use crate::selector::{Choice, Selectors};

/// A forger must not be able to make us parse much.
const MAX_REFUSED_PARSE_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Source {
    pub name: Arc<str>,
    pub keys: Keys,
    pub(crate) tolerance: Duration,
    pub(crate) selectors: Selectors,
    pub(crate) id: Choice,
    pub(crate) kind: Choice,
    pub(crate) kind_refinement: Choice,
    pub(crate) stream: Choice,
    pub(crate) sequence: Choice,
    pub(crate) terminal: Vec<Pattern>,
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

    /// Verifies a request and describes its event. A genuine one is never refused for its shape.
    pub fn receive(&self, headers: &HeaderMap, body: Bytes, now: Timestamp) -> Result<Webhook, Refused> {
        let secret = self.keys.verify(headers, &body, now.as_second(), self.tolerance);
        let secret = secret.map_err(|refusal| self.refuse(refusal, headers, &body))?;
        let mut arrival = Arrival { secret: Some(secret as u32 + 1), note: None };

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
        let content =
            Content { headers: self.descriptive(headers), terminal, ..Content::new(id, kind, body) };
        Ok(Webhook { source: self.name.clone(), stream: stream.into(), content, numbering, arrival })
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
    fn descriptive(&self, headers: &HeaderMap) -> KeptHeaders {
        let prefixes = self.scheme().conventions.descriptive_headers;
        let mut kept = KeptHeaders::default();
        for (name, value) in headers {
            let describes = [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::USER_AGENT]
                .contains(name)
                || prefixes.iter().any(|prefix| name.as_str().starts_with(prefix));
            if describes {
                kept.push(name.as_str(), value.as_bytes());
            }
        }
        kept
    }
}
