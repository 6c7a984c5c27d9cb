//! What destinations are still owed, which retention must leave alone.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use onceward_core::{Filter, Heading, Position, Seq, scheduler::Track};
use onceward_store::{Store, StoreError};

use crate::{
    orphans::FILTERS,
    replays::{dead_positions, running_selections},
};

/// The events that one reader of the log has yet to get.
#[derive(Default)]
pub struct Debt {
    filter: Filter,
    cursor: Position,
    waiting: HashMap<Arc<str>, Seq>,
    /// Those in flight or failing, and dead letters.
    positions: BTreeSet<Position>,
}

impl Debt {
    pub fn after(cursor: Position, filter: Filter) -> Self {
        Self { filter, cursor, ..Self::default() }
    }

    /// Those of destinations, in the configuration or not, and of their replays.
    pub async fn of_destinations(store: &dyn Store) -> Result<Vec<Self>, StoreError> {
        let mut debts = Vec::new();
        for (name, filter) in FILTERS.load(store).await? {
            let saved = store.load_progress(Track::live(&*name)).await?.unwrap_or_default();
            // Second, so that an event which is given up meanwhile is in one of the two.
            let mut positions = dead_positions(store, &name.into()).await?;
            positions.extend(saved.place.pending);
            positions.extend(saved.waiting.iter().filter_map(|row| Some(row.failure.as_ref()?.position)));
            let waiting = saved.waiting.into_iter().map(|row| (row.stream, row.next_seq)).collect();
            debts.push(Self { filter, cursor: saved.place.cursor, waiting, positions });
        }
        let of_replay = |(after, selection)| {
            Self::after(after, Filter { selection: Some(selection), ..Filter::default() })
        };
        debts.extend(running_selections(store).await?.into_iter().map(of_replay));
        Ok(debts)
    }

    pub fn covers(&self, event: Heading) -> bool {
        let is_ahead = event.position > self.cursor
            || self.waiting.get(event.stream).is_some_and(|&next| event.seq >= next);
        self.positions.contains(&event.position) || (is_ahead && self.filter.passes_heading(event))
    }
}
