//! Projections in PostgreSQL: a schema for each version, behind views in a schema of the projection's name.

mod check;
mod objects;
mod tables;

use std::sync::Arc;

use async_trait::async_trait;
use onceward_postgres::{Address, Cells, Connection, Error, Pool, quoted, values};
use tables::PostgresTables;

use crate::{
    database::{CONCURRENT_QUERIES, Checkpoint, Database, Fault, Spot, Stored, Tables, parse_definition},
    definition::Definition,
};

/// Every change to versions runs after this. A lock that a user's long query holds is tried for again later, since
/// waiting for it would queue their other queries behind us. Autovacuum gives way after a second.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT pg_advisory_xact_lock(hashtext('onceward')); SET LOCAL lock_timeout = '1200ms'";
const RECORDS: &str = "CREATE TABLE IF NOT EXISTS onceward.projections (
        name text, generation bigint, definition text NOT NULL, position bigint NOT NULL, mark text NOT NULL,
        is_active boolean NOT NULL, made text[] NOT NULL, shown text[] NOT NULL, PRIMARY KEY (name, generation)
    ) WITH (fillfactor = 30)";

pub struct Postgres {
    /// Letters, digits, `-` and `_`, so quotes around it are enough.
    name: String,
    pool: Arc<Pool>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match &*error.code {
            Error::CANCELLED => Self::OverLimit,
            _ if error.may_pass() => Self::Unavailable(error.message),
            _ => Self::Sql(error.message),
        }
    }
}

impl Postgres {
    pub fn new(name: &str, address: Address) -> Self {
        Self { name: name.to_owned(), pool: Pool::new(address, CONCURRENT_QUERIES + 3).into() }
    }

    fn schema(&self, generation: u64) -> String {
        format!("onceward_{}_{generation}", self.name)
    }

    async fn begin(&self) -> Result<Connection, Fault> {
        let connection = self.pool.take().await?;
        connection.script(BEGIN).await?;
        Ok(connection)
    }

    /// With no other schema on the path, a name that is misspelt cannot reach one of the user's own tables.
    async fn make_tables(
        &self,
        connection: &Connection,
        generation: u64,
        definition: &Definition,
    ) -> Result<(), Error> {
        let schema = quoted(&self.schema(generation));
        connection.script(&format!("CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}")).await?;
        connection.script(&definition.schema).await
    }
}

async fn end(connection: Connection, how: &str) -> Result<(), Fault> {
    Ok(connection.script(how).await.map(|()| connection.release())?)
}

#[async_trait]
impl Database for Postgres {
    async fn check(&self, definition: &Definition) -> Result<(), (Spot, Fault)> {
        let connection = self.begin().await.map_err(|fault| (Spot::Schema, fault))?;
        self.make_tables(&connection, 0, definition).await.map_err(|error| match &*error.code {
            // It is no fault of the file's, and must not keep a gateway from starting.
            Error::NOT_PERMITTED => {
                (Spot::Schema, Fault::Unavailable(format!("{error}; grant its user CREATE on the database")))
            }
            _ => (Spot::Schema, error.into()),
        })?;
        check::statements(&connection, &self.schema(0), definition).await?;
        end(connection, "ROLLBACK").await.map_err(|fault| (Spot::Schema, fault))
    }

    async fn versions(&self) -> Result<Vec<Stored>, Fault> {
        let select = "SELECT generation, definition, position, mark, is_active FROM onceward.projections WHERE name = $1 ORDER BY 1";
        let rows = match self.pool.run(select, values![&self.name]).await {
            Err(error) if error.code == Error::NO_SUCH_TABLE => Vec::new(),
            rows => rows?,
        };
        let version = |mut row: Cells| {
            let (generation, definition) = (row.take(), parse_definition(&row.take::<String>())?);
            Ok(Stored {
                generation,
                definition,
                checkpoint: Checkpoint { position: row.take(), mark: row.take() },
                is_active: row.take(),
            })
        };
        rows.iter().map(Cells::of).map(version).collect()
    }

    async fn create(&self, after: u64, definition: &Definition) -> Result<Stored, Fault> {
        let (connection, mut version) = (self.begin().await?, Stored::empty(after + 1, definition));
        objects::ensure_schema(&connection, "onceward").await?;
        connection.script(RECORDS).await?;
        while objects::has_schema(&connection, &self.schema(version.generation)).await? {
            version.generation += 1;
        }
        self.make_tables(&connection, version.generation, definition).await?;
        let insert = format!(
            "INSERT INTO onceward.projections VALUES ($2, $3, $4, 0, '', false, ARRAY({}), ARRAY(
                 SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                 WHERE nspname = $1 AND relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition))",
            objects::IN_SCHEMA
        );
        connection
            .run(
                &insert,
                values![
                    self.schema(version.generation),
                    &self.name,
                    version.generation,
                    version.definition_json()
                ],
            )
            .await?;
        end(connection, "COMMIT").await.map(|()| version)
    }

    fn open(&self, version: &Stored) -> Box<dyn Tables> {
        let record = format!("name = '{}' AND generation = {}", self.name, version.generation);
        let (pool, schema) = (self.pool.clone(), quoted(&self.schema(version.generation)));
        Box::new(PostgresTables { pool, schema, record, steps: version.definition.steps() })
    }

    async fn redefine(&self, version: &Stored) -> Result<(), Fault> {
        let update = "UPDATE onceward.projections SET definition = $3 WHERE name = $1 AND generation = $2";
        Ok(self
            .pool
            .run(update, values![&self.name, version.generation, version.definition_json()])
            .await
            .map(drop)?)
    }

    async fn activate(&self, generation: u64) -> Result<(), Fault> {
        // A node that wakes from a freeze may be about to switch to a version that its successor has dropped or passed.
        let select = "SELECT shown FROM onceward.projections WHERE name = $1 AND generation = $2
                      AND NOT EXISTS (SELECT FROM onceward.projections WHERE name = $1 AND generation > $2 AND is_active)";
        let connection = self.begin().await?;
        let rows = connection.run(select, values![&self.name, generation]).await?;
        let tables: Vec<String> = rows.first().ok_or(Fault::Superseded)?.get(0);
        objects::show(&connection, &self.name, &self.schema(generation), &tables).await?;
        connection
            .run(
                "UPDATE onceward.projections SET is_active = (generation = $2) WHERE name = $1",
                values![&self.name, generation],
            )
            .await?;
        end(connection, "COMMIT").await
    }

    async fn remove(&self, generation: u64) -> Result<(), Fault> {
        let (connection, delete) = (
            self.begin().await?,
            "DELETE FROM onceward.projections WHERE name = $1 AND generation = $2 AND NOT is_active RETURNING made",
        );
        if let Some(row) = connection.run(delete, values![&self.name, generation]).await?.first() {
            objects::drop_all(&connection, &self.schema(generation), row.get(0)).await?;
        }
        end(connection, "COMMIT").await
    }
}
