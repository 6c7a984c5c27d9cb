//! The inbox on SQLite.

use std::time::Duration;

use rusqlite::{Connection, Result, Transaction, TransactionBehavior};

use super::{Applied, Delivery, Inbox};

impl Inbox {
    /// Makes the table `onceward_inbox`, unless it is there.
    pub fn create_in_sqlite(&self, connection: &Connection) -> Result<()> {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS onceward_inbox (
                 inbox TEXT NOT NULL, id TEXT NOT NULL, received INTEGER NOT NULL DEFAULT (unixepoch()), PRIMARY KEY (inbox, id)
             ) WITHOUT ROWID",
        )
    }

    /// Forgets ids. A copy that comes later than `age`, as a replay may, then takes effect again.
    pub fn prune_in_sqlite(&self, connection: &Connection, age: Duration) -> Result<usize> {
        connection.execute(
            "DELETE FROM onceward_inbox WHERE inbox = ?1 AND received <= unixepoch() - ?2",
            (&self.name, age.as_secs_f64()),
        )
    }
}

impl Delivery<'_> {
    /// If `effect` fails or panics, nothing is recorded and the retry runs it again.
    pub fn once_in_sqlite<T, E: From<rusqlite::Error>>(
        &self,
        connection: &mut Connection,
        effect: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<Applied<T>, E> {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if transaction.execute(
            "INSERT INTO onceward_inbox (inbox, id) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            (self.inbox, &self.id),
        )? == 0
        {
            return Ok(Applied::Before);
        }
        let result = effect(&transaction)?;
        transaction.commit()?;
        Ok(Applied::Now(result))
    }
}
