//! Turns a provider's request into a verified event: checks the signature, then finds the id, type and stream.

mod config;
mod pointers;
mod selector;
mod source;

pub use config::SourceConfig;
pub use source::{Received, Refused, Request, Source};
