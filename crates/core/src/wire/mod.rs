//! The JSON that the server and its clients exchange.

mod event;
mod operations;

pub use event::{ReadEvent, ReadPage, write_event};
pub use operations::{
    Affected, Attempts, DestinationStatus, Mend, SourceStatus, Status, Stuck, StuckKind, StuckList,
};
