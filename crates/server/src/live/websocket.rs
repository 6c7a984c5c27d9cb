//! `GET /v1/ws`: many subscriptions on one socket.

use std::{collections::HashMap, io::Write, pin::pin, sync::Arc};

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use jiff::Timestamp;
use onceward_net::Takeover;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    time::{Instant, interval_at},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::derive_accept_key,
        protocol::{
            CloseFrame, Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};

use super::{
    HEARTBEAT,
    chunk::Chunk,
    subscription::{Subscription, end_of},
};
use crate::{
    access::Grant,
    app::App,
    http::{Problem, Shared, reads::Read},
};

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_FRAME_BYTES: usize = 16 << 10;
const MAX_ID_BYTES: usize = 128;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Order {
    Subscribe(Box<Subscribe>),
    Unsubscribe { id: Arc<str> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscribe {
    id: Arc<str>,
    stream: Option<Arc<str>>,
    after: Option<Value>,
    epoch: Option<String>,
    source: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    stream_prefix: Option<String>,
    ticket: Option<String>,
}

type Update = (Arc<str>, Result<Arc<Chunk>, Problem>);

struct Session {
    app: Arc<App>,
    grant: Grant,
    socket: WebSocketStream<TcpStream>,
    updates: SelectAll<BoxStream<'static, Update>>,
    active: HashMap<Arc<str>, AbortHandle>,
}

pub(crate) async fn upgrade(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let has = |name, value: &str| {
        headers.get(name).is_some_and(|given| given.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    let key = headers
        .get(header::SEC_WEBSOCKET_KEY)
        .filter(|_| has(header::UPGRADE, "websocket") && has(header::SEC_WEBSOCKET_VERSION, "13"));
    let key = key.ok_or_else(|| {
        let detail = "this route takes a WebSocket; behind a proxy, have it pass the Upgrade and Connection headers on";
        Problem::new(StatusCode::UPGRADE_REQUIRED, "upgrade_required", detail).with_header(header::UPGRADE, "websocket")
    })?;
    let place = app.broadcast.place_for_socket()?;
    let takeover = Takeover::by(async move |socket| {
        let config = WebSocketConfig::default().read_buffer_size(1024).write_buffer_size(0);
        let config = config.max_message_size(Some(MAX_FRAME_BYTES)).max_frame_size(Some(MAX_FRAME_BYTES));
        let (socket, _place) =
            (WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await, place);
        Session { app, grant, socket, updates: SelectAll::new(), active: HashMap::new() }.run().await
    });
    let headers = [
        ("connection", "upgrade".into()),
        ("upgrade", "websocket".into()),
        ("sec-websocket-accept", derive_accept_key(key.as_bytes())),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers, Extension(takeover)).into_response())
}

impl Session {
    async fn run(mut self) -> tungstenite::Result<()> {
        let (mut end, mut heartbeats) =
            (pin!(end_of(&self.grant)), interval_at(Instant::now() + HEARTBEAT, HEARTBEAT));
        let (code, problem) = loop {
            tokio::select! {
                problem = &mut end => break (CloseCode::Away, problem),
                message = self.socket.next() => match message {
                    Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => self.obey(&message.into_data()).await?,
                    Some(Ok(_)) => {}
                    None | Some(Err(tungstenite::Error::Io(_))) => return Ok(()),
                    Some(Err(error @ tungstenite::Error::Capacity(_))) => break (CloseCode::Size, malformed(error)),
                    Some(Err(error)) => break (CloseCode::Protocol, malformed(error)),
                },
                _ = heartbeats.tick() => self.socket.send(Message::Ping(Default::default())).await?,
                Some((id, update)) = self.updates.next() => self.forward(&id, update).await?,
            }
        };
        self.refuse(None, problem).await?;
        self.socket.close(Some(CloseFrame { code, reason: Default::default() })).await
    }

    async fn obey(&mut self, frame: &[u8]) -> tungstenite::Result<()> {
        match serde_json::from_slice(frame) {
            Ok(Order::Subscribe(order)) => {
                let id = order.id.clone();
                match self.subscribe(*order).await {
                    Ok(Some(after)) => self.send(json!({"op": "subscribed", "id": id, "after": after, "epoch": self.app.store.epoch()})).await,
                    Ok(None) => self.send(json!({"op": "closed", "id": id})).await,
                    Err(problem) => self.refuse(Some(&id), problem).await,
                }
            }
            Ok(Order::Unsubscribe { id }) => {
                self.end(&id);
                self.send(json!({"op": "unsubscribed", "id": id})).await
            }
            Err(error) => {
                let frame: Value = serde_json::from_slice(frame).unwrap_or_default();
                self.refuse(frame["id"].as_str(), malformed(error)).await
            }
        }
    }

    /// Gives the cursor, or `None` for a stream that has been read to its end.
    async fn subscribe(&mut self, order: Subscribe) -> Result<Option<u64>, Problem> {
        let Subscribe { id, stream, after, epoch, source, kind, stream_prefix, ticket } = order;
        if self.active.contains_key(&id) || id.len() > MAX_ID_BYTES {
            return Err(Problem::bad_request(
                "invalid_frame",
                format!(
                    "the id is in use, or over {MAX_ID_BYTES} bytes; give each subscription a short one of its own"
                ),
            ));
        } else if self.active.len() >= MAX_SUBSCRIPTIONS {
            return Err(Problem::unavailable(
                "overloaded",
                format!("a socket carries {MAX_SUBSCRIPTIONS} subscriptions; open another"),
            ));
        }
        let own_grant = ticket
            .map(|ticket| self.app.tickets.grant(&ticket, &self.app.live.load().tokens, Timestamp::now()));
        let grant = own_grant.transpose()?.unwrap_or_else(|| self.grant.clone());
        let after = after.map(|after| after.as_str().map_or_else(|| after.to_string(), str::to_owned));
        let start = Read { after, epoch, source, kind, stream_prefix, ..Read::default() }
            .start(&self.app, &grant, stream)
            .await?;
        if start.is_at_end() {
            return Ok(None);
        }
        let (after, state) =
            (start.after, (Subscription::new(&self.app, start)?, Box::pin(end_of(&grant)), id.clone()));
        let updates = stream::unfold(state, async |(mut subscription, mut end, id)| {
            let update = tokio::select! {
                biased;
                problem = &mut end => Err(problem),
                chunk = subscription.next() => chunk,
            };
            Some(((id.clone(), update), (subscription, end, id)))
        });
        let (updates, handle) = stream::abortable(updates);
        self.updates.push(updates.boxed());
        self.active.insert(id, handle);
        Ok(Some(after))
    }

    async fn forward(&mut self, id: &str, update: Result<Arc<Chunk>, Problem>) -> tungstenite::Result<()> {
        let chunk = match update {
            Ok(chunk) => chunk,
            Err(problem) => return self.refuse(Some(id), problem).await,
        };
        if chunk.events > 0 {
            let mut text = Vec::with_capacity(chunk.weight);
            write!(text, r#"{{"op":"events","id":{},"next":{},"events":"#, json!(id), chunk.next)?;
            for (index, object) in chunk.objects().enumerate() {
                text.push(if index == 0 { b'[' } else { b',' });
                text.extend_from_slice(object);
            }
            text.extend_from_slice(b"]}");
            // As a frame, since a text message would be checked for UTF-8 once for each reader.
            self.socket.send(Message::Frame(Frame::message(text, OpCode::Data(Data::Text), true))).await?;
        }
        if chunk.closes {
            self.end(id);
            self.send(json!({"op": "closed", "id": id})).await?;
        }
        Ok(())
    }

    fn end(&mut self, id: &str) {
        self.active.remove(id).iter().for_each(AbortHandle::abort);
    }

    /// Whatever had that id is over, so that an error always means the same to the client.
    async fn refuse(&mut self, id: Option<&str>, problem: Problem) -> tungstenite::Result<()> {
        if let Some(id) = id {
            self.end(id);
        }
        self.send(problem.with("op", "error").with("id", id).into_json()).await
    }

    async fn send(&mut self, frame: Value) -> tungstenite::Result<()> {
        self.socket.send(frame.to_string().into()).await
    }
}

fn malformed(cause: impl std::fmt::Display) -> Problem {
    let example = r#"{"op":"subscribe","id":"a","stream":"job:1","after":0}"#;
    Problem::bad_request(
        "invalid_frame",
        format!("the frame cannot be read ({cause}); send JSON of up to 16 KiB, such as {example}"),
    )
}
