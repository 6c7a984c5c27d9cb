//! What a breaker has done, which is also all of it that outlives a restart.

use std::collections::VecDeque;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::State;
use crate::wire::Time;

const KEPT: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The latest, oldest first.
    pub changes: VecDeque<Change>,
    /// The change that opened it, until it closes. A long outage pushes that one out of `changes`.
    pub outage: Option<Change>,
    /// How often it has gone from closed to open.
    pub outages: u64,
    /// A person keeps it in its state.
    pub held: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "BreakerChange")]
pub struct Change {
    /// From 1.
    pub number: u64,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub from: State,
    pub state: State,
    pub cause: String,
}

impl History {
    pub fn drop_quotes(&mut self) {
        self.changes
            .iter_mut()
            .chain(&mut self.outage)
            .for_each(|change| crate::trace::drop_quote(&mut change.cause));
    }

    pub(super) fn record(&mut self, time: Timestamp, state: State, cause: String) {
        let (number, from) =
            self.changes.back().map_or((1, State::Closed), |last| (last.number + 1, last.state));
        let change = Change { number, time, from, state, cause };
        if state == State::Closed {
            self.outage = None;
        } else if from == State::Closed {
            (self.outage, self.outages) = (Some(change.clone()), self.outages + 1);
        }
        if self.changes.len() == KEPT {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
    }
}
