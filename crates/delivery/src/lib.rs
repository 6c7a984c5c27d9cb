//! Delivers the log to destinations. The scheduler in `onceward-core` decides; this crate carries out.

mod config;
mod driver;
mod fleet;
mod handle;
mod http;

pub use config::{Destination, DestinationConfig, KnownSource, Start};
pub use fleet::{Fleet, StartError};
pub use handle::{Handle, Stopped};

pub use crate::http::HttpTarget;
