//! Each method of the contract, handed to the module that has its SQL.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Position, Seq, StreamHead,
    rules::{Done, Work},
    scheduler::{Progress, Saved, Track},
    sequence::Withheld,
    trace::TraceEntry,
    wire::{Absences, DeadLetters, StreamList},
};
use tokio::{sync::oneshot, task};

use super::{RunningWriter, Sqlite, progress, removal, search, streams, trace, withheld};
use crate::{
    Feed, Kind, Lease, Limit, Removal, Store, StoreError, StreamQuery, Summary, Survey, WithheldContent,
    WithheldKey, WithheldQuery, contract::NoteChange,
};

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

    fn file(&self) -> Option<&Sqlite> {
        Some(self)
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
        let in_use =
            "a long read, such as a backup, keeps the old pages in use; erase again when it has ended";
        answer
            .await
            .unwrap_or(Err(StoreError::Closed))?
            .then_some(None)
            .ok_or(StoreError::Failed(in_use.into()))
    }

    async fn close(&self) {
        // Readers first: the last connection to close folds the write-ahead log into the file, if it may write.
        self.readers.close().await;
        let Some(RunningWriter { jobs, thread }) = self.writer.write().take() else { return };
        drop(jobs);
        _ = task::spawn_blocking(|| thread.join()).await;
    }
}
