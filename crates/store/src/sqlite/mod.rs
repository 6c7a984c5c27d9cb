//! The store in one SQLite file.

mod batch;
mod checkpoints;
pub(crate) mod checksum;
mod contract;
mod events;
mod index;
pub(crate) mod open;
mod progress;
mod readers;
mod removal;
mod rows;
mod search;
mod streams;
#[cfg(test)]
mod tests;
mod trace;
pub(crate) mod wal;
mod withheld;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use batch::Batch;
use checkpoints::Checkpoints;
use index::{Index, Upkeep};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use readers::Readers;
use rusqlite::{ErrorCode, OpenFlags};
use tokio::sync::oneshot;
use writer::{Job, Request, Writer};

use crate::{Damage, Feed, OpenError, StoreError, feed::RECENT_BYTES};

pub struct Sqlite {
    epoch: String,
    shared: Arc<Shared>,
    readers: Readers,
    writer: RwLock<Option<RunningWriter>>,
}

struct RunningWriter {
    jobs: mpsc::Sender<Box<dyn Job>>,
    thread: thread::JoinHandle<()>,
}

struct Shared {
    path: PathBuf,
    tuning: Tuning,
    feed: Feed,
    index: Arc<RwLock<Arc<Index>>>,
    write_error: Mutex<Option<StoreError>>,
    /// The first that was met, and when. That of the index comes before any other, since the next stop acts on it.
    damage: Mutex<Option<(Timestamp, StoreError)>>,
    /// Callers who wait for the writer to scrub the file, which it can do only between transactions.
    scrubs: Mutex<Vec<oneshot::Sender<Result<bool, StoreError>>>>,
}

/// Tests shrink these, to meet in a few events what takes millions.
#[derive(Debug, Clone, Copy)]
struct Tuning {
    /// How many fresh index entries make a run. A start after a crash reads half as many events.
    fresh_entries: usize,
    leaf_entries: usize,
    section_leaves: usize,
    indexes_at_close: bool,
    key_mask: u64,
    recent_bytes: usize,
}

/// Two leaves fill a page of the file, and so does a section's filter.
const TUNING: Tuning = Tuning {
    fresh_entries: 65_536,
    leaf_entries: 168,
    section_leaves: 28,
    indexes_at_close: true,
    key_mask: !0,
    recent_bytes: RECENT_BYTES,
};

impl Tuning {
    fn section_entries(self) -> usize {
        self.leaf_entries * self.section_leaves
    }
}

impl Shared {
    fn explain(&self, error: rusqlite::Error) -> StoreError {
        // Any sender may be told this, so it has no folders.
        let file = self.path.file_name().unwrap_or_default().display().to_string();
        let damage = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => return StoreError::Full,
            _ if index::is_index_damage(&error) => StoreError::DamagedIndex(file),
            _ if checksum::is_damage(&error) => {
                StoreError::Damaged(Damage { file, cause: error.to_string() })
            }
            _ => return StoreError::Failed(format!("{file}: {error}")),
        };
        let mut noted = self.damage.lock();
        let (_, first) = noted.get_or_insert_with(|| (Timestamp::now(), damage.clone()));
        if let StoreError::DamagedIndex(_) = damage {
            *first = damage.clone();
        }
        damage
    }
}

impl Sqlite {
    /// Creates the file if there is none.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // Served again, it would take events that the real store never gets.
        if let Ok(to) = std::fs::read_to_string(path.with_added_extension("moved")) {
            return Err(OpenError::Moved { path: path.display().to_string(), to });
        }
        Self::open_tuned(path, TUNING)
            .inspect(|store| _ = std::fs::remove_dir_all(Self::scratch_folder(store.path())))
    }

    /// For copies in the making. What a crash leaves there goes at the next start.
    pub fn scratch_folder(path: &Path) -> PathBuf {
        path.with_added_extension("scratch")
    }

    fn open_tuned(given: &Path, tuning: Tuning) -> Result<Self, OpenError> {
        let unusable = |cause: &dyn ToString| OpenError::Unusable {
            path: given.display().to_string(),
            cause: cause.to_string(),
        };
        let open::Opened { connection, path, lock } = open::open(given)?;
        let select = "SELECT epoch, (SELECT coalesce(max(position), 0) FROM events) FROM log";
        let explain = |error| open::explain(given, error);
        let (epoch, head) = connection.query_row(select, [], |row| row.try_into()).map_err(explain)?;
        let upkeep = Upkeep::open(&connection, head, tuning).map_err(explain)?;
        let copier = open::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(explain)?;
        let checkpoints = Checkpoints::start(&path, copier).map_err(|error| unusable(&error))?;
        let feed = Feed::new(head, tuning.recent_bytes);
        let shared = Arc::new(Shared {
            path,
            tuning,
            feed,
            index: upkeep.published.clone(),
            write_error: Mutex::default(),
            damage: Mutex::default(),
            scrubs: Mutex::default(),
        });

        let (jobs, queue) = mpsc::channel();
        let writer = Writer {
            shared: shared.clone(),
            connection,
            checkpoints,
            upkeep,
            memory: Default::default(),
            lock,
        };
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || writer.run(&queue));
        let writer = RunningWriter { jobs, thread: thread.map_err(|error| unusable(&error))? };
        Ok(Self { epoch, readers: Readers::new(shared.clone()), shared, writer: RwLock::new(Some(writer)) })
    }

    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    /// What it has met since it was opened, and when.
    pub fn damage(&self) -> Option<(Timestamp, StoreError)> {
        self.shared.damage.lock().clone()
    }

    /// Writes all of it, as of one moment, into an empty file.
    pub async fn copy_to(&self, file: PathBuf) -> Result<(), StoreError> {
        self.readers
            .read(move |log| {
                checksum::verify_all(log.connection).and_then(|()| open::copy(log.connection, &file))
            })
            .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Batch) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        if let Some(writer) = &*self.writer.read() {
            _ = writer.jobs.send(Box::new(Request::new(work, reply)));
        } else {
            return Err(StoreError::Closed);
        }
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}
