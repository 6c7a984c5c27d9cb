//! The writes that callers make, each as one commit or several.

use std::sync::Arc;

use onceward_core::{
    Event, Outcome, Receipt, Webhook,
    append::{Conflict, Found, StreamAppend, judge, says_the_same},
    rules::{Appended, Done, Move, Placed, Work},
    sequence::Release,
};

use crate::{Limit, Store, StoreError};

const COMPARED_BYTES: usize = 4 << 20;

impl dyn Store {
    /// Stores the webhook unless its `(source, id)` is there already, and traces the arrival either way.
    /// Held events whose turn it brings are in the log by the time that this returns.
    pub async fn ingest(&self, webhook: Webhook) -> Result<Receipt, StoreError> {
        Ok(self.ingest_all(vec![webhook]).await?.remove(0))
    }

    /// In their order, and in one commit.
    pub async fn ingest_all(&self, webhooks: Vec<Webhook>) -> Result<Vec<Receipt>, StoreError> {
        let Done::Ingested(receipts, unfinished) = self.commit(Work::Ingest(webhooks)).await? else {
            unreachable!()
        };
        for stream in unfinished {
            self.move_all(stream, Move::AdmitHeld, Move::AdmitHeld).await?;
        }
        Ok(receipts)
    }

    /// Gives how many events that concerned.
    pub async fn release(&self, stream: Arc<str>, release: Release) -> Result<u64, StoreError> {
        let (first, later) = match release {
            Release::SkipGap => (Move::SkipGap, Move::AdmitHeld),
            Release::DeliverAside => (Move::DeliverAside, Move::DeliverAside),
            Release::DismissAside => (Move::DismissAside, Move::DismissAside),
        };
        self.move_all(stream, first, later).await
    }

    /// A commit at a time, so that a long run of withheld events needs no more memory than a short one.
    async fn move_all(&self, stream: Arc<str>, mut step: Move, later: Move) -> Result<u64, StoreError> {
        let mut events = 0;
        loop {
            let Done::Moved(moved) = self.commit(Work::Move(stream.clone(), step)).await? else {
                unreachable!()
            };
            (events, step) = (events + moved.events, later);
            if !moved.more {
                return Ok(events);
            }
        }
    }

    /// Stores all of the events or none, as [`judge`] decides.
    pub async fn append(&self, appends: Vec<StreamAppend>) -> Result<Result<Appended, Conflict>, StoreError> {
        let (appends, mut found) = match self.commit(Work::Append(appends)).await? {
            Done::Appended(answer) => return Ok(answer),
            Done::Overlaps(appends, found) => (appends, found),
            _ => unreachable!(),
        };
        let events = self.compare(&appends, &mut found).await?;
        if let Err(conflict) = judge(&appends, &found) {
            return Ok(Err(conflict));
        }
        self.commit(Work::TraceRepeat(events.iter().map(|event| event.position).collect())).await?;
        Ok(Ok(Appended { outcome: Outcome::Duplicate, events }))
    }

    /// It can take long, so it is done outside the commit, a page of stored bodies at a time.
    async fn compare(
        &self,
        appends: &[StreamAppend],
        found: &mut [Found],
    ) -> Result<Vec<Placed>, StoreError> {
        let mut placed = Vec::new();
        for (StreamAppend { stream, events, .. }, found) in appends.iter().zip(found) {
            let mut page: Vec<Arc<Event>> = Vec::new();
            for (content, copy) in events.iter().zip(&mut found.copies) {
                let Some(copy) = copy else { continue };
                let find = |page: &[Arc<Event>]| {
                    page.binary_search_by_key(&copy.seq, |event| event.seq).ok().map(|at| page[at].clone())
                };
                if find(&page).is_none() {
                    let limit = Limit { events: events.len(), bytes: COMPARED_BYTES };
                    page = self.read_stream(stream.clone(), copy.seq - 1, limit).await?.events;
                }
                if let Some(first) = find(&page).filter(|first| first.content != *content) {
                    let content = content.clone();
                    let compared =
                        tokio::task::spawn_blocking(move || says_the_same(&content, &first.content));
                    copy.differs = !compared.await.map_err(|_| StoreError::Closed)?;
                }
                if copy.differs {
                    return Ok(placed);
                }
                placed.push(Placed {
                    stream: stream.clone(),
                    id: content.id.clone(),
                    seq: copy.seq,
                    position: copy.position,
                });
            }
        }
        Ok(placed)
    }
}
