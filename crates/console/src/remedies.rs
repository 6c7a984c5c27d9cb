//! Buttons, and which of them stand beside something that waits.

use onceward_core::wire::{Stuck, StuckKind};

use crate::text::Count;

/// A form that posts to `/console/act`.
#[derive(Clone)]
pub struct Button {
    pub label: String,
    pub fields: Vec<(&'static str, String)>,
    /// What is lost by it, to be agreed to first.
    pub warning: Option<&'static str>,
}

impl Button {
    pub fn new(label: impl ToString, action: &str, name: &str) -> Self {
        Self {
            label: label.to_string(),
            fields: vec![("do", action.into()), ("name", name.into())],
            warning: None,
        }
    }

    pub fn with(mut self, field: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.fields.extend(values.into_iter().map(|value| (field, value.to_string())));
        self
    }

    pub fn warns(self, warning: &'static str) -> Self {
        Self { warning: Some(warning), ..self }
    }
}

const SKIPPED: &str = "The event becomes a dead letter, and its stream goes on without it.";
const GAP: &str = "The stream goes on without the missing events. If they come later, they are set aside.";

pub trait Remedies {
    /// Its state in words, and its tone.
    fn badge(&self) -> (&'static str, &'static str);
    fn buttons(&self) -> Vec<Button>;
}

impl Remedies for Stuck {
    fn badge(&self) -> (&'static str, &'static str) {
        match self.kind {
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
        let button = |label, action| Button::new(label, action, &self.name).with("stream", &self.stream);
        match self.kind {
            StuckKind::Unattended => vec![],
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
                vec![button("Retry now", "retry"), button("Skip event", "skip").warns(SKIPPED)]
            }
            StuckKind::Gap => vec![button("Skip gap", "skip_gap").warns(GAP)],
            StuckKind::SetAside => vec![
                button("Deliver aside", "deliver_aside"),
                button("Dismiss", "dismiss_aside").warns("No destination will ever get these events."),
            ],
        }
    }
}

/// For each destination or source at which several streams wait alike.
pub fn in_bulk(rows: &[Stuck]) -> Vec<Button> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let kind = if row.kind == StuckKind::Exhausted { StuckKind::Retrying } else { row.kind };
        groups.entry((&row.name, kind)).or_default().extend(&row.stream);
    }
    let buttons =
        groups.into_iter().filter(|(_, streams)| streams.len() > 1).flat_map(|((name, kind), streams)| {
            match kind {
                StuckKind::Retrying => vec![
                    Button::new(format!("Retry all at {name}"), "retry", name),
                    // Only those that were seen, since a skip cannot be taken back.
                    Button::new(
                        format!("Skip in these {} at {name}", streams.len().of("stream")),
                        "skip",
                        name,
                    )
                    .with("stream", streams)
                    .warns(SKIPPED),
                ],
                StuckKind::Gap => vec![
                    Button::new(
                        format!("Skip these {} at {name}", streams.len().of("gap")),
                        "skip_gap",
                        name,
                    )
                    .with("stream", streams)
                    .warns(GAP),
                ],
                StuckKind::SetAside => vec![
                    Button::new(
                        format!("Deliver aside in these {} at {name}", streams.len().of("stream")),
                        "deliver_aside",
                        name,
                    )
                    .with("stream", streams),
                ],
                _ => vec![],
            }
        });
    buttons.collect()
}
