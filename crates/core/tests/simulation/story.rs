//! What happened in one run.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Write},
};

pub type Counts = BTreeMap<&'static str, u64>;

pub struct Story {
    /// Empty unless it is told, which takes most of a run's time.
    pub text: String,
    pub counts: Counts,
    is_told: bool,
}

impl Story {
    pub fn new(is_told: bool) -> Self {
        Self { text: String::new(), counts: Counts::new(), is_told }
    }

    pub fn note(&mut self, turn: &'static str, detail: impl Debug) {
        *self.counts.entry(turn).or_default() += 1;
        if self.is_told {
            writeln!(self.text, "{turn}: {detail:?}").unwrap();
        }
    }
}
