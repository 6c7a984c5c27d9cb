//! A node's connections, and how far it has heard the log to go.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use jiff::Timestamp;
use onceward_core::{Event, Filter, Position};
use onceward_postgres::{Address, Cells, Connection, Error, Pool, Row, Value, values};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{events, open};
use crate::{Feed, Lease, Limit, OpenError, StoreError, feed::RECENT_BYTES};

const CONNECTIONS: usize = 6;
/// Past this much from other nodes at once, readers fetch it for themselves.
const FETCHED: Limit = Limit { events: 4096, bytes: 8 << 20 };
/// Whatever the database's own defaults are. One that waits for a standby goes on doing so.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('lock_timeout', '3s', true), set_config('idle_in_transaction_session_timeout', '30s', true),
           set_config('jit', 'off', true),
           CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";
/// Of `onceward.log`, with the time of the event at `$1`.
pub(super) const HEAD: &str =
    "epoch, position, (SELECT time FROM onceward.events WHERE position = $1), blankings, blanked_through";
const FETCH_TIME: Duration = Duration::from_millis(50);
const FENCED: &str = "OW001";

pub(super) type Statement = (&'static str, Vec<Value>);

/// The last event that this node has announced. A log that has gone back and grown again has another in its place.
#[derive(Clone, Copy, Default)]
pub(super) struct Known {
    pub position: Position,
    pub time: Option<Timestamp>,
}

pub(super) struct Database {
    pub pool: Pool,
    pub epoch: String,
    pub feed: Feed,
    pub write_error: Mutex<Option<StoreError>>,
    known: Mutex<Known>,
    blankings: Mutex<u64>,
    /// Held while the feed is moved.
    announcing: tokio::sync::Mutex<()>,
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match &*error.code {
            FENCED => Self::Fenced,
            Error::DISK_FULL => Self::Full,
            _ => Self::Away(error.message),
        }
    }
}

/// Sends them and the commit at once, so that no lock is held while this node is waited for.
pub(super) async fn commit(connection: &Connection, statements: Vec<Statement>) -> Result<(), Error> {
    let all = join_all(statements.into_iter().map(|(sql, values)| connection.run(sql, values)));
    let (results, committed) = tokio::join!(biased; all, connection.script("COMMIT"));
    // After an error a COMMIT rolls back, and says nothing of it.
    results.into_iter().try_for_each(|result| result.map(drop)).and(committed)
}

impl Database {
    pub async fn open(address: &Address) -> Result<Self, OpenError> {
        let pool = Pool::new(address.clone(), CONNECTIONS);
        open::prepare(&pool).await?;
        let rows = pool
            .run("SELECT epoch, position, blankings FROM onceward.log", values![])
            .await
            .map_err(|error| open::explain(address, error))?;
        let (mut row, (write_error, announcing, known)) = (Cells::of(&rows[0]), Default::default());
        Ok(Self {
            pool,
            epoch: row.take(),
            feed: Feed::new(row.take(), RECENT_BYTES),
            blankings: Mutex::new(row.take()),
            write_error,
            announcing,
            known,
        })
    }

    pub async fn read(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>, StoreError> {
        Ok(self.pool.run(sql, values).await?)
    }

    /// One transaction, for all but the log itself.
    pub async fn write(&self, lease: &Lease, statements: Vec<Statement>) -> Result<(), StoreError> {
        let fence = lease.0.as_ref().map(|tenure| format!("; SELECT onceward.fence({})", tenure.token));
        let (connection, begin) = (self.pool.take().await?, format!("{BEGIN}{}", fence.unwrap_or_default()));
        let (begun, committed) =
            tokio::join!(biased; connection.script(&begin), commit(&connection, statements));
        if let Err(error) = begun.and(committed) {
            drop(connection);
            self.pool.clear_way(&error).await;
            return Err(error.into());
        }
        connection.release();
        Ok(())
    }

    pub fn note_write(&self, error: Option<&StoreError>) {
        let mut noted = self.write_error.lock();
        if *noted == Some(StoreError::Replaced) {
            return;
        }
        match (std::mem::replace(&mut *noted, error.cloned()), error) {
            (None, Some(error)) => tracing::error!("{error}"),
            (Some(_), None) => tracing::info!("the store takes writes again"),
            _ => {}
        }
    }

    pub fn known(&self) -> Known {
        let (known, position) = (*self.known.lock(), self.feed.head());
        Known { position, time: known.time.filter(|_| known.position == position) }
    }

    /// Reads [`HEAD`], which was asked for with `known`.
    pub fn head_in(&self, row: &mut Cells, known: Known) -> Result<Position, StoreError> {
        let (epoch, head, time): (String, _, Option<_>) = (row.take(), row.take(), row.take());
        let ((blankings, through), mut heard) = ((row.take(), row.take()), self.blankings.lock());
        if blankings > *heard {
            self.feed.forget(through);
            *heard = blankings;
        }
        drop(heard);
        let is_other = head < known.position || known.time.is_some_and(|known| Some(known) != time);
        if known.time.is_none() {
            *self.known.lock() = Known { time, ..known };
        }
        // Going on would give a position to two events, and readers would miss the second.
        let mut error = self.write_error.lock();
        if epoch != self.epoch || is_other || *error == Some(StoreError::Replaced) {
            if error.replace(StoreError::Replaced) != Some(StoreError::Replaced) {
                tracing::error!("{}", StoreError::Replaced);
            }
            return Err(StoreError::Replaced);
        }
        Ok(head)
    }

    pub async fn refresh(&self) -> Result<(), StoreError> {
        let known = self.known();
        let rows = self.read(&format!("SELECT {HEAD} FROM onceward.log"), values![known.position]).await?;
        self.announce(self.head_in(&mut Cells::of(&rows[0]), known)?, &[]).await;
        Ok(())
    }

    /// The log goes as far as `through`, and then on with this node's own `events`.
    pub async fn announce(&self, through: Position, events: &[Arc<Event>]) {
        if events.is_empty() && self.feed.head() >= through {
            return;
        }
        let _turn = self.announcing.lock().await;
        let known = self.feed.head();
        if known < through
            && through - known <= FETCHED.events as u64
            && self.feed.is_followed()
            // The writer waits for this, so it must not queue behind readers.
&& let Ok(Ok(page)) = timeout(FETCH_TIME, events::read_log(self, known, through, &Filter::default(), FETCHED)).await
        {
            self.publish(&page.events);
        }
        if self.feed.head() < through {
            self.feed.jump(through);
        }
        self.publish(&events[events.partition_point(|event| event.position <= self.feed.head())..]);
    }

    fn publish(&self, events: &[Arc<Event>]) {
        self.feed.publish(events);
        events
            .last()
            .into_iter()
            .for_each(|last| *self.known.lock() = Known { position: last.position, time: Some(last.time) });
    }
}
