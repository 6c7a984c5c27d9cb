//! Delivery over HTTP and HTTPS.

mod request;
mod response;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri, header};
use http_body_util::Full;
use jiff::Timestamp;
use onceward_config::Secrets;
use onceward_core::{Event, Seq, scheduler::Report};
use onceward_net::client::{self, Client};
use onceward_signature::Keys;
use percent_encoding::percent_decode_str;
use url::Url;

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

/// A URL, with all that it takes to post a signed event there.
pub struct HttpTarget {
    /// Scheme, host and port: the part of the URL that is safe to show.
    pub origin: String,
    uri: Uri,
    headers: HeaderMap,
    keys: Keys,
    timeout: Duration,
    client: Client<Full<Bytes>>,
    hidden: Secrets,
}

impl HttpTarget {
    pub fn new(
        mut url: Url,
        mut headers: HeaderMap,
        keys: Keys,
        secrets: &[String],
        timeout: Duration,
    ) -> Result<Self, String> {
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let basic = format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()));
            headers
                .entry(header::AUTHORIZATION)
                .or_insert(HeaderValue::try_from(basic).expect("base64 fits in a header"));
        }
        let mut hidden = Secrets::default();
        hidden.add_url(&url);
        headers.values().filter_map(|value| value.to_str().ok()).for_each(|value| hidden.add_words(value));
        secrets.iter().for_each(|secret| hidden.add(secret));
        _ = url.set_password(None).and(url.set_username(""));
        url.set_fragment(None);
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            uri: url
                .as_str()
                .parse()
                .map_err(|error| format!("the URL cannot be used ({error}); percent-encode it"))?,
            client: client::build(url.scheme() == "https")?,
            headers,
            keys,
            timeout,
            hidden,
        })
    }

    /// Makes one attempt, which ends within the timeout.
    pub async fn send(&self, event: &Event, envelope: &Envelope) -> Report {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let request = self.request(event, envelope, started);
        let (status, reply) = self.exchange(request, (clock + self.timeout).into()).await;
        Report { started, duration: clock.elapsed(), status, reply }
    }
}
