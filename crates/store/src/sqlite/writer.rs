//! The one thread that writes. It commits whatever is waiting, with no timer, and answers after the fsync.

use std::{
    fs::{self, File},
    iter,
    sync::{Arc, mpsc::Receiver},
};

use onceward_core::Event;
use rusqlite::{Connection, Result};
use tokio::sync::oneshot;

use super::{
    Shared,
    batch::{Batch, Memory},
    events::Log,
    index::{Slice, Sweep},
};
use crate::{StopOnPanic, StoreError};

/// So that the first request of a batch is not kept waiting by an endless run of later ones.
const MAX_BATCH_JOBS: usize = 1024;

/// SQLite reuses its write-ahead log only at a moment with no readers. If none comes by this size, we wait for one.
const MAX_WAL_BYTES: u64 = 256 << 20;
const COMMITS_BETWEEN_WAL_CHECKS: u64 = 512;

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
    shared: Arc<Shared>,
    connection: Connection,
    memory: Memory,
    sweep: Option<Sweep>,
    commits: u64,
    /// After the connection, so that it is released last.
    _lock: File,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, connection: Connection, lock: File) -> Self {
        Self { shared, connection, memory: Memory::default(), sweep: None, commits: 0, _lock: lock }
    }

    /// Runs until the sender is dropped.
    pub fn run(mut self, jobs: &Receiver<Box<dyn Job>>) {
        let _stop = StopOnPanic;
        while let Ok(first) = jobs.recv() {
            let mut batch = vec![first];
            let committed = self.commit(&mut batch, jobs);
            batch.into_iter().for_each(|job| job.answer(committed.clone()));
            let scrubs = std::mem::take(&mut *self.shared.scrubs.lock());
            for reply in scrubs {
                _ = reply.send(super::removal::scrub(&self.connection));
            }
            self.commits += 1;
            if self.commits.is_multiple_of(COMMITS_BETWEEN_WAL_CHECKS) {
                self.bound_wal();
            }
        }
        if self.shared.tuning.sweep_at_close
            && let Err(error) = self.finish_index()
        {
            tracing::warn!(%error, "the index is not complete; the next start makes it from the log");
        }
    }

    fn commit(
        &mut self,
        batch: &mut Vec<Box<dyn Job>>,
        waiting: &Receiver<Box<dyn Job>>,
    ) -> Result<(), StoreError> {
        let changes = self.connection.total_changes();
        match self.transact(batch, waiting) {
            Ok((events, slice)) => {
                self.shared.feed.publish(&events);
                self.shared.index.forget(&slice);
                self.sweep = slice.rest;
                if self.connection.total_changes() > changes
                    && self.shared.write_error.lock().take().is_some()
                {
                    tracing::info!("the store takes writes again");
                }
                Ok(())
            }
            Err(error) => {
                self.memory = Memory::default();
                self.shared.index.roll_back(self.shared.feed.head());
                let error = StoreError::from(error);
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
    ) -> Result<(Vec<Arc<Event>>, Slice)> {
        let transaction =
            self.connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let (index, head) = (&self.shared.index, self.shared.feed.head());
        let mut batch = Batch {
            log: Log { connection: &transaction, index, head },
            memory: &mut self.memory,
            time: crate::now(),
            events: Vec::new(),
        };
        jobs[0].run(&mut batch)?;
        for mut job in iter::from_fn(|| waiting.try_recv().ok()).take(MAX_BATCH_JOBS) {
            let ran = job.run(&mut batch);
            jobs.push(job);
            ran?;
        }
        let Batch { events, log: Log { head, .. }, .. } = batch;
        if let Some(positions) = crate::search::completed(self.shared.feed.head(), head) {
            super::search::list_blocks(&transaction, positions)?;
        }
        let sweep = self.sweep.or_else(|| index.begin_sweep(head, false));
        let slice = sweep.map(|sweep| index.write_slice(&transaction, sweep, events.len())).transpose()?;
        transaction.commit()?;
        Ok((events, slice.unwrap_or_default()))
    }

    fn bound_wal(&self) {
        let mut wal = self.shared.path.clone().into_os_string();
        wal.push("-wal");
        if fs::metadata(wal).is_ok_and(|file| file.len() > MAX_WAL_BYTES)
            && let Err(error) = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        {
            tracing::warn!(%error, "the write-ahead log could not be emptied");
        }
    }

    /// Spares the next start the work.
    fn finish_index(&mut self) -> Result<()> {
        let Some(sweep) = self.shared.index.begin_sweep(self.shared.feed.head(), true) else { return Ok(()) };
        let transaction = self.connection.transaction()?;
        self.shared.index.write_slice(&transaction, sweep, usize::MAX)?;
        transaction.commit()
    }
}
