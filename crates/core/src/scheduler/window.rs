//! Counts the events that a destination holds in memory.

use std::collections::BTreeSet;

use super::LANE_BYTES;
use crate::{Event, Position};

/// Events taken at the cursor, backlogs and large events each have this much, so that none can starve the others.
const BUDGET_BYTES: usize = 24 << 20;

#[derive(Debug, Default)]
pub(super) struct Window {
    /// The events taken at the cursor.
    pub pending: BTreeSet<Position>,
    pending_bytes: usize,
    backlog_bytes: usize,
    large_bytes: usize,
}

impl Window {
    pub fn hold_from_cursor(&mut self, event: &Event) {
        self.pending.insert(event.position);
        *self.account(event, true) += event.weight();
    }

    pub fn hold_from_backlog(&mut self, event: &Event) {
        *self.account(event, false) += event.weight();
    }

    pub fn release(&mut self, event: &Event) {
        let from_cursor = self.pending.remove(&event.position);
        *self.account(event, from_cursor) -= event.weight();
    }

    fn account(&mut self, event: &Event, from_cursor: bool) -> &mut usize {
        match from_cursor {
            _ if event.weight() > LANE_BYTES => &mut self.large_bytes,
            true => &mut self.pending_bytes,
            false => &mut self.backlog_bytes,
        }
    }

    pub fn has_room_at_cursor(&self) -> bool {
        self.pending_bytes < BUDGET_BYTES
    }

    pub fn has_room_for_backlog(&self) -> bool {
        self.backlog_bytes < BUDGET_BYTES
    }

    pub fn has_room_for_large(&self) -> bool {
        self.large_bytes < BUDGET_BYTES
    }

    /// A large event that finds no room is left in the log, and only its own stream waits.
    pub fn takes(&self, event: &Event) -> bool {
        event.weight() <= LANE_BYTES || self.has_room_for_large()
    }
}
