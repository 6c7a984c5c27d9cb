//! The JSON that the server and its clients exchange.

mod breakers;
mod erasure;
mod event;
mod inspection;
mod operations;
mod projections;
mod replays;
mod streams;

use std::borrow::Cow;

pub use breakers::{BreakerKind, BreakerStatus, Breakers, CloseBreaker};
pub use erasure::{EraseOrder, Erasure};
pub use event::{ReadEvent, ReadPage, write_event, write_event_line};
pub use inspection::{Absences, Activity, ArrivalSearch, Arrivals, Sample, SkippedGap, Story, WithheldEvent};
pub use operations::{
    Affected, Attempts, DestinationStatus, Latency, Mend, Node, OutboxStatus, SecretUse, SourceStatus,
    Status, Stuck, StuckKind, StuckList,
};
pub use projections::{FailedEvent, ProjectionState, ProjectionStatus, ProjectionTrouble, QueryAnswer};
pub use replays::{DeadLetterEntry, DeadLetters, Replay, ReplayOrder, ReplayState, Replays};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
pub use streams::{ReleaseOrder, StreamInfo, StreamList, Ticket, TicketOrder};

/// Stands for a timestamp in a JSON schema.
pub enum Time {}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}
