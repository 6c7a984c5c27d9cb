//! The store in one SQLite file.

mod batch;
mod events;
mod index;
pub(crate) mod open;
mod progress;
mod readers;
mod removal;
mod search;
mod streams;
#[cfg(test)]
mod tests;
mod trace;
mod withheld;
mod writer;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use async_trait::async_trait;
use batch::Batch;
use index::Index;
use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Position, Seq, StreamHead,
    scheduler::{Progress, Saved, Track},
    sequence::Withheld,
    trace::TraceEntry,
    wire::{Absences, DeadLetters, StreamList},
};
use parking_lot::{Mutex, RwLock};
use readers::Readers;
use rusqlite::ErrorCode;
use tokio::{sync::oneshot, task};
use writer::{Job, Request, Writer};

use crate::{
    Feed, Kind, Lease, Limit, OpenError, Removal, Store, StoreError, StreamQuery, Summary, Survey,
    WithheldContent, WithheldKey, WithheldQuery,
    contract::NoteChange,
    feed::RECENT_BYTES,
    rules::{Done, Work},
};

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
    index: Index,
    write_error: Mutex<Option<StoreError>>,
    /// Callers who wait for the writer to scrub the file, which it can do only between transactions.
    scrubs: Mutex<Vec<oneshot::Sender<Result<(), StoreError>>>>,
}

/// Tests shrink these, to meet in a few events what takes millions.
#[derive(Debug, Clone, Copy)]
struct Tuning {
    /// How many unwritten index entries start a sweep. A start after a crash reads half as many events.
    sweep_at: usize,
    /// The fewest entries that a commit writes of a sweep.
    slice: usize,
    sweep_at_close: bool,
    key_mask: i64,
    recent_bytes: usize,
}

const TUNING: Tuning =
    Tuning { sweep_at: 131_072, slice: 1024, sweep_at_close: true, key_mask: !0, recent_bytes: RECENT_BYTES };

impl Sqlite {
    /// Creates the file if there is none.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // Served again, it would take events that the real store never gets.
        if let Ok(to) = std::fs::read_to_string(path.with_added_extension("moved")) {
            return Err(OpenError::Moved { path: path.display().to_string(), to });
        }
        Self::open_tuned(path, TUNING).inspect(|_| _ = std::fs::remove_dir_all(Self::scratch_folder(path)))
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
        let (epoch, head) =
            connection.query_row(select, [], |row| row.try_into()).map_err(|error| unusable(&error))?;
        let index = Index::load(&connection, tuning).map_err(|error| unusable(&error))?;
        let feed = Feed::new(head, tuning.recent_bytes);
        let shared = Arc::new(Shared {
            path,
            tuning,
            feed,
            index,
            write_error: Mutex::default(),
            scrubs: Mutex::default(),
        });

        let (jobs, queue) = mpsc::channel();
        let writer = Writer::new(shared.clone(), connection, lock);
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || writer.run(&queue));
        let writer = RunningWriter { jobs, thread: thread.map_err(|error| unusable(&error))? };
        Ok(Self { epoch, readers: Readers::new(shared.clone()), shared, writer: RwLock::new(Some(writer)) })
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

#[async_trait]
impl Store for Sqlite {
    fn epoch(&self) -> &str {
        &self.epoch
    }

    fn feed(&self) -> &Feed {
        &self.shared.feed
    }

    fn write_error(&self) -> Option<StoreError> {
        self.shared.write_error.lock().clone()
    }

    async fn probe(&self) -> Result<(), StoreError> {
        // An update to the same value would not reach the disk.
        let touch = "INSERT INTO sources VALUES ('', 0); DELETE FROM sources WHERE name = ''";
        self.write(|batch| batch.log.connection.execute_batch(touch)).await
    }

    async fn commit(&self, work: Work) -> Result<Done, StoreError> {
        self.write(|batch| batch.perform(work)).await
    }

    async fn withheld(&self, query: WithheldQuery) -> Result<(Vec<Withheld>, usize), StoreError> {
        self.readers.read(move |log| withheld::list(log, &query)).await
    }

    async fn read_log(&self, after: Position, filter: Arc<Filter>, limit: Limit) -> Result<Page, StoreError> {
        self.readers.read(move |log| log.read(after, &filter, limit)).await
    }

    async fn read_stream(&self, stream: Arc<str>, after: Seq, limit: Limit) -> Result<Page, StoreError> {
        self.readers.read(move |log| log.read_stream(&stream, after, limit)).await
    }

    async fn read_at(&self, positions: Vec<Position>) -> Result<Vec<Arc<Event>>, StoreError> {
        self.readers.read(|log| positions.into_iter().map(|position| log.at(position)).collect()).await
    }

    async fn stream_head(&self, stream: Arc<str>) -> Result<Option<StreamHead>, StoreError> {
        self.readers.read(move |log| log.stream_head(&stream)).await
    }

    async fn streams(&self, query: StreamQuery) -> Result<StreamList, StoreError> {
        let head = self.feed().head();
        while self.readers.read(streams::listed_through).await? < head {
            self.write(|batch| streams::catch_up(batch.log)).await?;
        }
        self.readers.read(move |log| streams::list(log, &query)).await
    }

    async fn latest_snapshot(&self, stream: Arc<str>) -> Result<Option<Seq>, StoreError> {
        self.readers.read(move |log| streams::latest_snapshot(log, &stream)).await
    }

    async fn previous_seq(
        &self,
        stream: Arc<str>,
        before: Seq,
        filter: Arc<Filter>,
    ) -> Result<Seq, StoreError> {
        self.readers.read(move |log| log.previous_seq(&stream, before, &filter)).await
    }

