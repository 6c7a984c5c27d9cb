//! An answer's body on its way down. The call is not over, for the cap or the breaker, until this is.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use onceward_sdk::breaker::Call;
use tokio::time::{Instant, Sleep, sleep};

use crate::{last_good::Recording, proxy::Slot};

pub(crate) struct Relay {
    body: Incoming,
    /// Given up with the last byte, and so before the caller can send its next request.
    slot: Option<Slot>,
    call: Option<Call>,
    recording: Option<Recording>,
    idle_timeout: Duration,
    /// Made when the upstream first keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Relay {
    pub fn new(
        body: Incoming,
        slot: Slot,
        call: Option<Call>,
        recording: Option<Recording>,
        idle_timeout: Duration,
    ) -> Self {
        let mut relay =
            Self { body, slot: Some(slot), call, recording, idle_timeout, timer: None, is_waiting: false };
        if relay.body.is_end_stream() {
            relay.complete();
        }
        relay
    }

    fn complete(&mut self) {
        if let Some((Slot(guard), recording)) = self.slot.take().as_ref().zip(self.recording.take()) {
            guard.last_good.keep(recording);
        }
        if let Some(call) = self.call.take() {
            call.succeed();
        }
    }

    /// The status has gone out, so all that is left is to cut the connection, which the caller cannot take for an end.
    fn fail(&mut self, cause: &str) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(call) = self.call.take() {
            call.fail(cause);
        }
        Poll::Ready(Some(Err(io::Error::other(cause))))
    }

    fn poll_idle(&mut self, context: &mut Context) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.idle_timeout)));
        if !std::mem::replace(&mut self.is_waiting, true) {
            timer.as_mut().reset(Instant::now() + self.idle_timeout);
        }
        timer.as_mut().poll(context)
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Pending => {
                ready!(self.poll_idle(context));
                return self.fail("timeout: the answer's body stopped coming");
            }
            Poll::Ready(Some(Err(_))) => return self.fail("the answer's body broke off"),
            Poll::Ready(frame) => frame.and_then(Result::ok),
        };
        self.is_waiting = false;
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.recording.take_if(|recording| !recording.add(data));
        }
        if frame.is_none() || self.body.is_end_stream() {
            self.complete();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
