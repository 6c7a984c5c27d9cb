//! The one thread that writes. It commits whatever is waiting, with no timer, and answers after the fsync.

use std::{
    fs::File,
    mem,
    sync::{Arc, mpsc::Receiver},
};

use jiff::Timestamp;
use onceward_core::{Event, Throttle};
use rusqlite::{Connection, Result};
use tokio::sync::oneshot;

use super::{
    Shared,
    batch::{Batch, Memory},
    checkpoints::Checkpoints,
    events::Log,
    index::{self, Upkeep},
};
use crate::{StopOnPanic, StoreError};

/// So that the first request of a batch is not kept waiting by an endless run of later ones.
const MAX_BATCH_JOBS: usize = 1024;

/// Work for a transaction, and the caller who waits for it.
pub(super) trait Job: Send {
    fn run(&mut self, batch: &mut Batch) -> Result<()>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

pub(super) struct Request<Work, T> {
    work: Option<Work>,
    result: Option<T>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<Work, T> Request<Work, T> {
    pub fn new(work: Work, reply: oneshot::Sender<Result<T, StoreError>>) -> Self {
        Self { work: Some(work), result: None, reply }
    }
}

impl<Work: FnOnce(&mut Batch) -> Result<T> + Send, T: Send> Job for Request<Work, T> {
    fn run(&mut self, batch: &mut Batch) -> Result<()> {
        self.result = self.work.take().map(|work| work(batch)).transpose()?;
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { reply, result, .. } = *self;
        _ = reply.send(committed.map(|()| result.expect("a committed job has run")));
    }
}

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub connection: Connection,
    pub checkpoints: Checkpoints,
    pub upkeep: Upkeep,
    pub memory: Memory,
    pub lock: File,
}

impl Writer {
    /// Runs until the sender is dropped.
    pub fn run(mut self, jobs: &Receiver<Box<dyn Job>>) {
        let (_stop, complaints) = (StopOnPanic, Throttle::new());
        while let Ok(first) = jobs.recv() {
            let (mut batch, before) = (vec![first], self.shared.feed.head());
            let committed = self.commit(&mut batch, jobs);
            batch.into_iter().for_each(|job| job.answer(committed.clone()));
            let (scrubs, head) = (mem::take(&mut *self.shared.scrubs.lock()), self.shared.feed.head());
            for reply in scrubs {
                let scrubbed = super::removal::scrub(&self.connection, &self.checkpoints);
                _ = reply.send(scrubbed.map_err(|error| self.shared.explain(error)));
            }
            let indexed = self.upkeep.follow(&self.connection, head, (head - before) as usize);
            let copied = self.checkpoints.keep_up(&self.connection);
            if let Err(error) = indexed.and(copied) {
                let error = self.shared.explain(error);
                complaints
                    .admit(Timestamp::now(), |omitted| tracing::warn!(omitted, "upkeep is put off: {error}"));
            }
        }
        self.close();
    }

    fn commit(
        &mut self,
        batch: &mut Vec<Box<dyn Job>>,
        waiting: &Receiver<Box<dyn Job>>,
    ) -> Result<(), StoreError> {
        let changes = self.connection.total_changes();
        match self.transact(batch, waiting) {
            Ok(events) => {
                self.shared.feed.publish(&events);
                if self.connection.total_changes() > changes
                    && self.shared.write_error.lock().take().is_some()
                {
                    tracing::info!("the store takes writes again");
                }
                Ok(())
            }
            Err(error) => {
                // It fails where SQLite has rolled back by itself.
                _ = self.connection.execute_batch("ROLLBACK");
                self.memory = Memory::default();
                self.upkeep.index.roll_back(self.shared.feed.head());
                let error = self.shared.explain(error);
                if self.shared.write_error.lock().replace(error.clone()).is_none() {
                    tracing::error!("{error}");
                }
                Err(error)
            }
        }
    }

    /// Requests that arrive while earlier ones run join the same commit.
    fn transact(
        &mut self,
        jobs: &mut Vec<Box<dyn Job>>,
        waiting: &Receiver<Box<dyn Job>>,
    ) -> Result<Vec<Arc<Event>>> {
        // Prepared once, which rusqlite's transactions are not.
        self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let log = Log::new(&self.connection, &self.upkeep.index, self.shared.feed.head());
        let mut batch = Batch::new(log, &mut self.memory);
        jobs[0].run(&mut batch)?;
        while jobs.len() <= MAX_BATCH_JOBS
            && !batch.is_full()
            && let Ok(mut job) = waiting.try_recv()
        {
            let ran = job.run(&mut batch);
            jobs.push(job);
            ran?;
        }
        let events = batch.finish()?;
        self.connection.prepare_cached("COMMIT")?.execute([]).map(|_| events)
    }

    fn close(mut self) {
        let indexed = if matches!(*self.shared.damage.lock(), Some((_, StoreError::DamagedIndex(_)))) {
            index::discard(&self.connection)
        } else if self.shared.tuning.indexes_at_close {
            self.upkeep.write_fresh(&self.connection, self.shared.feed.head())
        } else {
            Ok(())
        };
        if let Err(error) = indexed {
            tracing::warn!(%error, "the index is not complete; the next start makes it from the log");
        }
        let file = self.checkpoints.stop();
        drop((self.connection, file, self.lock));
    }
}
