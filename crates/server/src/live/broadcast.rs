//! Lets readers at the same place share one read and one encoding.
//!
//! A chunk is known by where it starts. Whoever comes to that place later takes the same chunk, and so ends where the
//! first did: readers fall into step by themselves. All of it is only a cache of the log.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use lru::LruCache;
use onceward_store::{Cursor, Limit, Scope, Store, StoreError};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SetOnce},
    task::AbortHandle,
};

use super::chunk::Chunk;
use crate::http::Problem;

const CHUNK: Limit = Limit { events: 256, bytes: 256 << 10 };
const KEPT_BYTES: usize = 32 << 20;
const MAX_SUBSCRIPTIONS: u64 = 200_000;

/// What is read, in words, and from where.
type Key = (Arc<str>, u64);

pub(crate) struct Broadcast {
    store: Arc<dyn Store>,
    shelf: Mutex<Shelf>,
    places: Arc<Semaphore>,
    all_places: usize,
}

struct Shelf {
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
        let all_places = (open_files / 4 * 3).min(MAX_SUBSCRIPTIONS) as usize;
        let shelf = Mutex::new(Shelf { ready: LruCache::unbounded(), bytes: 0, coming: HashMap::new() });
        Arc::new(Self { store, shelf, places: Arc::new(Semaphore::new(all_places)), all_places })
    }

    pub fn subscriptions(&self) -> usize {
        self.all_places - self.places.available_permits()
    }

    pub(super) fn epoch(&self) -> &str {
        self.store.epoch()
    }

    pub(super) fn place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let full = || {
            format!(
                "there are {} subscribers; try again, or raise the server's limit on open files",
                self.all_places
            )
        };
        self.places.clone().try_acquire_owned().map_err(|_| Problem::unavailable("overloaded", full()))
    }

    pub(super) fn after(self: &Arc<Self>, topic: &Arc<str>, scope: &Scope, after: u64) -> Next {
        let (key, mut shelf) = ((topic.clone(), after), self.shelf.lock());
        if let Some(chunk) = shelf.ready.get(&key) {
            return Next::Ready(chunk.clone());
        }
        if let Some(coming) = shelf.coming.get(&key).and_then(Weak::upgrade) {
            return Next::Coming(coming);
        }
        let chunk = Arc::new(SetOnce::new());
        let task = tokio::spawn(self.clone().fill(key.clone(), scope.clone(), chunk.clone())).abort_handle();
        let coming = Arc::new(Coming { chunk, task, broadcast: self.clone(), key: key.clone() });
        shelf.coming.insert(key, Arc::downgrade(&coming));
        Next::Coming(coming)
    }

    async fn fill(
        self: Arc<Self>,
        key: Key,
        scope: Scope,
        slot: Arc<SetOnce<Result<Arc<Chunk>, StoreError>>>,
    ) {
        let page = Cursor::new(self.store.clone(), scope.clone(), key.1).next(CHUNK).await;
        let chunk = page.map(|page| Arc::new(Chunk::new(&page, &scope, self.epoch())));
        let mut shelf = self.shelf.lock();
        shelf.coming.remove(&key);
        if let Ok(chunk) = &chunk {
            shelf.bytes += chunk.weight();
            shelf.bytes -= shelf.ready.put(key, chunk.clone()).map_or(0, |twin| twin.weight());
        }
        while shelf.bytes > KEPT_BYTES
            && let Some((_, oldest)) = shelf.ready.pop_lru()
        {
            shelf.bytes -= oldest.weight();
        }
        drop(shelf);
        _ = slot.set(chunk);
    }
}
