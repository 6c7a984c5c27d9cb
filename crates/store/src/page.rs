//! How much one read gives.

use std::sync::Arc;

use onceward_core::{Event, Page, Position};

/// A filtered read gives up after this many events, and says how far it got.
pub(crate) const MAX_SCANNED: usize = 50_000;

/// A read ends at whichever comes first. It holds one event at least, however large.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub events: usize,
    pub bytes: usize,
}

/// Gathers a page up to its limit.
pub(crate) struct PageBuilder {
    page: Page,
    limit: Limit,
    bytes: usize,
    scanned: usize,
}

impl PageBuilder {
    pub fn new(after: u64, limit: Limit) -> Self {
        Self { page: Page { events: Vec::new(), next: after, more: false }, limit, bytes: 0, scanned: 0 }
    }

    /// Moves the page on to `offset`, with the event there if it is wanted. Says whether there is room for more.
    pub fn step(&mut self, offset: u64, event: Option<Arc<Event>>) -> bool {
        self.page.next = offset;
        self.scanned += 1;
        self.bytes += event.as_ref().map_or(0, |event| event.weight());
        self.page.events.extend(event);
        self.page.more = self.page.events.len() >= self.limit.events
            || self.bytes >= self.limit.bytes
            || self.scanned >= MAX_SCANNED;
        !self.page.more
    }

    pub fn is_full(&self) -> bool {
        self.page.more
    }

    pub fn has_begun(&self) -> bool {
        self.scanned > 0
    }

    pub fn cut_short(&mut self) {
        self.page.more = true;
    }

    pub fn room(&self) -> Limit {
        Limit {
            events: self.limit.events.saturating_sub(self.page.events.len()),
            bytes: self.limit.bytes.saturating_sub(self.bytes),
        }
    }

    pub fn finish(self) -> Page {
        self.page
    }

    /// For a read of the log, which knows where the log ends.
    pub fn finish_at(self, head: Position) -> Page {
        Page { more: self.page.more && self.page.next < head, ..self.page }
    }
}
