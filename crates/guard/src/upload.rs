//! A request's body on its way up. The time that the caller takes to send it is not held against the upstream.

use std::{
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

pub(crate) struct Upload {
    body: Incoming,
    progress: Progress,
}

/// Empty for a request with no body. Otherwise, whose turn it is and since when.
#[derive(Clone)]
pub(crate) struct Progress(Option<Arc<Mutex<(Turn, Instant)>>>);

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
    pub fn of(body: Incoming) -> (Self, Progress) {
        let progress =
            Progress((!body.is_end_stream()).then(|| Arc::new(Mutex::new((Turn::Upstream, Instant::now())))));
        (Self { body, progress: progress.clone() }, progress)
    }
}

impl Progress {
    pub fn is_broken(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.lock().0 == Turn::Broken)
    }

    /// The upstream has `timeout` to connect, to take each part of the body, and then to begin its answer.
    pub async fn bound<T>(&self, exchange: impl Future<Output = T>, timeout: Duration) -> Result<T, Stall> {
        let (mut exchange, mut deadline) = (pin!(exchange), Instant::now() + timeout);
        loop {
            if let Ok(answer) = timeout_at(deadline, &mut exchange).await {
                return Ok(answer);
            }
            let ((turn, since), now) = (*self.0.as_ref().ok_or(Stall::Upstream)?.lock(), Instant::now());
            let (stall, patience) = if turn == Turn::Upstream {
                (Stall::Upstream, timeout)
            } else {
                (Stall::Caller, CALLER_PATIENCE)
            };
            if since + patience <= now {
                return Err(stall);
            }
            deadline = (since + patience).min(now + timeout);
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let turn = match frame {
            Poll::Pending => Turn::Caller,
            Poll::Ready(Some(Err(_))) => Turn::Broken,
            Poll::Ready(_) => Turn::Upstream,
        };
        self.progress.0.iter().for_each(|state| *state.lock() = (turn, Instant::now()));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
