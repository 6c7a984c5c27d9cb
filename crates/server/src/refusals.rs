//! The latest refused requests. They stay in memory and have no bodies, so a flood of forgeries fills nothing.

use std::collections::VecDeque;

use onceward_core::trace::TraceEntry;
use parking_lot::Mutex;

const KEPT: usize = 1000;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<VecDeque<TraceEntry>>);

impl Refusals {
    pub fn record(&self, entry: TraceEntry) {
        let mut ring = self.0.lock();
        if ring.len() == KEPT {
            ring.pop_front();
        }
        ring.push_back(entry);
    }

    /// Oldest first: all, or those that claimed one id.
    pub fn list(&self, event_id: Option<&str>) -> Vec<TraceEntry> {
        self.0
            .lock()
            .iter()
            .filter(|entry| event_id.is_none() || entry.event_id.as_deref() == event_id)
            .cloned()
            .collect()
    }
}
