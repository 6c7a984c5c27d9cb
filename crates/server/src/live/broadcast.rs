//! Lets readers at the same place share one read and one encoding.
//!
//! A chunk is known by where it starts. Whoever comes to that place later takes the same chunk, and so ends where the
//! first did: readers fall into step by themselves. All of it is only a cache of the log.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use lru::LruCache;
use onceward_core::Page;
use onceward_store::{Cursor, Limit, Scope, Store, StoreError};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SetOnce},
    task::AbortHandle,
    time::{Instant, sleep_until},
};

use super::chunk::Chunk;
use crate::http::Problem;

const CHUNK: Limit = Limit { events: 256, bytes: 256 << 10 };
const KEPT_BYTES: usize = 32 << 20;
const MAX_SUBSCRIPTIONS: usize = 200_000;
/// Twice what a write to a socket costs, so that a crowd leaves half of the time to those who append.
const PAUSE_PER_READER: Duration = Duration::from_micros(10);
const LONGEST_GATHERING: Duration = Duration::from_millis(100);
/// Fewer readers than this would pause for less than a timer can measure.
const CROWD: u32 = 100;
/// A chunk with this many events shows that they come in a rush.
const RUSH: usize = 3;

/// What is read, in words, and from where.
type Key = (Arc<str>, u64);

pub(crate) struct Broadcast {
    store: Arc<dyn Store>,
    shelf: Mutex<Shelf>,
    sockets: Arc<Semaphore>,
    subscriptions: Arc<Semaphore>,
}

struct Shelf {
    /// How often events had been erased or pruned when it was last emptied.
    blankings: u64,
    ready: LruCache<Key, Arc<Chunk>>,
    bytes: usize,
    coming: HashMap<Key, Weak<Coming>>,
}

/// A chunk that a task is reading or waiting for. The task is its own, so that no stalled reader can hold it up.
pub(super) struct Coming {
    chunk: Arc<SetOnce<Result<Arc<Chunk>, StoreError>>>,
    task: AbortHandle,
    broadcast: Arc<Broadcast>,
    key: Key,
}

#[derive(Clone)]
pub(super) enum Next {
    Ready(Arc<Chunk>),
    Coming(Arc<Coming>),
}

impl Shelf {
    fn keep(&mut self, key: Key, chunk: Arc<Chunk>) {
        let weight = |(key, chunk): (Key, Arc<Chunk>)| key.0.len() + chunk.weight;
        self.bytes += weight((key.clone(), chunk.clone()));
        self.bytes -= self.ready.push(key, chunk).map_or(0, weight);
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.ready.pop_lru()
        {
            self.bytes -= weight(oldest);
        }
    }
}

impl Next {
    pub async fn wait(&self) -> Result<Arc<Chunk>, StoreError> {
        match self {
            Self::Ready(chunk) => Ok(chunk.clone()),
            Self::Coming(coming) => coming.chunk.wait().await.clone(),
        }
    }
}

impl Drop for Coming {
    fn drop(&mut self) {
        if self.chunk.initialized() {
            return;
        }
        self.task.abort();
        let mut shelf = self.broadcast.shelf.lock();
        if shelf.coming.get(&self.key).is_some_and(|coming| coming.strong_count() == 0) {
            shelf.coming.remove(&self.key);
        }
    }
}

impl Broadcast {
    /// Subscribers get three quarters of the `open_files` at most, so that they cannot keep webhooks out.
    pub fn new(store: Arc<dyn Store>, open_files: u64) -> Arc<Self> {
        let sockets = Arc::new(Semaphore::new((open_files / 4 * 3).min(MAX_SUBSCRIPTIONS as u64) as usize));
        let shelf = Mutex::new(Shelf {
            blankings: 0,
            ready: LruCache::unbounded(),
            bytes: 0,
            coming: HashMap::new(),
        });
        Arc::new(Self { store, shelf, sockets, subscriptions: Arc::new(Semaphore::new(MAX_SUBSCRIPTIONS)) })
    }

    pub fn subscriptions(&self) -> usize {
        MAX_SUBSCRIPTIONS - self.subscriptions.available_permits()
    }

