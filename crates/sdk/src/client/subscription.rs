//! Following one stream over SSE.

use std::{collections::VecDeque, pin::Pin, time::Duration};

use reqwest::{Method, Response, StatusCode, header};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Client, Error, Event, Mark, Sequencer,
    request::{backoff, send},
};

/// Three of the server's heartbeats.
const SILENCE: Duration = Duration::from_secs(45);

type Connecting = Pin<Box<dyn Future<Output = Result<Response, Error>> + Send>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum After {
    /// From the first event.
    Start,
    /// From the latest snapshot, or from the first event if there is none.
    Snapshot,
    /// From where an earlier subscription got to.
    Cursor { seq: u64, epoch: Option<String> },
}

/// It reconnects for as long as the server cannot be reached.
pub struct Subscription {
    client: Client,
    stream: String,
    wants_snapshot: bool,
    epoch: Option<String>,
    sequencer: Sequencer<Event>,
    due: VecDeque<Event>,
    /// The last that was handed out.
    seq: u64,
    /// The attempt and the times are kept here, since a `select!` may drop `next` at any moment.
    connecting: Option<Connecting>,
    retry_at: Instant,
    heard_at: Instant,
    connection: Option<Response>,
    /// The start of a line.
    unread: Vec<u8>,
    /// The highest seq that this connection has brought.
    furthest: u64,
    failures: u32,
}

impl Subscription {
    pub(super) fn new(client: Client, stream: String, after: After) -> Self {
        let wants_snapshot = after == After::Snapshot;
        let (seq, epoch) = if let After::Cursor { seq, epoch } = after { (seq, epoch) } else { (0, None) };
        let (due, connection, unread, failures) = Default::default();
        Self {
            client,
            stream,
            wants_snapshot,
            epoch,
            sequencer: Sequencer::after(seq),
            due,
            seq,
            connecting: None,
            retry_at: Instant::now(),
            heard_at: Instant::now(),
            connection,
            unread,
            furthest: 0,
            failures,
        }
    }

    /// Keep it with what you have built, to go on after the last event that [`next`](Self::next) gave.
    pub fn cursor(&self) -> After {
        After::Cursor { seq: self.seq, epoch: self.epoch.clone() }
    }

    /// `None` after the terminal event. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.due.pop_front() {
                (self.seq, self.heard_at) = (event.seq, Instant::now());
                return Ok(Some(event));
            }
            if self.sequencer.is_closed() {
                self.connection = None;
                return Ok(None);
            }
            if self.connection.is_none() && self.connecting.is_none() {
                sleep_until(self.retry_at).await;
                (self.connecting, self.heard_at) = (Some(self.connect()?), Instant::now());
            }
            match timeout_at(self.heard_at + SILENCE, self.receive()).await {
                Ok(Ok(true)) => self.heard_at = Instant::now(),
                Ok(Ok(false)) => return Ok(None),
                Err(_) | Ok(Err(Error::Unreachable(_))) => {
                    self.retry_at = Instant::now() + backoff(self.failures);
                    (self.connecting, self.connection, self.failures) = (None, None, self.failures + 1);
                }
                Ok(Err(error)) => return Err(error),
            }
        }
    }

    /// Says whether the stream goes on.
    async fn receive(&mut self) -> Result<bool, Error> {
        if let Some(connecting) = &mut self.connecting {
            let response = connecting.await;
            self.connecting = None;
            self.connection = Some(response?).filter(|response| response.status() != StatusCode::NO_CONTENT);
            return Ok(self.connection.is_some());
        }
        let Some(connection) = &mut self.connection else { return Ok(true) };
        let bytes =
            connection.chunk().await?.ok_or_else(|| Error::Unreachable("the connection ended".into()))?;
        self.unread.extend(&bytes);
        let Some(end) = bytes.iter().rposition(|&byte| byte == b'\n') else { return Ok(true) };
        let lines: Vec<_> = self.unread.drain(..self.unread.len() - bytes.len() + end + 1).collect();
        String::from_utf8_lossy(&lines).lines().try_for_each(|line| self.take(line))?;
        // A gap from an earlier connection may yet be filled by this one.
        match self.sequencer.missing().filter(|&seq| seq < self.furthest) {
            // Connecting again is how a replay is asked for.
            Some(seq) => Err(Error::Unreachable(format!("event {seq} is missing"))),
            None => Ok(true),
        }
    }

    fn connect(&mut self) -> Result<Connecting, Error> {
        let after = match self.sequencer.seq() {
            0 if self.wants_snapshot => "snapshot".into(),
            seq => seq.to_string(),
        };
        let request = self.client.request(Method::GET, &["streams", &self.stream, "events"])?;
        let request = request
            .query(&[("after", Some(&after)), ("epoch", self.epoch.as_ref())])
            .header(header::ACCEPT, "text/event-stream");
        self.unread.clear();
        self.furthest = 0;
        Ok(Box::pin(send(request)))
    }

    fn take(&mut self, line: &str) -> Result<(), Error> {
        match line.split_once(':') {
            Some(("id", id)) if self.epoch.is_none() => {
                self.epoch = id.trim().rsplit_once(':').map(|(epoch, _)| epoch.into())
            }
            Some(("data", json)) => {
                let event: Event = serde_json::from_str(json)
                    .map_err(|error| Error::Invalid(format!("an event cannot be read: {error}")))?;
                self.furthest = self.furthest.max(event.seq);
                self.due.extend(self.sequencer.offer(
                    Mark { seq: event.seq, snapshot: event.snapshot, terminal: event.terminal },
                    event,
                ));
                self.failures *= u32::from(self.due.is_empty());
            }
            // A heartbeat: the connection has lasted.
            Some(("", _)) => self.failures = 0,
            _ => {}
        }
        Ok(())
    }
}
