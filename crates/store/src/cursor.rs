//! The one way to follow the log. Catching up and being live are the same loop; a slow reader just reads from disk.

use std::sync::Arc;

use onceward_core::{Absence, Event, Filter, Page};

use crate::{Limit, Store, StoreError};

/// After a longer run of pruned events, a reader is refused again further on.
const MAX_PRUNED_PAGES: usize = 200;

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
    refuses_pruned: bool,
}

fn is_pruned(event: &Arc<Event>) -> bool {
    event.content.absence() == Some(Absence::Pruned)
}

impl Cursor {
    pub fn new(store: Arc<dyn Store>, scope: Scope, after: u64) -> Self {
        Self { store, scope, after, refuses_pruned: false }
    }

    /// One that reads up to a pruned event, and there fails.
    pub fn whole(store: Arc<dyn Store>, scope: Scope, after: u64) -> Self {
        Self { refuses_pruned: true, ..Self::new(store, scope, after) }
    }

    /// Reads what is there now, which may be nothing.
    pub async fn read(&mut self, limit: Limit) -> Result<Page, StoreError> {
        let mut page = self.page_after(self.after, limit).await?;
        if let Some(index) = page.events.iter().position(is_pruned).filter(|_| self.refuses_pruned) {
            let offset = self.offset(&page.events[index]);
            if index == 0 {
                return Err(StoreError::Pruned { after: self.end_of_pruned(offset).await? });
            }
            page.events.truncate(index);
            (page.next, page.more) = (offset - 1, true);
        }
        self.after = page.next;
        Ok(page)
    }

    async fn page_after(&self, after: u64, limit: Limit) -> Result<Page, StoreError> {
        match &self.scope {
            Scope::Log(filter) => match self.store.feed().read(after, filter, limit) {
                Some(page) => Ok(page),
                None => self.store.read_log(after, filter.clone(), limit).await,
            },
            Scope::Stream(stream) => self.store.read_stream(stream.clone(), after, limit).await,
        }
    }

    fn offset(&self, event: &Event) -> u64 {
        if matches!(self.scope, Scope::Log(_)) { event.position } else { event.seq }
    }

    /// Kept events may lie between pruned ones, and a reader must not be sent past any.
    async fn end_of_pruned(&self, mut pruned: u64) -> Result<u64, StoreError> {
        for _ in 0..MAX_PRUNED_PAGES {
            let page = self.page_after(pruned, Limit { events: 1000, bytes: 1 << 20 }).await?;
            if let Some(kept) = page.events.iter().find(|event| !is_pruned(event)) {
                return Ok(self.offset(kept) - 1);
            }
            pruned = page.next;
            if !page.more {
                break;
            }
        }
        Ok(pruned)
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
