//! Reads a request's body, within limits on its size, its pace, and the memory that all bodies take together.

use std::{
    io::Read,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::Problem;

const MAX_BODY_BYTES: usize = 25 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(10);
const MAX_BODY_TIME: Duration = Duration::from_secs(60);

/// Bodies up to this size draw on a pool of their own, so that large uploads cannot crowd out ordinary events.
const SMALL_BODY_BYTES: usize = 64 << 10;
const SMALL_POOL_BYTES: usize = 64 << 20;
const LARGE_POOL_BYTES: usize = 128 << 20;

pub(crate) struct Budget {
    small: AtomicUsize,
    large: AtomicUsize,
    parsers: Semaphore,
}

impl Default for Budget {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self { small: 0.into(), large: 0.into(), parsers: Semaphore::new((cores - 1).max(1)) }
    }
}

/// A body's part of the budget. Keep it for as long as the body is held.
pub(super) struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub(super) async fn read(&self, mut body: Body) -> Result<(Bytes, Share<'_>), Problem> {
        let declared =
            body.size_hint().exact().map_or(MAX_BODY_BYTES, |bytes| bytes.try_into().unwrap_or(usize::MAX));
        if declared > MAX_BODY_BYTES {
            return Err(too_large());
        }
        let (mut bytes, mut share) = (Vec::new(), Share { budget: self, bytes: 0 });
        let deadline = Instant::now() + MAX_BODY_TIME;
        while !body.is_end_stream() {
            let chunk = match timeout_at(deadline.min(Instant::now() + MAX_SILENCE), body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) => break,
                Ok(Some(Err(_))) => return Err(broken()),
                Err(_) => return Err(too_slow()),
            };
            let needed = bytes.len() + chunk.len();
            if needed > MAX_BODY_BYTES {
                return Err(too_large());
            }
            // Memory follows what has arrived, and never what a sender only claims.
            if needed > share.bytes {
                share.grow_to((share.bytes * 2).min(declared).max(needed))?;
                bytes.reserve_exact(share.bytes - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into_boxed_slice().into(), share))
    }

    /// `None` if it has no `Content-Encoding`. Past `ratio` times its size, or the limit on a body, it is refused.
    pub(super) fn decode(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        ratio: usize,
    ) -> Result<Option<(Bytes, Share<'_>)>, Problem> {
        let encoding = headers
            .get(header::CONTENT_ENCODING)
            .map(|value| value.as_bytes().trim_ascii().to_ascii_lowercase());
        let mut reader: Box<dyn Read> = match encoding.as_deref() {
            None | Some(b"" | b"identity") => return Ok(None),
            Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(body)),
            Some(b"deflate") => Box::new(ZlibDecoder::new(body)),
            _ => {
                return Err(Problem::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "unknown_encoding",
                    "the Content-Encoding is not gzip or deflate; send one of those, or none",
                ));
            }
        };
        let (mut bytes, mut share, limit) = (
            Vec::new(),
            Share { budget: self, bytes: 0 },
            body.len().saturating_mul(ratio).clamp(SMALL_BODY_BYTES, MAX_BODY_BYTES),
        );
        while bytes.len() == share.bytes {
            if bytes.len() > limit {
                return Err(too_large());
            }
            share.grow_to((share.bytes * 2).clamp(4096, limit + 1))?;
            let room = share.bytes - bytes.len();
            bytes.reserve_exact(room);
            let read = reader.by_ref().take(room as u64).read_to_end(&mut bytes);
            read.map_err(|_| {
                Problem::bad_request(
                    "broken_body",
                    "the body is not what its Content-Encoding says; compress it, or drop that header",
                )
            })?;
        }
        Ok(Some((bytes.into_boxed_slice().into(), share)))
    }

    /// Bodies that are or may become large take turns, so that a core is left for small ones and for the store's writer.
    pub(super) async fn turn_to_parse(
        &self,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<SemaphorePermit<'_>> {
        let is_slow = body.len() > SMALL_BODY_BYTES || headers.contains_key(header::CONTENT_ENCODING);
        if is_slow { self.parsers.acquire().await.ok() } else { None }
    }

    fn pool(&self, body_bytes: usize) -> (&AtomicUsize, usize) {
        if body_bytes <= SMALL_BODY_BYTES {
            (&self.small, SMALL_POOL_BYTES)
        } else {
            (&self.large, LARGE_POOL_BYTES)
        }
    }
}