    pub(super) fn epoch(&self) -> &str {
        self.store.epoch()
    }

    pub(super) fn place_for_socket(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let full = "there are too many subscribers; try again, or raise the server's limit on open files";
        self.sockets.clone().try_acquire_owned().map_err(|_| Problem::unavailable("overloaded", full))
    }

    pub(super) fn place_for_subscription(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let full = |_| {
            Problem::unavailable(
                "overloaded",
                format!("there are {MAX_SUBSCRIPTIONS} subscriptions; try again"),
            )
        };
        self.subscriptions.clone().try_acquire_owned().map_err(full)
    }

    /// `last_events` is how many the chunk before had.
    pub(super) fn after(
        self: &Arc<Self>,
        topic: &Arc<str>,
        scope: &Scope,
        after: u64,
        last_events: usize,
    ) -> Next {
        let (key, mut shelf) = ((topic.clone(), after), self.shelf.lock());
        let blankings = self.store.feed().blanked().times;
        if shelf.blankings != blankings {
            shelf.ready.clear();
            (shelf.bytes, shelf.blankings) = (0, blankings);
        }
        if let Some(chunk) = shelf.ready.get(&key) {
            return Next::Ready(chunk.clone());
        }
        if let Some(coming) = shelf.coming.get(&key).and_then(Weak::upgrade) {
            return Next::Coming(coming);
        }
        let chunk = Arc::new(SetOnce::new());
        let task = tokio::spawn(self.clone().fill(key.clone(), scope.clone(), last_events, chunk.clone()))
            .abort_handle();
        let coming = Arc::new(Coming { chunk, task, broadcast: self.clone(), key: key.clone() });
        shelf.coming.insert(key, Arc::downgrade(&coming));
        Next::Coming(coming)
    }

    async fn fill(
        self: Arc<Self>,
        key: Key,
        scope: Scope,
        last_events: usize,
        slot: Arc<SetOnce<Result<Arc<Chunk>, StoreError>>>,
    ) {
        let blanked = self.store.feed().blanked();
        let chunk = self
            .read(&key, &scope, last_events)
            .await
            .map(|page| Arc::new(Chunk::new(page, &scope, self.epoch())));
        let mut shelf = self.shelf.lock();
        shelf.coming.remove(&key);
        if let Ok(chunk) = &chunk
            && blanked == self.store.feed().blanked()
        {
            shelf.keep(key, chunk.clone());
        }
        drop(shelf);
        _ = slot.set(chunk);
    }

    /// Events that come faster than a crowd can be written to are gathered, and go out in one write for each reader.
    async fn read(&self, key: &Key, scope: &Scope, last_events: usize) -> Result<Page, StoreError> {
        let next_page = async || Cursor::whole(self.store.clone(), scope.clone(), key.1).next(CHUNK).await;
        let asked = Instant::now();
        let mut page = next_page().await?;
        let readers = || self.shelf.lock().coming.get(key).map_or(0, Weak::strong_count) as u32;
        // In a rush, those who append have only now got their turn.
        let mut due = if last_events < RUSH { asked } else { Instant::now() } + PAUSE_PER_READER * readers();
        if readers() < CROWD || due <= Instant::now() {
            return Ok(page);
        }
        for pauses in 1.. {
            if page.more {
                break;
            }
            sleep_until(due).await;
            let before = mem::replace(&mut page, next_page().await?).events.len();
            due = Instant::now() + PAUSE_PER_READER * readers();
            let is_rushing = page.events.len() > before.max(pauses);
            if !is_rushing || due > asked + LONGEST_GATHERING {
                break;
            }
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_filters_count_against_the_shelf_even_when_their_chunks_are_empty() {
        let mut shelf =
            Shelf { blankings: 0, ready: LruCache::unbounded(), bytes: 0, coming: HashMap::new() };
        let (topic, scope) = (Arc::<str>::from("x".repeat(1 << 20)), Scope::Stream("a".into()));
        for after in 0..100 {
            let page = Page { events: Vec::new(), next: after, more: false };
            shelf.keep((topic.clone(), after), Arc::new(Chunk::new(page, &scope, "")));
        }
        assert_eq!(shelf.ready.len(), 31);
    }
}
