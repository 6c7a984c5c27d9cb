//! Counting the events that a filter passes, without reading their bodies.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use onceward_core::{Filter, Heading, Position};

use crate::{Store, StoreError};

const MAX_TYPES: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    /// It has looked as far as this.
    pub next: Position,
    pub events: u64,
    pub types: BTreeMap<String, u64>,
    pub first: Option<(Position, Timestamp)>,
    pub last: Option<(Position, Timestamp)>,
}

impl Survey {
    pub fn after(position: Position) -> Self {
        Self { next: position, ..Self::default() }
    }

    /// Goes on to the end of the log or of the filter, or until it has found `enough`.
    pub async fn finish(
        mut self,
        store: &dyn Store,
        filter: Arc<Filter>,
        enough: u64,
    ) -> Result<Self, StoreError> {
        let last = store.feed().head().min(filter.last());
        while self.next < last && self.events < enough {
            self = store.survey(self, filter.clone(), enough).await?;
        }
        Ok(self)
    }

    pub(crate) fn step(&mut self, heading: Heading, filter: &Filter) {
        self.next = heading.position;
        if !filter.passes_heading(heading) {
            return;
        }
        self.events += 1;
        self.last = Some((heading.position, heading.time));
        self.first = self.first.or(self.last);
        if let Some(count) = self.types.get_mut(heading.kind) {
            *count += 1;
        } else if self.types.len() < MAX_TYPES {
            self.types.insert(heading.kind.to_owned(), 1);
        }
    }
}
