//! What can go wrong, with the mend.

use std::{process, thread};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file} is damaged: {cause}; check its disk, and go back to a backup with `onceward restore FILE`")]
pub struct Damage {
    pub file: String,
    pub cause: String,
}

/// The store cannot do this now. Nothing that it acknowledged is affected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store's disk is full; free some space, and it goes on by itself")]
    Full,
    #[error("the store is closing; try again when the server is back")]
    Closed,
    #[error("the store failed: {0}; check its disk for space, limits and faults")]
    Failed(String),
    #[error(transparent)]
    Damaged(Damage),
    #[error(
        "{0} is damaged in its index, and no event is lost; stop the server and start it, which makes the index again"
    )]
    DamagedIndex(String),
    #[error("the store's database cannot be used now: {0}; it is tried again by itself")]
    Away(String),
    #[error(
        "the node that does the {0} has stopped answering; in a few seconds, see whether this took effect"
    )]
    Unanswered(String),
    #[error("[retention] has pruned the next events, up to {after}, so what follows would not be whole")]
    Pruned {
        /// A position, or for a stream a seq.
        after: u64,
    },
    #[error("another node has taken this work over")]
    Fenced,
    #[error(
        "the store's database has been replaced, or has gone back in time; stop every node, run `onceward restore`, and start them"
    )]
    Replaced,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another server is using {0}; stop that one first, or name another store")]
    InUse(String),
    #[error("{path} has format version {found}, and this release reads up to {known}; upgrade Onceward")]
    Newer { path: String, found: usize, known: usize },
    #[error("{0} is not an Onceward store; name another file, or one that does not exist yet")]
    Foreign(String),
    #[error(transparent)]
    Damaged(Damage),
    #[error("{path} cannot be opened: {cause}; check that its folder exists, is writable and has space")]
    Unusable { path: String, cause: String },
    #[error(
        "{path} has been moved to {to}; set `store` to that. To go back to the file, as it was then, delete {path}.moved"
    )]
    Moved { path: String, to: String },
    #[error("the store cannot be opened: {cause}; {mend}")]
    Database { cause: String, mend: String },
}

/// Held by a thread or task that the promises rest on. If it panics the process ends, and a restart carries on from
/// the log; left running, the server would acknowledge events that nothing delivers.
pub struct StopOnPanic;

impl Drop for StopOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}
