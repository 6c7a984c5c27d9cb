//! Connections, and statements that end in time.

use std::{ops::Deref, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_postgres::{Client, Row, RowStream};

use crate::{Address, Error, Value};

const PATIENCE: Duration = Duration::from_secs(10);
/// A node that is frozen inside a transaction keeps its locks, and no timeout on the server covers one that froze in
/// the middle of a message.
const END_FROZEN: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity AS other
    WHERE application_name = 'onceward' AND usename = session_user AND datname = current_database()
      AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '2.5 s'
      AND EXISTS (SELECT FROM pg_locks JOIN pg_class ON pg_class.oid = relation
                  WHERE pid = other.pid AND mode <> 'AccessShareLock' AND relnamespace = to_regnamespace('onceward'))";

pub struct Pool {
    address: Address,
    idle: Arc<Mutex<Vec<Client>>>,
    turns: Arc<Semaphore>,
}

/// One that is dropped without [`release`](Self::release) is closed, and its transaction with it.
pub struct Connection {
    client: Client,
    idle: Arc<Mutex<Vec<Client>>>,
    _turn: OwnedSemaphorePermit,
}

async fn in_time<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
    Ok(timeout(PATIENCE, work).await.map_err(|_| Error::silence())??)
}

impl Pool {
    pub fn new(address: Address, size: usize) -> Self {
        Self { address, idle: Arc::default(), turns: Semaphore::new(size).into() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn take(&self) -> Result<Connection, Error> {
        let turn = timeout(PATIENCE, self.turns.clone().acquire_owned())
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(Error::silence)?;
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|client| !client.is_closed());
        let client = match idle {
            Some(client) => client,
            None => self.address.connect().await?,
        };
        Ok(Connection { client, idle: self.idle.clone(), _turn: turn })
    }

    /// Whether a connection is open that has been used before.
    pub fn has_idle(&self) -> bool {
        self.idle.lock().last().is_some_and(|client| !client.is_closed())
    }

    /// One statement, as a transaction of its own.
    pub async fn run(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>, Error> {
        let connection = self.take().await?;
        let rows = connection.run(sql, values).await?;
        connection.release();
        Ok(rows)
    }

    /// After a wait for a lock has timed out, ends the transactions of any frozen node, so that the next try gets it.
    pub async fn clear_way(&self, error: &Error) {
        if error.code == Error::LOCK_TIMEOUT
            && self.run(END_FROZEN, Vec::new()).await.is_ok_and(|ended| !ended.is_empty())
        {
            tracing::warn!("ended the transaction of a node that had stopped answering");
        }
    }
}

impl Connection {
    /// Statements that are awaited together go out together, and run in the order in which they were first polled.
    pub async fn run(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>, Error> {
        in_time(async { self.stream(sql, values).await?.try_collect().await }).await
    }

    /// Several statements, with no parameters.
    pub async fn script(&self, sql: &str) -> Result<(), Error> {
        in_time(self.client.batch_execute(sql)).await
    }

    /// With no limit on time.
    pub async fn stream(&self, sql: &str, values: Vec<Value>) -> Result<RowStream, tokio_postgres::Error> {
        self.client.query_typed_raw(sql, values.iter().map(|value| (value, value.kind.clone()))).await
    }

    /// Call it outside a transaction.
    pub fn release(self) {
        self.idle.lock().push(self.client);
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
