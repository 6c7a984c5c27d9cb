//! What a version is built by. It is stored with the version, which goes on by it after the file has changed.

use std::{borrow::Cow, collections::BTreeMap};

use onceward_core::{Event, Filter, Pattern, digest};
use serde::{Deserialize, Serialize};

use crate::sql::{Statement, split};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub sources: Vec<String>,
    pub schema: String,
    /// In the order of the file: the types, and their statements.
    pub handlers: Vec<(Vec<Pattern>, String)>,
    pub queries: BTreeMap<String, String>,
}

/// What a handler's statements may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Stream,
    Seq,
    Position,
    Source,
    Id,
    Type,
    Time,
    SchemaVersion,
    Data,
}

pub enum Bound<'a> {
    Null,
    Number(i64),
    Text(Cow<'a, str>),
}

/// One of a handler's statements.
pub struct Step {
    pub handler: usize,
    pub types: Vec<Pattern>,
    pub statement: Statement,
    pub fields: Vec<Field>,
}

impl Definition {
    /// Alike for definitions that build the same tables. Queries change nothing in them.
    pub fn digest(&self) -> String {
        digest([&*serde_json::to_vec(&(&self.sources, &self.schema, &self.handlers)).expect("plain data")])
    }

    pub fn filter(&self) -> Filter {
        let types = self.handlers.iter().flat_map(|(types, _)| types.clone()).collect();
        Filter { sources: self.sources.clone(), types, ..Filter::default() }
    }

    pub fn steps(&self) -> Vec<Step> {
        let steps = self.handlers.iter().enumerate().flat_map(|(handler, (types, sql))| {
            split(sql).into_iter().map(move |statement| {
                let fields = statement.parameters.iter().filter_map(|name| Field::named(name)).collect();
                Step { handler, types: types.clone(), statement, fields }
            })
        });
        steps.collect()
    }

    pub fn query_statements(&self) -> impl Iterator<Item = (&String, Statement)> {
        self.queries.iter().filter_map(|(name, sql)| Some((name, split(sql).pop()?)))
    }
}

impl Step {
    pub fn takes(&self, event: &Event) -> bool {
        event.content.absence().is_none()
            && self.types.iter().any(|pattern| pattern.matches(&event.content.kind))
    }
}

impl Field {
    pub const NAMES: [&str; 9] =
        ["stream", "seq", "position", "source", "id", "type", "time", "schema_version", "data"];

    pub fn named(name: &str) -> Option<Self> {
        use Field::*;
        Some(
            [Stream, Seq, Position, Source, Id, Type, Time, SchemaVersion, Data]
                [Self::NAMES.iter().position(|known| *known == name)?],
        )
    }

    pub fn of(self, event: &Event) -> Bound<'_> {
        let content = &event.content;
        match self {
            Self::Stream => Bound::Text((*event.stream).into()),
            Self::Seq => Bound::Number(event.seq.cast_signed()),
            Self::Position => Bound::Number(event.position.cast_signed()),
            Self::Source => Bound::Text((*event.source).into()),
            Self::Id => Bound::Text(content.id.as_str().into()),
            Self::Type => Bound::Text(content.kind.as_str().into()),
            // Always with its milliseconds, so that it sorts as text.
            Self::Time => Bound::Text(format!("{:.3}", event.time).into()),
            Self::SchemaVersion => Bound::Number(content.schema_version.into()),
            Self::Data if content.body.is_empty() => Bound::Null,
            // What is not JSON then fails the first statement that reads it as JSON, and never passes for absent.
            Self::Data => Bound::Text(String::from_utf8_lossy(content.json())),
        }
    }
}
