//! Server-sent events.

use std::{
    io::{self, IoSlice},
    pin::pin,
    sync::Arc,
};

use axum::{
    Extension,
    http::{HeaderValue, Method, StatusCode, Version, header, request::Parts},
    response::{IntoResponse, Response},
};
use onceward_net::Takeover;
use onceward_store::Scope;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, tcp::WriteHalf},
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{
    HEARTBEAT,
    chunk::Chunk,
    subscription::{Subscription, end_of},
};
use crate::{
    access::Grant,
    app::App,
    http::{Problem, reads::Start},
};

const MEDIA_TYPE: &str = "text/event-stream";
/// A reader that is behind is written this much at once, if it is in memory.
const WRITE_BYTES: usize = 256 << 10;
const WRITE_CHUNKS: usize = 256;

struct Writer<'a> {
    socket: WriteHalf<'a>,
    /// HTTP/1.0, which nginx speaks upstream by default, has no chunked coding.
    is_chunked: bool,
}

pub(crate) fn is_wanted(head: &Parts) -> bool {
    let accepted = head.headers.get_all(header::ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    head.method == Method::GET && accepted.map(str::to_lowercase).any(|types| types.contains(MEDIA_TYPE))
}

pub(crate) fn last_event_id(head: &Parts) -> Option<String> {
    let id = head.headers.get("last-event-id").filter(|id| !id.is_empty())?;
    Some(String::from_utf8_lossy(id.as_bytes()).into_owned())
}

pub(crate) fn respond(app: &App, grant: &Grant, start: Start, version: Version) -> Result<Response, Problem> {
    if start.is_at_end() {
        // The one answer after which an EventSource does not come back.
        return Ok((StatusCode::NO_CONTENT, [(header::CACHE_CONTROL, "no-store")]).into_response());
    }
    let (subscription, grant, is_chunked) =
        (Subscription::new(app, start)?, grant.clone(), version != Version::HTTP_10);
    let headers = [
        ("content-type", MEDIA_TYPE),
        ("cache-control", "no-store, no-transform"),
        ("x-accel-buffering", "no"),
        ("connection", "close"),
    ];
    let place = app.broadcast.place_for_socket()?;
    let takeover = Takeover::by(async move |socket| {
        let _place = place;
        serve(socket, subscription, grant, is_chunked).await
    });
    let mut response = (headers, Extension(takeover)).into_response();
    response
        .headers_mut()
        .extend(is_chunked.then_some((header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"))));
    Ok(response)
}

async fn serve(
    mut socket: TcpStream,
    mut subscription: Subscription,
    grant: Grant,
    is_chunked: bool,
) -> io::Result<()> {
    let (mut input, output) = socket.split();
    let mut writer = Writer { socket: output, is_chunked };
    let (mut end, mut ignored) = (pin!(end_of(&grant)), [0; 64]);
    let mut gone = pin!(async { while input.read(&mut ignored).await.is_ok_and(|read| read > 0) {} });
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    writer.text("retry: 1000\n\n").await?;
    loop {
        tokio::select! {
            biased;
            // Its reader comes back, and is then told why.
            _ = &mut end => break,
            chunk = subscription.next() => {
                let Ok(chunk) = chunk else { break };
                if writer.chunks(chunk, &mut subscription).await? {
                    break;
                }
            }
            () = &mut gone => return Ok(()),
            _ = heartbeats.tick() => match subscription.scope {
                // So that a resume need not pass over the same filtered events again.
                Scope::Log(_) => writer.text(&format!(": still here\nid: {}\n\n", subscription.id())).await?,
                Scope::Stream(_) => writer.text(": still here\n\n").await?,
            },
        }
    }
    writer.text("").await
}

impl Writer<'_> {
    /// Empty text ends the body.
    async fn text(&mut self, text: &str) -> io::Result<()> {
        let framed =
            if self.is_chunked { format!("{:x}\r\n{text}\r\n", text.len()) } else { text.to_owned() };
        self.socket.write_all(framed.as_bytes()).await
    }

    /// Writes `first` and what follows it in memory. Says whether that closes the stream.
    async fn chunks(&mut self, first: Arc<Chunk>, subscription: &mut Subscription) -> io::Result<bool> {
        if first.more {
            // The task that reads ahead is queued behind this one.
            tokio::task::yield_now().await;
        }
        let (mut bytes, mut closes, mut chunks) =
            (first.sse(self.is_chunked).len(), first.closes, vec![first]);
        while !closes
            && bytes < WRITE_BYTES
            && chunks.len() < WRITE_CHUNKS
            && let Some(chunk) = subscription.next_at_once()
        {
            (bytes, closes) = (bytes + chunk.sse(self.is_chunked).len(), chunk.closes);
            chunks.push(chunk);
        }
        let mut slices: Vec<_> =
            chunks.iter().map(|chunk| IoSlice::new(chunk.sse(self.is_chunked))).collect();
        let mut rest = &mut slices[..];
        while bytes > 0 {
            let written = self.socket.write_vectored(rest).await?;
            IoSlice::advance_slices(&mut rest, written);
            bytes -= written;
        }
        // A reader that always has more must still let others run.
        tokio::task::consume_budget().await;
        Ok(closes)
    }
}
