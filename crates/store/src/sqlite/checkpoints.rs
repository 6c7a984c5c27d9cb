//! Copies the write-ahead log into the file on a thread of its own, so that commits need not wait for that.
//!
//! SQLite uses the log again from its start only once all of it is copied, and a busy writer is always ahead. So the
//! writer copies the last stretch itself.

use std::{
    fmt::Display,
    fs::File,
    io,
    path::Path,
    process,
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
};

use rusqlite::{Connection, Result, ffi};

use crate::StopOnPanic;

/// In frames, which hold a page each.
const STRETCH: u32 = 1024;
const LAST_STRETCH: u32 = 256;
const USUAL_LENGTH: u32 = 4096;
const LONG: u32 = 8192;
/// The log is used again only at a moment with no readers. If none comes by this length, we wait for one, now and then.
const TOO_LONG: u32 = 32_768;

pub(super) struct Checkpoints {
    /// It has no buffer, so a send succeeds only when the thread is idle. `true` sets it to work.
    orders: SyncSender<bool>,
    thread: JoinHandle<File>,
    waits_at: u32,
}

impl Checkpoints {
    pub fn start(path: &Path, connection: Connection) -> io::Result<Self> {
        let (file, (orders, queue)) = (File::options().write(true).open(path)?, mpsc::sync_channel(0));
        let copy = move || {
            let _stop = StopOnPanic;
            for _ in queue.iter().filter(|&works| works) {
                // SQLite flushes the file only when it reaches the end of the log, which would leave it all to the writer.
                if run(&connection, "PASSIVE").is_ok() {
                    file.sync_data().unwrap_or_else(|error| stop_after_failed_flush(error));
                }
            }
            file
        };
        let thread = thread::Builder::new().name("store-copier".into()).spawn(copy)?;
        Ok(Self { orders, thread, waits_at: TOO_LONG })
    }

    /// A failure only lets the log grow, until commits fail and say why.
    pub fn keep_up(&mut self, writer: &Connection) -> Result<()> {
        let measure = |row: &rusqlite::Row| Ok((row.get(1)?, row.get(2)?));
        let (length, copied): (u32, u32) =
            writer.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?.query_row([], measure)?;
        let left = length.saturating_sub(copied);
        if length < TOO_LONG {
            self.waits_at = TOO_LONG;
        }
        if length >= self.waits_at {
            self.waits_at = length + LONG;
            self.empty(writer)?;
        } else if length >= LONG || (length >= USUAL_LENGTH && left <= LAST_STRETCH) {
            _ = self.orders.send(false);
            run(writer, "PASSIVE")?;
        } else if left >= STRETCH || length >= USUAL_LENGTH {
            _ = self.orders.try_send(true);
        }
        Ok(())
    }

    /// Waits a second for readers, and says whether the log is empty.
    pub fn empty(&self, writer: &Connection) -> Result<bool> {
        _ = self.orders.send(false);
        run(writer, "TRUNCATE")
    }

    /// Closing any handle on the file drops SQLite's locks in this process, so the caller closes this one last.
    pub fn stop(self) -> Option<File> {
        drop(self.orders);
        self.thread.join().ok()
    }
}

/// Says whether readers let it finish.
pub(super) fn run(connection: &Connection, mode: &str) -> Result<bool> {
    let is_busy =
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, bool>(0));
    match is_busy {
        Err(error) if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_FSYNC) => {
            stop_after_failed_flush(error)
        }
        is_busy => Ok(!is_busy?),
    }
}

/// The system forgets what it could not flush, and the next flush succeeds without it. SQLite would then reuse the log,
/// which has the only copy. A new process copies the whole log again.
fn stop_after_failed_flush(error: impl Display) -> ! {
    eprintln!(
        "error: the disk could not flush the store ({error}); nothing is lost, so check the disk and start again"
    );
    process::exit(1)
}
