//! Delivers the log to destinations. The scheduler in `onceward-core` decides; this crate carries out.

mod amqp;
mod brokers;
mod config;
mod debts;
mod driver;
mod fleet;
mod handle;
mod http;
mod journal;
#[cfg(feature = "kafka")]
mod kafka;
mod message;
mod orphans;
mod replays;
mod target;
mod walk;

pub use config::{Destination, DestinationConfig, KnownSource, Start};
pub use debts::Debt;
pub use fleet::{BREAKERS, Fleet, StartError};
pub use handle::{Handle, Stopped};
pub use journal::{DURATION_BOUNDS, Tally};
pub use message::Envelope;
pub use orphans::Orphans;
pub use replays::ReplayError;
pub use target::Target;
