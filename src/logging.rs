//! The server's log, on standard error.

use std::io;

use anstream::{AutoStream, ColorChoice};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Lines are written by a thread of their own, and dropped if nobody reads them: a stalled pipe must not stall the
/// gateway. Dropping the guard flushes them.
pub fn start(format: Format, level: Level) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(4096).finish(io::stderr());
    let log = tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_target(false);
    // A library's own lines repeat ours, and may quote a URL.
    let ours = Targets::new().with_target("onceward", level);
    match format {
        Format::Text => {
            log.with_ansi(AutoStream::choice(&io::stderr()) != ColorChoice::Never).finish().with(ours).init()
        }
        Format::Json => log.json().flatten_event(true).finish().with(ours).init(),
    }
    guard
}
