//! Outbox sources: rows that an application inserts beside its own writes become events, with no dual write.
//!
//! A row is confirmed, deleted or marked only after the log has committed it. So it may be read twice, and its id makes
//! the second a duplicate.

mod config;
mod fleet;
mod outbox;
mod pgoutput;
mod poll;
mod row;
mod slot;
mod table;
mod trouble;
mod wal;

pub use config::{OutboxConfig, Settings};
pub use fleet::Outboxes;
pub use outbox::Outbox;
pub use slot::{forget_slots, left_slots};
