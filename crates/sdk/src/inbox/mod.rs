//! Makes a delivery take effect once, by recording its id in the same transaction as the effect.
//!
//! Turn on the feature `sqlite` or `postgres` for your database.
//!
//! ```
//! # fn handle(headers: &http::HeaderMap, body: &[u8], database: &mut rusqlite::Connection) -> Result<(), Box<dyn std::error::Error>> {
//! use onceward_sdk::inbox::{Inbox, Scheme};
//!
//! let inbox = Inbox::new("billing", Scheme::STANDARD, ["whsec_c2VjcmV0"])?;
//! inbox.create_in_sqlite(database)?;
//! // For each request: 401 if this fails,
//! let delivery = inbox.verify(headers, body)?;
//! // and 500 if this does. A copy is no failure.
//! delivery.once_in_sqlite(database, |transaction| transaction.execute("UPDATE orders SET paid = paid + 1", []))?;
//! # Ok(()) }
//! ```

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;
use onceward_core::API_SOURCE;
use onceward_signature::Keys;
pub use onceward_signature::{BadKey, Refusal, Scheme};

#[derive(Debug)]
pub struct Inbox {
    name: String,
    keys: Keys,
    tolerance: Duration,
}

/// A request that is genuine, and may be a copy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery<'a> {
    pub inbox: &'a str,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Applied<T> {
    /// The effect has committed, with this result.
    Now(T),
    /// A copy has had it. Answer 2xx all the same.
    Before,
}

impl Inbox {
    /// Inboxes with different names share a table, and each takes an event once. Give several secrets while rotating.
    pub fn new(
        name: impl Into<String>,
        scheme: &'static Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, BadKey> {
        Ok(Self { name: name.into(), keys: Keys::new(scheme, secrets)?, tolerance: scheme.tolerance })
    }

    /// How far a signed time may be from ours; the scheme's own unless set.
    pub fn with_tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// `body` must be the bytes as they arrived. The id is the scheme's own; GitHub's is not signed.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<Delivery<'_>, Refusal> {
        self.keys.verify(headers, body, Timestamp::now().as_second(), self.tolerance)?;
        let id = self.keys.scheme().conventions.id.iter().find_map(|place| {
            let id = match place.strip_prefix("header:") {
                Some(name) => headers.get(name)?.to_str().ok()?.to_owned(),
                None => id_in_body(body, place)?,
            };
            Some(id).filter(|id| !id.is_empty())
        });
        let no_id = || {
            Refusal::Invalid("the event has no id, so a copy could not be told from it; deliver with scheme = \"standard\"".into())
        };
        Ok(self.trusting(id.ok_or_else(no_id)?))
    }

    /// For an event that came some other way. An appended event's id is unique only within its stream, so for one
    /// from a subscription give its stream and seq together.
    pub fn trusting(&self, id: impl Into<String>) -> Delivery<'_> {
        Delivery { inbox: &self.name, id: id.into() }
    }
}

/// An appended event's id is unique only within its stream.
fn id_in_body(body: &[u8], pointer: &str) -> Option<String> {
    let event: serde_json::Value = serde_json::from_slice(body).ok()?;
    let id = event.pointer(pointer)?.as_str()?;
    Some(match event["stream"].as_str().filter(|_| event["source"] == API_SOURCE) {
        Some(stream) => serde_json::json!([stream, id]).to_string(),
        None => id.to_owned(),
    })
}