    async fn sources(&self) -> Result<BTreeMap<String, Position>, StoreError> {
        self.readers.read(|log| log.sources()).await
    }

    async fn trace(&self, event_id: String, stream: Option<String>) -> Result<Vec<TraceEntry>, StoreError> {
        self.readers.read(move |log| trace::read(log, &event_id, stream.as_deref())).await
    }

    async fn arrivals_at(&self, positions: Vec<Position>, kind: Kind) -> Result<Vec<TraceEntry>, StoreError> {
        self.readers.read(move |log| search::arrivals_at(log, &positions, &kind)).await
    }

    async fn positions_of(&self, kind: Kind, block: u64) -> Result<Vec<Position>, StoreError> {
        self.readers.read(move |log| search::positions_of(log, &kind, block)).await
    }

    async fn stream_arrivals(
        &self,
        stream: Arc<str>,
        before: Seq,
        limit: usize,
    ) -> Result<Vec<TraceEntry>, StoreError> {
        self.readers.read(move |log| search::stream_arrivals(log, &stream, before, limit)).await
    }

    async fn duplicates(&self, until: Timestamp, limit: usize) -> Result<Vec<TraceEntry>, StoreError> {
        self.readers.read(move |log| search::duplicates(log, until, limit)).await
    }

    async fn absences(&self, stream: Arc<str>, limit: usize) -> Result<Absences, StoreError> {
        self.readers.read(move |log| search::absences(log, &stream, limit)).await
    }

    async fn survey(&self, survey: Survey, filter: Arc<Filter>, enough: u64) -> Result<Survey, StoreError> {
        self.readers.read(move |log| log.survey(survey, &filter, enough)).await
    }

    async fn load_progress(&self, track: Track) -> Result<Option<Saved>, StoreError> {
        self.readers.read(move |log| progress::load(log.connection, &track)).await
    }

    async fn begin_track(&self, track: Track, cursor: Position) -> Result<(), StoreError> {
        self.write(move |batch| progress::begin(batch.log.connection, &track, cursor)).await
    }

    async fn save_progress(
        &self,
        track: Track,
        progress: Arc<Progress>,
        _: &Lease,
    ) -> Result<(), StoreError> {
        self.write(move |batch| progress::save(batch.log.connection, &track, &progress)).await
    }

    async fn forget_progress(&self, track: Track) -> Result<(), StoreError> {
        self.write(move |batch| progress::forget(batch.log.connection, &track)).await
    }

    async fn dead_letters(
        &self,
        destination: Arc<str>,
        after: Position,
        limit: usize,
    ) -> Result<DeadLetters, StoreError> {
        self.readers.read(move |log| progress::dead_letters(log.connection, &destination, after, limit)).await
    }

    async fn notes(&self, kind: &'static str) -> Result<BTreeMap<String, String>, StoreError> {
        let select = "SELECT name, json FROM notes WHERE kind = ?1";
        self.readers
            .read(move |log| {
                log.connection.prepare(select)?.query_map([kind], |row| row.try_into())?.collect()
            })
            .await
    }

    async fn change_note(
        &self,
        kind: &'static str,
        name: String,
        change: NoteChange,
        _: &Lease,
    ) -> Result<(), StoreError> {
        let (sql, json) = match change {
            NoteChange::Put(json) => ("INSERT OR REPLACE INTO notes VALUES (?1, ?2, ?3)", Some(json)),
            NoteChange::PutIfAbsent(json) => ("INSERT OR IGNORE INTO notes VALUES (?1, ?2, ?3)", Some(json)),
            NoteChange::Remove => ("DELETE FROM notes WHERE kind = ?1 AND name = ?2", None),
        };
        let values = rusqlite::params_from_iter([kind.to_owned(), name].into_iter().chain(json));
        self.write(move |batch| batch.log.connection.execute(sql, values).map(drop)).await
    }

    async fn unpruned(&self, after: Position, through: Position) -> Result<Vec<Summary>, StoreError> {
        self.readers.read(move |log| removal::unpruned(log, after, through)).await
    }

    async fn withheld_after(&self, key: WithheldKey) -> Result<Vec<WithheldContent>, StoreError> {
        self.readers.read(move |log| removal::withheld_after(log.connection, &key)).await
    }

    async fn remove(&self, removal: Removal) -> Result<(), StoreError> {
        let done = self.write(|batch| removal::remove(batch.log.connection, &removal).map(|()| removal));
        if let Removal::Events(positions, _) = done.await? {
            self.feed().forget(positions.into_iter().max().unwrap_or(0));
        }
        Ok(())
    }

    async fn expire_trace(&self, after: Position, until: Timestamp) -> Result<Option<Position>, StoreError> {
        self.write(move |batch| removal::expire_trace(batch.log.connection, after, until)).await
    }

    async fn scrub(&self) -> Result<Option<&'static str>, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.shared.scrubs.lock().push(reply);
        self.write(|_| Ok(())).await?;
        answer.await.unwrap_or(Err(StoreError::Closed)).map(|()| None)
    }

    async fn copy_to(&self, file: PathBuf) -> Result<bool, StoreError> {
        self.readers.read(move |log| open::copy(log.connection, &file).map(|()| true)).await
    }

    async fn close(&self) {
        // Readers first: the last connection to close folds the write-ahead log into the file, if it may write.
        self.readers.close().await;
        let Some(RunningWriter { jobs, thread }) = self.writer.write().take() else { return };
        drop(jobs);
        _ = task::spawn_blocking(|| thread.join()).await;
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Failed(error.to_string()),
        }
    }
}
