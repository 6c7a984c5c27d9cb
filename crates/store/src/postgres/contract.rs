//! Each method of the contract, handed to the module that has its SQL.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Position, Seq, StreamHead,
    rules::{Done, Work},
    scheduler::{Progress, Saved, Track},
    sequence::Withheld,
    trace::TraceEntry,
    wire::{Absences, DeadLetters, StreamList},
};
use onceward_postgres::{Cells, Error, values};

use super::{Cluster, Postgres, Running, events, progress, removal, search, streams, trace, withheld};
use crate::{
    Feed, Kind, Lease, Limit, Removal, Store, StoreError, StreamQuery, Summary, Survey, WithheldContent,
    WithheldKey, WithheldQuery, contract::NoteChange,
};

#[async_trait]
impl Store for Postgres {
    fn epoch(&self) -> &str {
        &self.database.epoch
    }

    fn feed(&self) -> &Feed {
        &self.database.feed
    }

    fn write_error(&self) -> Option<StoreError> {
        self.database.write_error.lock().clone()
    }

    async fn probe(&self) -> Result<(), StoreError> {
        self.submit(Work::TraceRepeat(Vec::new())).await.map(drop)
    }

    async fn refresh(&self) -> Result<(), StoreError> {
        self.database.refresh().await
    }

    fn cluster(&self) -> Option<&Cluster> {
        Some(&self.cluster)
    }

    async fn commit(&self, work: Work) -> Result<Done, StoreError> {
        // A pooler keeps us waiting while its database is down. The heartbeat finds out when it is back.
        match self.write_error() {
            Some(error @ StoreError::Away(_)) => Err(error),
            _ => self.submit(work).await,
        }
    }

    async fn withheld(&self, query: WithheldQuery) -> Result<(Vec<Withheld>, usize), StoreError> {
        withheld::list(&self.database, &query).await
    }

    async fn read_log(&self, after: Position, filter: Arc<Filter>, limit: Limit) -> Result<Page, StoreError> {
        events::read_log(&self.database, after, self.feed().head(), &filter, limit).await
    }

    async fn read_stream(&self, stream: Arc<str>, after: Seq, limit: Limit) -> Result<Page, StoreError> {
        events::read_stream(&self.database, &stream, after, limit).await
    }

    async fn read_at(&self, positions: Vec<Position>) -> Result<Vec<Arc<Event>>, StoreError> {
        events::read_at(&self.database, &positions).await
    }

    async fn stream_head(&self, stream: Arc<str>) -> Result<Option<StreamHead>, StoreError> {
        Ok(events::before(&self.database, &stream, Seq::MAX, 1).await?.pop().map(|last| last.into_head()))
    }

    async fn streams(&self, query: StreamQuery) -> Result<StreamList, StoreError> {
        streams::list(&self.database, &query).await
    }

    async fn latest_snapshot(&self, stream: Arc<str>) -> Result<Option<Seq>, StoreError> {
        let select = "SELECT max(seq) FROM onceward.events WHERE stream = $1 AND snapshot";
        Ok(Cells::of(&self.database.read(select, values![stream]).await?[0]).take())
    }

    async fn previous_seq(
        &self,
        stream: Arc<str>,
        mut before: Seq,
        filter: Arc<Filter>,
    ) -> Result<Seq, StoreError> {
        loop {
            let earlier = events::before(&self.database, &stream, before, 32).await?;
            match (earlier.iter().find(|it| filter.passes_heading(it.heading())), earlier.last()) {
                (None, Some(last)) => before = last.seq,
                (found, _) => return Ok(found.map_or(0, |it| it.seq)),
            }
        }
    }

    async fn sources(&self) -> Result<BTreeMap<String, Position>, StoreError> {
        let rows = self.database.read("SELECT name, first_position FROM onceward.sources", values![]).await?;
        Ok(rows.iter().map(Cells::of).map(|mut row| (row.take(), row.take())).collect())
    }

    async fn trace(&self, event_id: String, stream: Option<String>) -> Result<Vec<TraceEntry>, StoreError> {
        trace::read(&self.database, &event_id, stream).await
    }

    async fn arrivals_at(&self, positions: Vec<Position>, kind: Kind) -> Result<Vec<TraceEntry>, StoreError> {
        search::arrivals_at(&self.database, &positions, &kind).await
    }

    async fn positions_of(&self, kind: Kind, block: u64) -> Result<Vec<Position>, StoreError> {
        search::positions_of(&self.database, &kind, block).await
    }

