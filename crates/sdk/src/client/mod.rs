//! Appends with safe retries, and subscribes across lost connections.
//!
//! ```no_run
//! use onceward_sdk::client::{After, Client, NewEvent};
//!
//! # async fn run() -> Result<(), onceward_sdk::client::Error> {
//! let client = Client::new("http://127.0.0.1:7420", "TOKEN")?;
//! client.append("job:1", &[NewEvent::new("started", serde_json::json!({"worker": 7}))], Some(0)).await?;
//! let mut job = client.subscribe("job:1", After::Snapshot);
//! while let Some(event) = job.next().await? {
//!     println!("{} {}", event.seq, event.kind);
//! }
//! # Ok(()) }
//! ```

mod request;
mod sequencer;
mod subscription;

use std::{collections::BTreeMap, time::Duration};

use onceward_core::wire::StreamList;
pub use onceward_core::{
    Outcome,
    wire::{QueryAnswer, ReadEvent as Event, ReadPage as Page, StreamInfo, Ticket},
};
pub use request::{Error, Problem};
use reqwest::{Method, Url, redirect};
pub use sequencer::{Mark, Sequencer};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
pub use subscription::{After, Subscription};

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    patience: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NewEvent {
    /// Random unless you set it. Set it where your own program may run the same append twice.
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub data: Value,
    pub schema_version: u32,
    pub terminal: bool,
    pub snapshot: bool,
}

/// One stream's part of an append.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Append<'a> {
    pub stream: &'a str,
    pub events: &'a [NewEvent],
    /// 0 means a new stream.
    pub expected_seq: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Appended {
    pub id: String,
    pub seq: u64,
    pub position: u64,
    /// `Duplicate` also when it was a retry of this very call that found it stored.
    pub outcome: Outcome,
}

impl NewEvent {
    pub fn new(kind: impl Into<String>, data: Value) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            kind: kind.into(),
            data,
            schema_version: 1,
            terminal: false,
            snapshot: false,
        }
    }
}

impl Client {
    pub fn new(url: &str, token: impl Into<String>) -> Result<Self, Error> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Error::Invalid("the URL cannot be read; write it as in http://127.0.0.1:7420".into())
        })?;
        let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        // Plain HTTP must work on a machine that has no certificates installed.
        let http = if base.scheme() == "https" { builder } else { builder.tls_certs_only([]) }.build()?;
        Ok(Self { http, base, token: token.into(), patience: Duration::from_secs(30) })
    }

    /// How long a call is retried while the server cannot be reached or is busy; 30 s unless set.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// All of `events` or none. After [`Error::Unreachable`] it may have happened, and the same call is safe to make again.
    pub async fn append(
        &self,
        stream: &str,
        events: &[NewEvent],
        expected_seq: Option<u64>,
    ) -> Result<Vec<Appended>, Error> {
        self.append_all(&[Append { stream, events, expected_seq }]).await
    }

    /// Several streams in one commit. The answer is in the order of the request.
    pub async fn append_all(&self, streams: &[Append<'_>]) -> Result<Vec<Appended>, Error> {
        #[derive(Deserialize)]
        struct Stream {
            events: Vec<Appended>,
        }
        #[derive(Deserialize)]
        struct Answer {
            streams: Vec<Stream>,
        }
        let answer: Answer = self
            .call(self.request(Method::POST, &["append"])?.json(&BTreeMap::from([("streams", streams)])))
            .await?;
        Ok(answer.streams.into_iter().flat_map(|stream| stream.events).collect())
    }

    /// Up to 1,000 events. Read on from the page's `next` while it has `more`.
    pub async fn read(&self, stream: &str, after: u64) -> Result<Page, Error> {
        self.call(
            self.request(Method::GET, &["streams", stream, "events"])?
                .query(&[("after", after), ("limit", 1000)]),
        )
        .await
    }

    /// `None` for a stream with no events.
    pub async fn head(&self, stream: &str) -> Result<Option<StreamInfo>, Error> {
        match self.call(self.request(Method::GET, &["streams", stream])?).await {
            Err(error) if error.code() == Some("unknown_stream") => Ok(None),
            head => head.map(Some),
        }
    }

    /// The streams that are not closed, and have had no event for `idle`.
    pub async fn abandoned(&self, prefix: &str, idle: Duration) -> Result<Vec<StreamInfo>, Error> {
        let (mut all, idle) = (Vec::<StreamInfo>::new(), format!("{}ms", idle.as_millis()));
        loop {
            let after = all.last().map_or("", |last| &last.stream);
            let query = [
                ("open", "true"),
                ("idle", &idle),
                ("stream_prefix", prefix),
                ("after", after),
                ("limit", "1000"),
            ];
            let StreamList { streams, more } =
                self.call(self.request(Method::GET, &["streams"])?.query(&query)).await?;
            all.extend(streams);
            if !more {
                return Ok(all);
            }
        }
    }

    /// A projection's named query. Give an append's `position` as `min_position` to see its effect, or else 0.
    pub async fn query<Row: DeserializeOwned>(
        &self,
        projection: &str,
        name: &str,
        parameters: &[(&str, &str)],
        min_position: u64,
    ) -> Result<QueryAnswer<Row>, Error> {
        self.call(
            self.request(Method::GET, &["projections", projection, name])?
                .query(parameters)
                .query(&[("min_position", min_position)]),
        )
        .await
    }

    /// Lets a browser read these streams. A `*` in a name stands for anything.
    pub async fn ticket(&self, read: &[&str], ttl: Duration) -> Result<Ticket, Error> {
        self.call(
            self.request(Method::POST, &["tickets"])?
                .json(&json!({"read": read, "ttl": format!("{}ms", ttl.as_millis())})),
        )
        .await
    }

    pub fn subscribe(&self, stream: impl Into<String>, after: After) -> Subscription {
        Subscription::new(self.clone(), stream.into(), after)
    }
}
