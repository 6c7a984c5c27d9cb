//! A request's body on its way up. The time that the caller takes to send it is not held against the upstream.

use std::{
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

const CALLER_PATIENCE: Duration = Duration::from_secs(30);

/// Empty for a request with no body.
#[derive(Clone)]
pub(crate) struct Upload(Option<Arc<Mutex<State>>>);

struct State {
    /// Taken away when the call is given up. A hung upstream would keep it, and the caller could never finish sending.
    body: Option<Incoming>,
    turn: Turn,
    since: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Upstream,
    Caller,
    Broken,
}

pub(crate) enum Stall {
    Upstream,
    Caller,
}

impl Upload {
    pub fn of(body: Incoming) -> Self {
        let state = |body| {
            Arc::new(Mutex::new(State { body: Some(body), turn: Turn::Upstream, since: Instant::now() }))
        };
        Self((!body.is_end_stream()).then(|| state(body)))
    }

    pub fn is_broken(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.lock().turn == Turn::Broken)
    }

    /// The upstream has `timeout` to connect, to take each part of the body, and then to begin its answer.
    pub async fn bound<T>(&self, exchange: impl Future<Output = T>, timeout: Duration) -> Result<T, Stall> {
        let (mut exchange, mut deadline) = (pin!(exchange), Instant::now() + timeout);
        loop {
            if let Ok(answer) = timeout_at(deadline, &mut exchange).await {
                return Ok(answer);
            }
            let (mut state, now) = (self.0.as_ref().ok_or(Stall::Upstream)?.lock(), Instant::now());
            let (stall, patience) = if state.turn == Turn::Upstream {
                (Stall::Upstream, timeout)
            } else {
                (Stall::Caller, CALLER_PATIENCE)
            };
            if state.since + patience <= now {
                state.body = None;
                return Err(stall);
            }
            deadline = (state.since + patience).min(now + timeout);
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(mut state) = self.0.as_ref().map(|state| state.lock()) else { return Poll::Ready(None) };
        let Some(body) = &mut state.body else {
            return Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into())));
        };
        let frame = Pin::new(body).poll_frame(context);
        state.since = Instant::now();
        state.turn = match frame {
            Poll::Pending => Turn::Caller,
            Poll::Ready(Some(Err(_))) => Turn::Broken,
            Poll::Ready(_) => Turn::Upstream,
        };
        frame.map_err(io::Error::other)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.lock().body.as_ref().is_some_and(Body::is_end_stream))
    }

    fn size_hint(&self) -> SizeHint {
        let hint =
            |state: &Arc<Mutex<State>>| state.lock().body.as_ref().map(Body::size_hint).unwrap_or_default();
        self.0.as_ref().map_or(SizeHint::with_exact(0), hint)
    }
}
