//! The rules that keep a reader to states that really existed, however its events reach it.

use std::collections::BTreeMap;

/// More than this is left to the replay.
const MAX_BUFFERED: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub seq: u64,
    pub snapshot: bool,
    pub terminal: bool,
}

#[derive(Debug)]
pub struct Sequencer<E> {
    seq: u64,
    is_closed: bool,
    early: BTreeMap<u64, (Mark, E)>,
}

impl<E> Sequencer<E> {
    pub fn after(seq: u64) -> Self {
        Self { seq, is_closed: false, early: BTreeMap::new() }
    }

    /// The last that was applied.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The seq to ask for a replay from, while later events wait for it.
    pub fn missing(&self) -> Option<u64> {
        (!self.early.is_empty()).then_some(self.seq + 1)
    }

    /// Gives the events to apply now, in order.
    pub fn offer(&mut self, mark: Mark, event: E) -> Vec<E> {
        if self.is_closed || mark.seq <= self.seq {
            return Vec::new();
        }
        if mark.seq > self.seq + 1 && !mark.snapshot {
            self.early.entry(mark.seq).or_insert((mark, event));
            if self.early.len() > MAX_BUFFERED {
                self.early.pop_last();
            }
            return Vec::new();
        }
        let (mut due, mut next) = (Vec::new(), Some((mark, event)));
        while let Some((mark, event)) = next {
            (self.seq, self.is_closed) = (mark.seq, mark.terminal);
            due.push(event);
            next = self.early.remove(&(self.seq + 1)).filter(|_| !self.is_closed);
        }
        self.early.retain(|&seq, _| seq > self.seq && !self.is_closed);
        due
    }
}
