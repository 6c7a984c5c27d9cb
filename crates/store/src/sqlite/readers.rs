//! A few connections for reading, used off the async threads.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::{sync::Semaphore, task};

use super::{Shared, events::Log, open::connect};
use crate::StoreError;

const CONNECTIONS: u32 = 4;

pub(super) struct Readers {
    shared: Arc<Shared>,
    turns: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Readers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, turns: Arc::new(Semaphore::new(CONNECTIONS as usize)), idle: Arc::default() }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Log) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| StoreError::Closed)?;
        let (shared, idle) = (self.shared.clone(), self.idle.clone());
        let read = move || {
            let reused = idle.lock().pop();
            let connection =
                reused.map_or_else(|| connect(&shared.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
            // In this order, so that the index has every event up to the head.
            let (head, index) = (shared.feed.head(), shared.index.read().clone());
            let result = work(Log::new(&connection, &index, head));
            idle.lock().push(connection);
            drop(turn);
            result
        };
        let result =
            task::spawn_blocking(read).await.map_err(|error| StoreError::Failed(error.to_string()))?;
        result.map_err(|error| self.shared.explain(error))
    }

    /// Waits for the reads under way.
    pub async fn close(&self) {
        let _all = self.turns.acquire_many(CONNECTIONS).await;
        self.turns.close();
        self.idle.lock().clear();
    }
}