impl Share<'_> {
    fn grow_to(&mut self, bytes: usize) -> Result<(), Problem> {
        self.give_back();
        let (used, limit) = self.budget.pool(bytes);
        used.try_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&total| total <= limit))
            .map_err(|_| {
                Problem::unavailable(
                    "overloaded",
                    "too many request bodies are being held at once; try again",
                )
            })?;
        self.bytes = bytes;
        Ok(())
    }

    fn give_back(&mut self) {
        if self.bytes > 0 {
            self.budget.pool(self.bytes).0.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}

fn too_large() -> Problem {
    let detail = format!("the body is over {} MiB; send less at a time", MAX_BODY_BYTES >> 20);
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
}

fn too_slow() -> Problem {
    let (silence, whole) = (MAX_SILENCE.as_secs(), MAX_BODY_TIME.as_secs());
    let detail = format!(
        "the body stalled for {silence} s or took over {whole} s; check Content-Length, and send it again"
    );
    Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", detail)
}

fn broken() -> Problem {
    Problem::bad_request("broken_body", "the body broke off, or its chunks are malformed; send it again")
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use futures_util::{FutureExt, StreamExt, stream};

    use super::*;

    /// `count` chunks with `pause` before each, and no declared length.
    fn paced(bytes: usize, count: usize, pause: Duration) -> Body {
        Body::from_stream(stream::repeat(Bytes::from(vec![0; bytes])).take(count).then(
            move |chunk| async move {
                tokio::time::sleep(pause).await;
                Ok::<_, std::io::Error>(chunk)
            },
        ))
    }

    async fn status(budget: &Budget, body: Body) -> StatusCode {
        budget.read(body).await.map(drop).into_response().status()
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_may_be_slow_but_not_silent_or_endless() {
        let (budget, second) = (Budget::default(), Duration::from_secs(1));
        assert_eq!(status(&budget, paced(1, 6, 9 * second)).await, StatusCode::OK);
        assert_eq!(status(&budget, paced(1, 1, 11 * second)).await, StatusCode::REQUEST_TIMEOUT);
        assert_eq!(status(&budget, paced(1, 7, 9 * second)).await, StatusCode::REQUEST_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_holds_without_a_declared_length() {
        let budget = Budget::default();
        assert_eq!(status(&budget, paced(1 << 20, 25, Duration::ZERO)).await, StatusCode::OK);
        assert_eq!(status(&budget, paced(1 << 20, 26, Duration::ZERO)).await, StatusCode::PAYLOAD_TOO_LARGE);
        assert_eq!((budget.small.load(Relaxed), budget.large.load(Relaxed)), (0, 0));
    }

    #[tokio::test]
    async fn only_large_and_compressed_bodies_wait_for_their_turn_to_be_parsed() {
        let (budget, large) =
            (Budget { parsers: Semaphore::new(1), ..Budget::default() }, [0; SMALL_BODY_BYTES + 1]);
        let (plain, gzip) =
            (HeaderMap::new(), HeaderMap::from_iter([(header::CONTENT_ENCODING, "gzip".parse().unwrap())]));
        let waits = |headers, body| budget.turn_to_parse(headers, body).now_or_never().is_none();
        let turn = budget.turn_to_parse(&plain, &large).await;
        assert_eq!(
            [waits(&plain, &large[..1]), waits(&plain, &large), waits(&gzip, &large[..1])],
            [false, true, true]
        );
        drop(turn);
        assert!(!waits(&plain, &large));
    }

    #[tokio::test]
    async fn large_bodies_are_bounded_together_and_leave_room_for_small_ones() {
        let (budget, large) = (Budget::default(), Bytes::from(vec![0; 16 << 20]));
        let mut held = Vec::new();
        for _ in 0..LARGE_POOL_BYTES / large.len() {
            held.push(budget.read(large.clone().into()).await.unwrap().1);
        }
        assert_eq!(status(&budget, large.clone().into()).await, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(status(&budget, "small".into()).await, StatusCode::OK);
        held.pop();
        assert_eq!(status(&budget, large.into()).await, StatusCode::OK);
    }
}
