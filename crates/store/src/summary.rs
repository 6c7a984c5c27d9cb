//! An event without its body, and what the trace says of it.

use std::sync::Arc;

use jiff::Timestamp;
use onceward_core::{
    API_SOURCE, Heading, Position, Seq, StreamHead,
    trace::{Arrival, Authenticity, TraceEntry, TraceKind, TraceResult},
};

pub struct Summary {
    pub position: Position,
    pub source: Arc<str>,
    pub stream: Arc<str>,
    pub seq: Seq,
    pub id: String,
    pub kind: String,
    pub time: Timestamp,
    pub terminal: bool,
    pub arrival: Arrival,
}

impl Summary {
    pub fn heading(&self) -> Heading<'_> {
        let Self { position, source, stream, seq, kind, time, .. } = self;
        Heading { position: *position, source, stream, seq: *seq, kind, time: *time }
    }

    /// For the last event of a stream.
    pub fn into_head(self) -> StreamHead {
        StreamHead { source: self.source, seq: self.seq, closed: self.terminal, last_time: self.time }
    }

    pub fn entry(&self, time: Timestamp, result: TraceResult) -> TraceEntry {
        let entry = TraceEntry::new(time, result, self.source.clone(), Some(self.id.clone()));
        // An appended event, or an outbox's, has no signature.
        let was_verified =
            entry.kind == TraceKind::Arrival && &*self.source != API_SOURCE && self.arrival.secret.is_some();
        let (stream, seq, position) = (Some(self.stream.clone()), Some(self.seq), Some(self.position));
        TraceEntry {
            event_type: Some(self.kind.clone()),
            stream,
            seq,
            position,
            signature: was_verified.then_some(Authenticity::Valid),
            ..entry
        }
    }

    /// It needs no row in the trace, since the event's own row tells it.
    pub fn first_arrival(&self) -> TraceEntry {
        let Arrival { secret, note } = self.arrival.clone();
        TraceEntry { attempt: Some(1), secret, cause: note, ..self.entry(self.time, TraceResult::New) }
    }
}

/// The one entry of an event that is not in the log.
pub(crate) fn withheld_entry(
    id: &str,
    time: Timestamp,
    is_held: bool,
    source: Arc<str>,
    secret: Option<u32>,
) -> TraceEntry {
    let entry = TraceEntry::new(
        time,
        if is_held { TraceResult::Held } else { TraceResult::SetAside },
        source,
        Some(id.into()),
    );
    TraceEntry { secret, signature: secret.map(|_| Authenticity::Valid), ..entry }
}
