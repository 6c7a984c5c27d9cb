//! Buttons, and which of them stand beside something that waits.

use std::collections::BTreeSet;

use onceward_core::wire::{Stuck, StuckKind};

use crate::text::Count;

/// A form that posts to `/console/act`.
#[derive(Clone)]
pub struct Button {
    pub label: String,
    pub fields: Vec<(&'static str, String)>,
    /// What is lost by it, to be agreed to first.
    pub warning: Option<String>,
    /// Where to go afterwards, if not to the same page.
    pub back: Option<String>,
}

impl Button {
    pub fn new(label: impl ToString, action: &str, name: &str) -> Self {
        Self {
            label: label.to_string(),
            fields: vec![("do", action.into()), ("name", name.into())],
            warning: None,
            back: None,
        }
    }

    pub fn with(mut self, field: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.fields.extend(values.into_iter().map(|value| (field, value.to_string())));
        self
    }

    pub fn warns(self, warning: impl ToString) -> Self {
        Self { warning: Some(warning.to_string()), ..self }
    }
}

const SKIPPED: &str = "the failing event becomes a dead letter, and the stream goes on without it.";
const GAP: &str = "the stream goes on without the missing events. If they come later, they are set aside.";

pub trait Remedies {
    /// Its state in words, and its tone.
    fn badge(&self) -> (&'static str, &'static str);
    fn buttons(&self) -> Vec<Button>;
}

impl Remedies for Stuck {
    fn badge(&self) -> (&'static str, &'static str) {
        match self.kind {
            StuckKind::Damaged => ("Damaged", "bad"),
            StuckKind::Unattended => ("Unattended", "warn"),
            StuckKind::Paused => ("Paused", "warn"),
            StuckKind::Breaker => ("Breaker open", "bad"),
            StuckKind::Orphaned => ("Orphaned", "warn"),
            StuckKind::Projection => ("Projection stopped", "bad"),
            StuckKind::Outbox => ("Outbox stopped", "bad"),
            StuckKind::Exhausted => ("Out of retries", "bad"),
            StuckKind::Gap => ("Gap", "warn"),
            StuckKind::SetAside => ("Set aside", "warn"),
            StuckKind::Retrying => ("Retrying", "plain"),
        }
    }

    fn buttons(&self) -> Vec<Button> {
        let button = |label, action| {
            Button::new(label, action, &self.name).with("stream", &self.stream).with("seen", &self.seen)
        };
        let here = |loss| format!("In {}, {loss}", self.stream.as_deref().unwrap_or_default());
        match self.kind {
            StuckKind::Damaged | StuckKind::Unattended => vec![],
            StuckKind::Paused => vec![button("Resume", "resume")],
            StuckKind::Breaker => vec![button("Close breaker", "close")],
            StuckKind::Orphaned => vec![
                button("Forget", "forget")
                    .warns("It loses its place and its dead letters, and never gets the events that wait."),
            ],
            StuckKind::Projection => {
                let skip = self.position.map(|at| {
                    button("Skip event", "skip-event")
                        .with("position", [at])
                        .warns("Its tables will never reflect this event.")
                });
                [button("Retry", "retry-projection")].into_iter().chain(skip).collect()
            }
            StuckKind::Outbox if self.mend.ends_with("--dropped") => {
                vec![button("I have dropped it", "forget-slots")]
            }
            StuckKind::Outbox => vec![
                button("Retry", "retry-outbox")
                    .warns("If its slot was lost, it goes on without the rows that have left the table."),
            ],
            StuckKind::Exhausted | StuckKind::Retrying => {
                vec![button("Retry now", "retry"), button("Skip event", "skip").warns(here(SKIPPED))]
            }
            StuckKind::Gap => vec![button("Skip gap", "skip_gap").warns(here(GAP))],
            StuckKind::SetAside => vec![
                button("Deliver aside", "deliver_aside"),
                button("Dismiss", "dismiss_aside")
                    .warns(here("no destination will ever get the events that are set aside.")),
            ],
        }
    }
}

/// For each destination or source at which several streams wait alike. No skip takes in a stream that is still being retried.
pub fn in_bulk(rows: &[Stuck]) -> Vec<Button> {
    let mut buttons = Vec::new();
    for name in BTreeSet::from_iter(rows.iter().map(|row| &row.name)) {
        let of = |kind| Vec::from_iter(rows.iter().filter(|row| row.name == *name && row.kind == kind));
        if of(StuckKind::Retrying).len() + of(StuckKind::Exhausted).len() > 1 {
            buttons.push(Button::new(format!("Retry all at {name}"), "retry", name));
        }
        for (kind, action, verb, which, loss) in [
            (StuckKind::Exhausted, "skip", "Skip", " out of retries", Some(SKIPPED)),
            (StuckKind::Gap, "skip_gap", "Skip the gap", "", Some(GAP)),
            (StuckKind::SetAside, "deliver_aside", "Deliver aside", "", None),
        ] {
            let rows = of(kind);
            let streams = rows.len().of("stream");
            let button = Button::new(format!("{verb} in these {streams}{which} at {name}"), action, name)
                .with("stream", rows.iter().flat_map(|row| &row.stream))
                .with("seen", rows.iter().flat_map(|row| &row.seen));
            let warning = loss.map(|loss| format!("In each of {streams}, {loss}"));
            buttons.extend((rows.len() > 1).then_some(Button { warning, ..button }));
        }
    }
    buttons
}
