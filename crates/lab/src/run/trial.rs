//! One schedule under one key.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use serde_json::Value;

use crate::{
    identity::Identity,
    report::{Outcome, Record},
    schedule::{Cast, Scenario, Schedule, Trait},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A clean delivery, which others are compared with.
    Reference,
    /// From the catalogue or the lab file.
    Planned,
    Mixture,
    /// Confirms or shrinks what the trial with this index showed.
    RerunOf(usize),
}

pub struct Trial {
    pub index: usize,
    pub name: String,
    pub schedule: Schedule,
    pub traits: BTreeSet<Trait>,
    pub role: Role,
    pub identity: Identity,
    pub records: RefCell<Vec<Record>>,
    pub is_played: Cell<bool>,
    /// Why its fault did not come about.
    pub missed: Cell<Option<Miss>>,
    /// The latest reading of each effect, normalised.
    pub observed: Vec<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    NoMessage,
    SurvivedKill,
    AnsweredInTime,
}

impl Trial {
    pub fn new(index: usize, scenario: Scenario, role: Role, identity: Identity, cast: &Cast) -> Self {
        let (records, is_played, missed, observed) = Default::default();
        let (traits, Scenario { name, schedule }) = (scenario.schedule.traits(cast), scenario);
        Self { index, name, schedule, traits, role, identity, records, is_played, missed, observed }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn stops_consumer(&self) -> bool {
        self.has(Trait::Kill) || self.has(Trait::Restart)
    }

    pub fn is_acknowledged(&self, part: usize) -> bool {
        let counts = |record: &Record| record.signature.is_none() || record.novelty.is_some();
        self.records
            .borrow()
            .iter()
            .any(|it| it.part == Some(part) && it.result == Outcome::Acknowledged && counts(it))
    }

    /// The first event that was truly sent and never got a 2xx.
    pub fn unacknowledged(&self, cast: &Cast) -> Option<usize> {
        self.schedule
            .first_copies()
            .into_iter()
            .find(|&part| cast.is_event(part) && !self.is_acknowledged(part))
    }
}

impl Miss {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoMessage => {
                "no message reached the mailbox while the fault lasted; raise `settle` if the consumer sends later"
            }
            Self::SurvivedKill => {
                "the port still answers after a kill; keep the consumer in the foreground of `start`, or set `kill` in [consumer]"
            }
            Self::AnsweredInTime => "the handler answered before the sender could hang up",
        }
    }
}
