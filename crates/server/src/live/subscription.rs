//! One reader's cursor, and how long it may go on.

use std::sync::Arc;

use onceward_store::Scope;
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{Broadcast, broadcast::Next, chunk::Chunk};
use crate::{
    access::Grant,
    app::App,
    http::{Problem, reads::Start},
};

pub(super) struct Subscription {
    broadcast: Arc<Broadcast>,
    topic: Arc<str>,
    pub scope: Scope,
    pub after: u64,
    last_events: usize,
    /// Asked for already, so that it is read while the one before is being sent.
    next: Option<Next>,
    _place: OwnedSemaphorePermit,
}

impl Subscription {
    pub fn new(app: &App, Start { scope, after, .. }: Start) -> Result<Self, Problem> {
        let topic = match &scope {
            Scope::Stream(stream) => format!("stream {stream}"),
            Scope::Log(filter) => format!("{filter:?}"),
        };
        Ok(Self {
            broadcast: app.broadcast.clone(),
            topic: topic.into(),
            scope,
            after,
            last_events: 0,
            next: None,
            _place: app.broadcast.place_for_subscription()?,
        })
    }

    /// The cursor, as an SSE id.
    pub fn id(&self) -> String {
        format!("{}:{}", self.broadcast.epoch(), self.after)
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Arc<Chunk>, Problem> {
        let ask = |after, last_events| self.broadcast.after(&self.topic, &self.scope, after, last_events);
        let chunk = self.next.get_or_insert_with(|| ask(self.after, self.last_events)).wait().await?;
        self.next = (chunk.more && !chunk.closes).then(|| ask(chunk.next, chunk.events));
        (self.after, self.last_events) = (chunk.next, chunk.events);
        Ok(chunk)
    }

    /// The next chunk, if it is in memory.
    pub fn next_at_once(&mut self) -> Option<Arc<Chunk>> {
        futures_util::FutureExt::now_or_never(self.next())?.ok()
    }
}

/// Waits until the right to read is over, and says why.
pub(super) fn end_of(grant: &Grant) -> impl Future<Output = Problem> + use<> {
    // A token of its own, since each look at one takes its lock.
    let (revoked, time_left) = (grant.token.revoked.child_token(), grant.time_left());
    async move {
        match revoked.run_until_cancelled(sleep(time_left)).await {
            Some(()) => Problem::ticket_expired(),
            None => Problem::unavailable(
                "stopping",
                "the server is stopping, or the token has changed; subscribe again",
            ),
        }
    }
}
