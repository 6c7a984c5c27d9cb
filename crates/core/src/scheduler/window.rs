//! Counts the events that a destination holds in memory.

use std::collections::BTreeSet;

use crate::{Event, Position};

/// The budget for events taken at the cursor, and again for backlogs, so that neither can starve the other.
const BUDGET_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub(super) struct Window {
    /// The events taken at the cursor.
    pub pending: BTreeSet<Position>,
    pending_bytes: usize,
    backlog_bytes: usize,
}

impl Window {
    pub fn hold_from_cursor(&mut self, event: &Event) {
        self.pending.insert(event.position);
        self.pending_bytes += event.weight();
    }

    pub fn hold_from_backlog(&mut self, event: &Event) {
        self.backlog_bytes += event.weight();
    }

    pub fn release(&mut self, event: &Event) {
        let bytes = if self.pending.remove(&event.position) {
            &mut self.pending_bytes
        } else {
            &mut self.backlog_bytes
        };
        *bytes -= event.weight();
    }

    pub fn has_room_at_cursor(&self) -> bool {
        self.pending_bytes < BUDGET_BYTES
    }

    pub fn has_room_for_backlog(&self) -> bool {
        self.backlog_bytes < BUDGET_BYTES
    }
}
