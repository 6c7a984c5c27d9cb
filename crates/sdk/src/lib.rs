//! Onceward for Rust programs: a `client` that appends and subscribes, an [`inbox`] that makes a delivery take effect
//! once, and a circuit [`breaker`].

pub mod breaker;
#[cfg(feature = "client")]
pub mod client;
pub mod inbox;
