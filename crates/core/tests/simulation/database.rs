//! What a store keeps, in memory. A transaction works on a copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use jiff::Timestamp;
use onceward_core::{
    Content, Event, Outcome, Page, Position, Receipt, Seq, StreamHead, Webhook,
    rules::{self, Done, HELD, Ledger, Taken, Work},
    scheduler::{Place, Progress, Saved, Waiting},
    sequence::Numbering,
    trace::{Arrival, TraceResult},
};

#[derive(Clone, Default)]
pub struct Log {
    pub events: Vec<Arc<Event>>,
    /// With their states, in order of arrival.
    pub withheld: Vec<(Arc<Webhook>, String)>,
    pub gaps: Vec<(String, u64, u64)>,
}

/// The destination's rows.
#[derive(Default)]
pub struct Track {
    pub place: Place,
    pub waiting: BTreeMap<Arc<str>, Waiting>,
    /// By its saved attempts.
    pub finished: BTreeSet<Position>,
    pub dead_letters: BTreeSet<Position>,
    /// Only the driver that has this may save.
    pub lease: u64,
}

impl Track {
    pub fn save(&mut self, progress: Progress) {
        self.place = progress.place;
        self.waiting.extend(progress.waiting.into_iter().map(|row| (row.stream.clone(), row)));
        self.waiting.retain(|stream, _| !progress.caught_up.contains(stream));
        let finished = progress.attempts.iter().filter(|attempt| attempt.result != TraceResult::Failed);
        self.finished.extend(finished.map(|attempt| attempt.position));
        self.dead_letters.extend(progress.dead_letters.iter().map(|letter| letter.position));
    }

    pub fn saved(&self) -> Saved {
        Saved { place: self.place.clone(), waiting: self.waiting.values().cloned().collect() }
    }
}

impl Log {
    pub fn perform(&mut self, work: Work) -> Done {
        let Poll::Ready(Ok(done)) =
            pin!(rules::perform(self, work)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            unreachable!("nothing here waits")
        };
        done
    }

    pub fn stream(&self, name: &str) -> impl DoubleEndedIterator<Item = &Arc<Event>> {
        self.events.iter().filter(move |event| &*event.stream == name)
    }

    pub fn read_stream(&self, name: &str, after: Seq, limit: usize) -> Page {
        let events = Vec::from_iter(self.stream(name).skip(after as usize).take(limit).cloned());
        Page { next: after + events.len() as u64, more: events.len() == limit, events }
    }

    /// Each with its index.
    fn in_state(&self, stream: &str, state: &str) -> impl Iterator<Item = (Option<u64>, usize)> {
        let rows = self
            .withheld
            .iter()
            .enumerate()
            .filter(move |(_, row)| &*row.0.stream == stream && row.1 == state);
        rows.map(|(index, (webhook, _))| (webhook.numbering.number(), index))
    }
}

/// Ids are unique over all sources and streams here.
impl Ledger for Log {
    type Error = Infallible;

    async fn first_copy(&mut self, _: &str, _: &str, id: &str) -> Result<Option<Receipt>, Infallible> {
        Ok(self
            .events
            .iter()
            .find(|event| event.content.id == id)
            .map(|event| Receipt::of(event, Outcome::Duplicate)))
    }

    async fn count_withheld_copy(&mut self, _: &str, id: &str) -> Result<Option<Arc<str>>, Infallible> {
        Ok(self
            .withheld
            .iter()
            .find(|(webhook, _)| webhook.content.id == id)
            .map(|(webhook, _)| webhook.stream.clone()))
    }

    fn record_duplicate(&mut self, _: Position, _: Arrival) -> Result<(), Infallible> {
        Ok(())
    }

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>, Infallible> {
        Ok(self.stream(stream).next_back().map(|event| StreamHead::at(event)))
    }

    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: Seq,
        content: Content,
        _: Arrival,
    ) -> Result<Arc<Event>, Infallible> {
        let position = self.events.len() as u64 + 1;
        let event = Arc::new(Event { position, source, stream, seq, time: Timestamp::UNIX_EPOCH, content });
        self.events.push(event.clone());
        Ok(event)
    }

    async fn skipped(&mut self, stream: &str) -> Result<u64, Infallible> {
        Ok(self.gaps.iter().filter(|gap| gap.0 == stream).map(|(_, first, last)| last - first + 1).sum())
    }

    async fn first_held(&mut self, stream: &str, at_least: u64) -> Result<Option<u64>, Infallible> {
        Ok(self
            .in_state(stream, HELD)
            .filter_map(|(number, _)| number)
            .filter(|&number| number >= at_least)
            .min())
    }

    async fn withhold(&mut self, webhook: &Webhook, state: &str, _: Option<&str>) -> Result<(), Infallible> {
        self.withheld.push((Arc::new(webhook.clone()), state.into()));
        Ok(())
    }

    async fn take(&mut self, stream: &Arc<str>, state: &str) -> Result<Option<Taken>, Infallible> {
        Ok(self.in_state(stream, state).min().map(|(_, index)| {
            let webhook =
                Webhook { numbering: Numbering::ByArrival, ..Webhook::clone(&self.withheld.remove(index).0) };
            Taken { webhook, since: Timestamp::UNIX_EPOCH, cause: None }
        }))
    }

    async fn change_state(
        &mut self,
        stream: &str,
        from: &str,
        to: &str,
        _: Option<&str>,
    ) -> Result<u64, Infallible> {
        let rows = Vec::from_iter(self.in_state(stream, from));
        rows.iter().for_each(|&(_, index)| self.withheld[index].1 = to.into());
        Ok(rows.len() as u64)
    }

    async fn record_gap(&mut self, stream: &str, first: u64, last: u64, _: &str) -> Result<(), Infallible> {
        self.gaps.push((stream.into(), first, last));
        Ok(())
    }
}
