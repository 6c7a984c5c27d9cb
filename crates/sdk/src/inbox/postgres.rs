//! The inbox on PostgreSQL.

use std::time::Duration;

use tokio_postgres::{Client, Error, Transaction, types::Type};

use super::{Applied, Delivery, Inbox};

impl Inbox {
    /// Makes the table `onceward_inbox`, unless it is there. Several instances may call it at once.
    pub async fn create_in_postgres(&self, client: &Client) -> Result<(), Error> {
        let create = "SELECT pg_advisory_xact_lock(hashtext('onceward_inbox'));
                      CREATE TABLE IF NOT EXISTS onceward_inbox (
                          inbox text NOT NULL, id text NOT NULL, received timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (inbox, id)
                      )";
        client.batch_execute(create).await
    }

    /// Forgets ids. A copy that comes later than `age`, as a replay may, then takes effect again.
    pub async fn prune_in_postgres(&self, client: &Client, age: Duration) -> Result<u64, Error> {
        let delete =
            "DELETE FROM onceward_inbox WHERE inbox = $1 AND received <= now() - make_interval(secs => $2)";
        client.execute(delete, &[&self.name, &age.as_secs_f64()]).await
    }
}

impl Delivery<'_> {
    /// If `effect` fails or is dropped, nothing is recorded and the retry runs it again. A copy that comes meanwhile
    /// waits to see which it is.
    pub async fn once_in_postgres<T, E: From<Error>>(
        &self,
        client: &mut Client,
        effect: impl AsyncFnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<Applied<T>, E> {
        let transaction = client.transaction().await?;
        let claim =
            "INSERT INTO onceward_inbox (inbox, id) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1";
        if transaction
            .query_typed(claim, &[(&self.inbox, Type::TEXT), (&self.id, Type::TEXT)])
            .await?
            .is_empty()
        {
            return Ok(Applied::Before);
        }
        let result = effect(&transaction).await?;
        // After an error that the effect has swallowed, COMMIT would roll back and report success. This fails instead.
        transaction.batch_execute("SELECT").await?;
        transaction.commit().await?;
        Ok(Applied::Now(result))
    }
}
