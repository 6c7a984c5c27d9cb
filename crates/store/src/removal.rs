//! Taking data out of the store. An event's row stays, so its id, its seq and its stream's head do too.

use std::sync::Arc;

use onceward_core::{Absence, Content, Filter, Position};

use crate::{Cursor, Limit, Notes, Scope, Store, StoreError};

/// No event past the position in the note `through` is pruned.
const HORIZON: Notes<Position> = Notes::of_kind("pruned");
pub(crate) const ERASED_CAUSE: &str = "its cause was erased";
pub(crate) const TRACE_ROWS_A_STEP: usize = 2000;
pub(crate) const WITHHELD_A_PAGE: usize = 32;

pub enum Removal {
    /// Their bodies, headers and traces. An erasure also takes the causes of their failures.
    Events(Vec<Position>, Absence),
    /// The same of one that is not in the log.
    Withheld(WithheldKey),
    /// Only their traces, and the causes of their failures.
    Attempts(Vec<Position>),
    /// Every cause that holds this text.
    Causes(String),
}

/// Its id and its source.
pub type WithheldKey = (String, String);

pub struct WithheldContent {
    pub source: String,
    pub stream: String,
    pub content: Content,
}

impl WithheldContent {
    pub fn key(&self) -> WithheldKey {
        (self.content.id.clone(), self.source.clone())
    }
}

impl dyn Store {
    async fn pruned_through(&self) -> Result<Position, StoreError> {
        Ok(HORIZON.load(self).await?.remove("through").unwrap_or(0))
    }

    /// `positions` rise. Only one node may prune at a time.
    pub async fn prune(&self, positions: Vec<Position>) -> Result<(), StoreError> {
        let Some(&last) = positions.last() else { return Ok(()) };
        if last > self.pruned_through().await? {
            HORIZON.save(self, "through", &last).await?;
        }
        self.remove(Removal::Events(positions, Absence::Pruned)).await
    }

    /// Fails if an event past `after` that passes the filter is pruned.
    pub async fn must_be_whole(
        self: Arc<Self>,
        filter: Arc<Filter>,
        mut after: Position,
    ) -> Result<(), StoreError> {
        let last = self.pruned_through().await?.min(filter.last()).min(self.feed().head());
        let mut cursor = Cursor::whole(self, Scope::Log(filter), after);
        while after < last {
            after = cursor.read(Limit { events: 1000, bytes: 4 << 20 }).await?.next;
        }
        Ok(())
    }
}
