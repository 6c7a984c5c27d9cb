//! The one way to follow the log. Catching up and being live are the same loop; a slow reader just reads from disk.

use std::sync::Arc;

use onceward_core::{Filter, Page};

use crate::{Limit, Store, StoreError};

#[derive(Debug, Clone)]
pub enum Scope {
    /// Offsets are positions.
    Log(Arc<Filter>),
    /// Offsets are seqs.
    Stream(Arc<str>),
}

pub struct Cursor {
    store: Arc<dyn Store>,
    scope: Scope,
    after: u64,
}

impl Cursor {
    pub fn new(store: Arc<dyn Store>, scope: Scope, after: u64) -> Self {
        Self { store, scope, after }
    }

    /// Reads what is there now, which may be nothing.
    pub async fn read(&mut self, limit: Limit) -> Result<Page, StoreError> {
        let page = match &self.scope {
            Scope::Log(filter) => match self.store.feed().read(self.after, filter, limit) {
                Some(page) => page,
                None => self.store.read_log(self.after, filter.clone(), limit).await?,
            },
            Scope::Stream(stream) => self.store.read_stream(stream.clone(), self.after, limit).await?,
        };
        self.after = page.next;
        Ok(page)
    }

    /// Waits until the cursor can move, if only past filtered events. Dropping the future loses nothing.
    pub async fn next(&mut self, limit: Limit) -> Result<Page, StoreError> {
        let (store, before) = (self.store.clone(), self.after);
        let Scope::Stream(stream) = &self.scope else {
            store.feed().wait_past(before).await;
            return self.read(limit).await;
        };
        // Watching starts before the read, so that a commit between the two is not missed.
        let mut watch = store.feed().watch(stream);
        loop {
            let page = self.read(limit).await?;
            if page.next > before {
                return Ok(page);
            }
            watch.changed().await;
        }
    }
}
