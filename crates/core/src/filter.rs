//! Which events a reader or a destination wants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Event, Position, Seq};

/// Text in which `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Given another pattern's text, it says whether it matches all that that one does.
    pub fn matches(&self, text: &str) -> bool {
        let Some((prefix, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_circumfix(prefix, suffix);
        between
            .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
            .is_some()
    }
}

/// An empty list lets everything through.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub sources: Vec<String>,
    pub types: Vec<Pattern>,
    pub stream_prefix: String,
    pub selection: Option<Arc<Selection>>,
}

/// The part of the log that an operator chose for a replay.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub last: Position,
    pub since: Option<Timestamp>,
    /// Not included.
    pub until: Option<Timestamp>,
    pub types: Vec<Pattern>,
    pub stream: Option<String>,
    pub positions: Option<BTreeSet<Position>>,
    /// For each stream, the first seq that is still to be delivered for the first time. A replay must not overtake it.
    pub owed: BTreeMap<Arc<str>, Seq>,
}

/// What a filter looks at, so that a store can decide before it loads a body.
#[derive(Debug, Clone, Copy)]
pub struct Heading<'a> {
    pub position: Position,
    pub source: &'a str,
    pub stream: &'a str,
    pub seq: Seq,
    pub kind: &'a str,
    pub time: Timestamp,
}

fn any_matches(types: &[Pattern], kind: &str) -> bool {
    types.is_empty() || types.iter().any(|pattern| pattern.matches(kind))
}

impl Selection {
    fn holds(&self, heading: Heading) -> bool {
        heading.position <= self.last
            && self.since.is_none_or(|since| heading.time >= since)
            && self.until.is_none_or(|until| heading.time < until)
            && any_matches(&self.types, heading.kind)
            && self.stream.as_ref().is_none_or(|stream| stream == heading.stream)
            && self.positions.as_ref().is_none_or(|positions| positions.contains(&heading.position))
            && self.owed.get(heading.stream).is_none_or(|&owed| heading.seq < owed)
    }
}

impl Filter {
    pub fn passes(&self, event: &Event) -> bool {
        let Event { position, source, stream, seq, time, content } = event;
        self.passes_heading(Heading {
            position: *position,
            source,
            stream,
            seq: *seq,
            kind: &content.kind,
            time: *time,
        })
    }

    pub fn passes_heading(&self, heading: Heading) -> bool {
        self.takes_source(heading.source)
            && heading.stream.starts_with(&self.stream_prefix)
            && any_matches(&self.types, heading.kind)
            && self.selection.as_ref().is_none_or(|selection| selection.holds(heading))
    }

    /// No later position passes.
    pub fn last(&self) -> Position {
        self.selection.as_ref().map_or(Position::MAX, |selection| selection.last)
    }

    pub fn takes_source(&self, source: &str) -> bool {
        self.sources.is_empty() || self.sources.iter().any(|wanted| wanted == source)
    }

    /// Makes `issues` pass `issues.opened` too, for providers whose own docs name the first word alone.
    pub fn cover_refinements(&mut self) {
        let bare = self.types.iter().filter(|pattern| !pattern.0.contains('.'));
        self.types.extend(bare.map(|pattern| Pattern(format!("{}.*", pattern.0))).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        for (pattern, text, expected) in [
            ("invoice.paid", "invoice.paid", true),
            ("invoice", "invoice.paid", false),
            ("invoice.*", "invoice.payment.failed", true),
            ("invoice.*", "invoiceitem.created", false),
            ("*.created", "customer.created", true),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
            ("ab*ba", "aba", false),
            ("*", "", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(text), expected, "{pattern} against {text}");
        }
    }
}
