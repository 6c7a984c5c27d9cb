//! Announces commits, and keeps the end of the log in memory as a cache.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use onceward_core::{Event, Filter, Page, Position};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{Limit, page::PageBuilder};

pub(crate) const RECENT_BYTES: usize = 16 << 20;

pub struct Feed {
    head: watch::Sender<Position>,
    recent: RwLock<Recent>,
    /// So that a commit wakes the readers of its own streams, and not every reader.
    watched: Mutex<HashMap<Arc<str>, watch::Sender<()>>>,
    blanked: Mutex<Blanked>,
}

/// Since the start. Whoever keeps events in memory learns from it that they may have lost their bodies.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Blanked {
    pub times: u64,
    pub through: Position,
}

/// Every event after `after`.
struct Recent {
    after: Position,
    events: VecDeque<Arc<Event>>,
    bytes: usize,
    max_bytes: usize,
}

impl Feed {
    pub(crate) fn new(head: Position, max_bytes: usize) -> Self {
        let recent = Recent { after: head, events: VecDeque::new(), bytes: 0, max_bytes };
        Self {
            head: watch::Sender::new(head),
            recent: RwLock::new(recent),
            watched: Mutex::default(),
            blanked: Mutex::default(),
        }
    }

    /// The last position in the log.
    pub fn head(&self) -> Position {
        *self.head.borrow()
    }

    /// `events` are committed, and are the next ones in the log.
    pub(crate) fn publish(&self, events: &[Arc<Event>]) {
        let Some(last) = events.last() else { return };
        let mut recent = self.recent.write();
        recent.bytes += events.iter().map(|event| event.weight()).sum::<usize>();
        recent.events.extend(events.iter().cloned());
        while recent.bytes > recent.max_bytes
            && let Some(oldest) = recent.events.pop_front()
        {
            recent.bytes -= oldest.weight();
            recent.after = oldest.position;
        }
        // Under the lock, so that nobody reads an event from memory while the head is still below it.
        self.head.send_replace(last.position);
        drop(recent);

        let watched = self.watched.lock();
        if !watched.is_empty() {
            events
                .iter()
                .filter_map(|event| watched.get(&event.stream))
                .for_each(|sender| sender.send_replace(()));
        }
    }

    /// Moves the head past events that another node committed, without keeping them.
    pub(crate) fn jump(&self, head: Position) {
        let mut recent = self.recent.write();
        *recent = Recent { after: head, events: VecDeque::new(), bytes: 0, max_bytes: recent.max_bytes };
        self.head.send_replace(head);
        drop(recent);
        self.watched.lock().values().for_each(|sender| sender.send_replace(()));
    }

    pub fn blanked(&self) -> Blanked {
        *self.blanked.lock()
    }

    /// Some events up to this position have been erased or pruned.
    pub(crate) fn forget(&self, through: Position) {
        let mut recent = self.recent.write();
        while let Some(oldest) = recent.events.pop_front_if(|event| event.position <= through) {
            recent.bytes -= oldest.weight();
            recent.after = oldest.position;
        }
        let mut blanked = self.blanked.lock();
        *blanked = Blanked { times: blanked.times + 1, through: blanked.through.max(through) };
    }

    /// Whether anyone waits for a commit.
    pub(crate) fn is_followed(&self) -> bool {
        self.head.receiver_count() > 0 || !self.watched.lock().is_empty()
    }

    /// `None` when memory does not reach back that far.
    pub(crate) fn read(&self, after: Position, filter: &Filter, limit: Limit) -> Option<Page> {
        let recent = self.recent.read();
        if after < recent.after {
            return None;
        }
        let mut page = PageBuilder::new(after, limit);
        for event in recent.events.range(recent.events.partition_point(|event| event.position <= after)..) {
            if !page.step(event.position, filter.passes(event).then(|| event.clone())) {
                break;
            }
        }
        Some(page.finish_at(self.head()))
    }

    pub async fn wait_past(&self, position: Position) {
        _ = self.head.subscribe().wait_for(|&head| head > position).await;
    }

    pub(crate) fn watch(&self, stream: &Arc<str>) -> StreamWatch<'_> {
        let changes = self.watched.lock().entry(stream.clone()).or_default().subscribe();
        StreamWatch { feed: self, stream: stream.clone(), changes: Some(changes) }
    }
}

/// Sees each commit to one stream since it was made.
pub(crate) struct StreamWatch<'a> {
    feed: &'a Feed,
    stream: Arc<str>,
    changes: Option<watch::Receiver<()>>,
}

impl StreamWatch<'_> {
    pub async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            _ = changes.changed().await;
        }
    }
}

impl Drop for StreamWatch<'_> {
    fn drop(&mut self) {
        let mut watched = self.feed.watched.lock();
        // Under the lock, or two last watchers could each leave the entry to the other.
        self.changes = None;
        if watched.get(&self.stream).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.stream);
        }
    }
}
