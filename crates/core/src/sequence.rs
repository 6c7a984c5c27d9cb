//! Putting a source's events in the order of the producer's own numbers. Every store decides with this.

use std::sync::Arc;

use jiff::Timestamp;

use crate::StreamHead;

/// What a webhook says of its place in its stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Numbering {
    /// Its source names no `sequence`.
    #[default]
    ByArrival,
    /// From 1.
    Given(u64),
    Missing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    Next,
    /// It waits for the events before it.
    Held,
    /// It can never have a place in its stream, for this reason.
    SetAside(String),
}

/// Where a stream stands in its producer's numbering.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Turn {
    /// The number that is due.
    pub number: u64,
    pub is_closed: bool,
}

/// What an operator does about a stream's events that are not in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Go on without the numbers that are missing before the first held event.
    SkipGap,
    /// Put the set-aside events into a stream beside theirs.
    DeliverAside,
    /// Stop listing them. They are kept, so their copies stay duplicates.
    DismissAside,
}

/// The events of one stream that are held, or of those that are set aside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Withheld {
    pub source: Arc<str>,
    pub stream: Arc<str>,
    pub events: u64,
    pub since: Timestamp,
    pub first_id: String,
    pub reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// These numbers have not come, both included.
    Gap(u64, u64),
    SetAside(String),
}

/// The largest that every JSON reader keeps exactly.
const MAX_NUMBER: u64 = 1 << 53;

pub const AFTER_TERMINAL: &str = "a terminal event has closed its stream";

/// The stream that set-aside events are released into.
pub fn aside_stream(stream: &str) -> Arc<str> {
    format!("{stream}~aside").into()
}

impl Numbering {
    /// From the value that `sequence` names.
    pub fn parse(text: Option<&str>) -> Self {
        let number = text.and_then(|text| text.trim().trim_end_matches(".0").parse().ok());
        number.filter(|number| (1..=MAX_NUMBER).contains(number)).map_or(Self::Missing, Self::Given)
    }

    pub fn number(self) -> Option<u64> {
        if let Self::Given(number) = self { Some(number) } else { None }
    }
}

impl Reason {
    /// `first_held` is the lowest number of the stream's held events.
    pub fn gap(turn: Turn, first_held: Option<u64>) -> Self {
        Self::Gap(turn.number, first_held.unwrap_or(0).saturating_sub(1).max(turn.number))
    }
}

impl Turn {
    /// `skipped` is how many numbers operators have gone on without. `seq` has no gaps, and so trails by as many.
    pub fn of(head: Option<&StreamHead>, skipped: u64) -> Self {
        Self {
            number: head.map_or(0, |head| head.seq) + skipped + 1,
            is_closed: head.is_some_and(|head| head.closed),
        }
    }

    /// `is_taken` says that a held event has the same number.
    pub fn place(self, numbering: Numbering, is_taken: bool) -> Placement {
        match numbering {
            _ if self.is_closed => Placement::SetAside(AFTER_TERMINAL.into()),
            Numbering::ByArrival => Placement::Next,
            Numbering::Missing => Placement::SetAside(
                "where `sequence` points it has no whole number from 1 up, or one that is too large".into(),
            ),
            Numbering::Given(number) if number < self.number || is_taken => {
                Placement::SetAside(format!("its number, {number}, is another event's or was skipped"))
            }
            Numbering::Given(number) if number == self.number => Placement::Next,
            Numbering::Given(_) => Placement::Held,
        }
    }
}

/// Words a gap.
pub fn missing(first: u64, last: u64) -> String {
    if first == last { format!("number {first}") } else { format!("numbers {first} to {last}") }
}