    async fn stream_arrivals(
        &self,
        stream: Arc<str>,
        before: Seq,
        limit: usize,
    ) -> Result<Vec<TraceEntry>, StoreError> {
        search::stream_arrivals(&self.database, &stream, before, limit).await
    }

    async fn duplicates(&self, until: Timestamp, limit: usize) -> Result<Vec<TraceEntry>, StoreError> {
        search::duplicates(&self.database, until, limit).await
    }

    async fn absences(&self, stream: Arc<str>, limit: usize) -> Result<Absences, StoreError> {
        search::absences(&self.database, &stream, limit).await
    }

    async fn survey(&self, survey: Survey, filter: Arc<Filter>, enough: u64) -> Result<Survey, StoreError> {
        events::survey(&self.database, survey, &filter, enough).await
    }

    async fn load_progress(&self, track: Track) -> Result<Option<Saved>, StoreError> {
        let saved = progress::load(&self.database, &track).await?;
        // Another node saved it, perhaps past what this one has heard of.
        self.refresh().await.map(|()| saved)
    }

    async fn begin_track(&self, track: Track, cursor: Position) -> Result<(), StoreError> {
        self.database.write(&Lease::UNCONTESTED, progress::begin(&track, cursor)).await
    }

    async fn save_progress(
        &self,
        track: Track,
        progress: Arc<Progress>,
        lease: &Lease,
    ) -> Result<(), StoreError> {
        self.database.write(lease, progress::save(&track, &progress)).await
    }

    async fn forget_progress(&self, track: Track) -> Result<(), StoreError> {
        self.database.write(&Lease::UNCONTESTED, progress::forget(&track)).await
    }

    async fn dead_letters(
        &self,
        destination: Arc<str>,
        after: Position,
        limit: usize,
    ) -> Result<DeadLetters, StoreError> {
        progress::dead_letters(&self.database, &destination, after, limit).await
    }

    async fn notes(&self, kind: &'static str) -> Result<BTreeMap<String, String>, StoreError> {
        let rows = self
            .database
            .read("SELECT name, json FROM onceward.notes WHERE kind = $1", values![kind])
            .await?;
        Ok(rows.iter().map(Cells::of).map(|mut row| (row.take(), row.take())).collect())
    }

    async fn change_note(
        &self,
        kind: &'static str,
        name: String,
        change: NoteChange,
        lease: &Lease,
    ) -> Result<(), StoreError> {
        let statement = match change {
            NoteChange::Put(json) => (
                "INSERT INTO onceward.notes VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET json = $3",
                values![kind, name, json],
            ),
            NoteChange::PutIfAbsent(json) => (
                "INSERT INTO onceward.notes VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                values![kind, name, json],
            ),
            NoteChange::Remove => {
                ("DELETE FROM onceward.notes WHERE kind = $1 AND name = $2", values![kind, name])
            }
        };
        self.database.write(lease, vec![statement]).await
    }

    async fn unpruned(&self, after: Position, through: Position) -> Result<Vec<Summary>, StoreError> {
        removal::unpruned(&self.database, after, through).await
    }

    async fn withheld_after(&self, key: WithheldKey) -> Result<Vec<WithheldContent>, StoreError> {
        removal::withheld_after(&self.database, &key).await
    }

    async fn remove(&self, removal: Removal) -> Result<(), StoreError> {
        let statements = removal::remove(&removal);
        if let Removal::Causes(_) = removal {
            // These read whole tables, which takes as long as it takes.
            let connection = self.database.pool.take().await?;
            for (sql, values) in statements {
                let rows = connection.stream(sql, values).await.map_err(Error::from)?;
                rows.try_collect::<Vec<_>>().await.map_err(Error::from)?;
            }
            return Ok(());
        }
        self.database.write(&Lease::UNCONTESTED, statements).await?;
        self.refresh().await
    }

    async fn expire_trace(&self, after: Position, until: Timestamp) -> Result<Option<Position>, StoreError> {
        removal::expire_trace(&self.database, after, until).await
    }

    async fn scrub(&self) -> Result<Option<&'static str>, StoreError> {
        Ok(Some(removal::SCRUB))
    }

    async fn close(&self) {
        let Some(Running { jobs, writer, membership }) = self.running.lock().take() else { return };
        drop(jobs);
        _ = writer.await;
        membership.abort();
        _ = membership.await;
        self.cluster.leave().await;
    }
}
