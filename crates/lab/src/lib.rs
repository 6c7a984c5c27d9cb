//! Shows whether a webhook consumer's effects happen once.
//!
//! A [`Lab`] holds a story and ways to read its effects. [`run`] delivers the story cleanly, then under faults, and
//! compares. [`booking`] is the built-in story, which needs no file.

pub mod booking;
mod consumer;
mod file;
mod http_server;
mod identity;
pub mod init;
mod mailbox;
mod probe;
pub mod report;
mod run;
mod schedule;
mod sender;
mod shell;
mod signer;
mod template;
mod values;

pub use file::Lab;
pub use run::{Options, Progress, run};

/// Why a run cannot reach a verdict: the cause, then the mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inconclusive(String);

/// The outer errors repeat a URL, which may hold a secret.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
