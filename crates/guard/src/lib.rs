//! Guards: local proxies that give a program in any language a timeout, a cap on concurrent calls, a circuit breaker
//! and a fallback around one dependency.

mod cache_rules;
mod config;
mod guards;
mod last_good;
mod proxy;
mod relay;
mod upload;

pub use config::{GuardConfig, Settings};
pub use guards::{Guards, ListenError};
pub use proxy::{Ending, Guard};
