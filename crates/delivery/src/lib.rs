//! Delivers the log to destinations. The scheduler in `onceward-core` decides; this crate carries out.

mod config;
mod driver;
mod fleet;
mod handle;
mod http;
mod journal;
mod orphans;
mod replays;
mod walk;

pub use config::{Destination, DestinationConfig, KnownSource, Start};
pub use fleet::{Fleet, StartError};
pub use handle::{Handle, Stopped};
pub use journal::{DURATION_BOUNDS, Tally};
pub use orphans::Orphans;
pub use replays::ReplayError;

pub use crate::http::{Envelope, HttpTarget};
