//! Projections in the user's PostgreSQL: a schema for each version, behind views in a schema of the projection's name.

mod pool;
mod tables;

use async_trait::async_trait;
use pool::{Connection, Pool};
use tables::{PostgresTables, field_types, wrapped};
use tokio_postgres::{Client, Config};

use crate::{
    database::{Checkpoint, Database, Fault, Spot, Stored, Tables, parse_definition},
    definition::Definition,
    sql::Statement,
};

/// Every change to versions runs after this. A lock that a user's long query holds is tried for again later, since
/// waiting for it would queue their other queries behind us.
const BEGIN: &str =
    "BEGIN; SET LOCAL lock_timeout = '5s'; SELECT pg_advisory_xact_lock(hashtext('onceward.projections'));
    SET LOCAL lock_timeout = '500ms'";
const RECORDS: &str = "CREATE SCHEMA IF NOT EXISTS onceward;
    CREATE TABLE IF NOT EXISTS onceward.projections (
        name text, generation bigint, definition text NOT NULL, position bigint NOT NULL, mark text NOT NULL,
        is_active boolean NOT NULL, made text[] NOT NULL, shown text[] NOT NULL, PRIMARY KEY (name, generation)
    )";
/// The objects of the schema `$1`, each as `KIND name`, the last made first.
const OBJECTS: &str = "SELECT upper(type) || ' ' || identity FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND deptype = 'n'
    ORDER BY objid DESC";

/// Dropping a partitioned table takes its partitions, so those that are not among the objects `$1` are let go first.
const DETACHMENTS: &str = "SELECT format('ALTER TABLE %s DETACH PARTITION %s', parent.identity, child.identity)
    FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid AND relispartition,
         pg_identify_object('pg_class'::regclass, inhparent, 0) parent, pg_identify_object('pg_class'::regclass, inhrelid, 0) child
    WHERE 'TABLE ' || parent.identity = ANY($1) AND upper(child.type) || ' ' || child.identity <> ALL($1)";
/// Preparing a statement locks what it writes, which shows whether that is outside the schema `$1`.
const WRITTEN_OUTSIDE: &str = "SELECT format('%I.%I', nspname, relname)
    FROM pg_locks JOIN pg_class ON pg_class.oid = relation JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relkind IN ('r', 'p', 'v', 'f')
      AND nspname NOT IN ($1, 'pg_catalog') LIMIT 1";
/// The views in the schema `$1` that a switch made: they are recorded, or still say so.
const OWN_VIEWS: &str = "SELECT unnest(shown) FROM onceward.projections WHERE name = $1 AND is_active
    UNION SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = $1 AND obj_description(pg_class.oid, 'pg_class') = $2";
const VIEW_COMMENT: &str = "Onceward replaces this view at each rebuild.";

pub struct Postgres {
    /// Letters, digits, `-` and `_`, so quotes around it are enough.
    name: String,
    config: Config,
    pool: Pool,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Postgres {
    pub fn new(name: &str, config: Config) -> Self {
        Self { name: name.to_owned(), pool: Pool::new(config.clone()), config }
    }

    fn schema(&self, generation: u64) -> String {
        format!("onceward_{}_{generation}", self.name)
    }

    async fn begin(&self) -> Result<Connection, Fault> {
        let connection = self.pool.take().await?;
        connection.client.batch_execute(BEGIN).await?;
        Ok(connection)
    }

    async fn end(&self, connection: Connection, how: &str) -> Result<(), Fault> {
        connection.client.batch_execute(how).await?;
        self.pool.put_back(connection);
        Ok(())
    }

    /// With no other schema on the path, a name that is misspelt cannot reach one of the user's own tables.
    async fn make_tables(
        &self,
        client: &Client,
        generation: u64,
        definition: &Definition,
    ) -> Result<(), Fault> {
        let schema = quoted(&self.schema(generation));
        client.batch_execute(&format!("CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}")).await?;
        Ok(client.batch_execute(&definition.schema).await?)
    }

    async fn list(&self, client: &Client, column: &str, generation: u64) -> Result<Vec<String>, Fault> {
        let select = format!("SELECT {column} FROM onceward.projections WHERE name = $1 AND generation = $2");
        Ok(client
            .query_opt(&select, &[&self.name, &generation.cast_signed()])
            .await?
            .map(|row| row.get(0))
            .unwrap_or_default())
    }
}

/// Says whether it worked. If not, the transaction goes on as if it had not been tried.
async fn attempt(client: &Client, sql: &str) -> Result<bool, Fault> {
    match client.batch_execute(&format!("SAVEPOINT attempt; {sql}")).await.map_err(Fault::from) {
        Err(Fault::Sql(_)) => Ok(client.batch_execute("ROLLBACK TO attempt").await.map(|()| false)?),
        done => done.map(|()| true),
    }
}

#[async_trait]
impl Database for Postgres {
    async fn check(&self, definition: &Definition) -> Result<(), (Spot, Fault)> {
        let connection = self.begin().await.map_err(|fault| (Spot::Schema, fault))?;
        let client = &connection.client;
        let stays_inside = async || match client.query_opt(WRITTEN_OUTSIDE, &[&self.schema(0)]).await? {
            Some(row) => Err(Fault::Sql(format!(
                "it writes to {}, which is not the projection's own, and every rebuild would write there again",
                row.get::<_, &str>(0)
            ))),
            None => Ok(()),
        };
        let prepare = async |statement: &Statement, sql: String, types: Vec<_>| {
            Fault::refuse_signs(statement, &["$"])?;
            client.prepare_typed(&sql, &types).await?;
            stays_inside().await
        };
        self.make_tables(client, 0, definition).await.map_err(|fault| (Spot::Schema, fault))?;
        stays_inside().await.map_err(|fault| (Spot::Schema, fault))?;
        for step in definition.steps() {
            let prepared = prepare(&step.statement, step.statement.numbered('$'), field_types(&step)).await;
            prepared.map_err(|fault| (Spot::Handler(step.handler, step.statement.offset), fault))?;
        }
        for (name, statement) in Vec::from_iter(definition.query_statements()) {
            let prepared = prepare(&statement, wrapped(&statement, 1), Vec::new()).await;
            prepared.map_err(|fault| (Spot::Query(name.clone()), fault))?;
        }
        self.end(connection, "ROLLBACK").await.map_err(|fault| (Spot::Schema, fault))
    }

    async fn versions(&self) -> Result<Vec<Stored>, Fault> {
        let connection = self.begin().await?;
        connection.client.batch_execute(RECORDS).await?;
        let select = "SELECT generation, mark, definition, position, is_active FROM onceward.projections WHERE name = $1 ORDER BY 1";
        let rows = connection.client.query(select, &[&self.name]).await?;
        self.end(connection, "COMMIT").await?;
        let version = |row: tokio_postgres::Row| {
            let [generation, position] = [0, 3].map(|column| row.get::<_, i64>(column).cast_unsigned());
            let checkpoint = Checkpoint { position, mark: row.get(1) };
            Ok(Stored {
                generation,
                definition: parse_definition(row.get(2))?,
                checkpoint,
                is_active: row.get(4),
            })
        };
        rows.into_iter().map(version).collect()
    }

    async fn create(&self, after: u64, definition: &Definition) -> Result<Stored, Fault> {
        let (connection, mut version) = (self.begin().await?, Stored::empty(after + 1, definition));
        let taken = "SELECT FROM pg_namespace WHERE nspname = $1";
        while connection.client.query_opt(taken, &[&self.schema(version.generation)]).await?.is_some() {
            version.generation += 1;
        }
        self.make_tables(&connection.client, version.generation, definition).await?;
        let insert = format!(
            "INSERT INTO onceward.projections VALUES ($2, $3, $4, 0, '', false, ARRAY({OBJECTS}), ARRAY(
                 SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                 WHERE nspname = $1 AND relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition))"
        );
        let (schema, generation) = (self.schema(version.generation), version.generation.cast_signed());
        connection
            .client
            .execute(&insert, &[&schema, &self.name, &generation, &version.definition_json()])
            .await?;
        self.end(connection, "COMMIT").await.map(|()| version)
    }

    fn open(&self, version: &Stored) -> Box<dyn Tables> {
        let record = format!("name = '{}' AND generation = {}", self.name, version.generation);
        let (pool, schema) = (Pool::new(self.config.clone()), quoted(&self.schema(version.generation)));
        Box::new(PostgresTables { pool, schema, record, steps: version.definition.steps() })
    }

    async fn redefine(&self, version: &Stored) -> Result<(), Fault> {
        let (connection, generation) = (self.begin().await?, version.generation.cast_signed());
        let update = "UPDATE onceward.projections SET definition = $3 WHERE name = $1 AND generation = $2";
        connection.client.execute(update, &[&self.name, &generation, &version.definition_json()]).await?;
        self.end(connection, "COMMIT").await
    }

    async fn activate(&self, generation: u64) -> Result<(), Fault> {
        let connection = self.begin().await?;
        let (client, views, tables) =
            (&connection.client, quoted(&self.name), quoted(&self.schema(generation)));
        let own = client.query(OWN_VIEWS, &[&self.name, &VIEW_COMMENT]).await?;
        let before: Vec<String> = own.iter().map(|row| row.get(0)).collect();
        let after = self.list(client, "shown", generation).await?;
        client.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {views}")).await?;
        for gone in before.iter().filter(|name| !after.contains(name)) {
            client.batch_execute(&format!("DROP VIEW IF EXISTS {views}.{}", quoted(gone))).await?;
        }
        for name in &after {
            let (view, is_ours) = (format!("{views}.{}", quoted(name)), before.contains(name));
            let create = format!("VIEW {view} AS SELECT * FROM {tables}.{}", quoted(name));
            // Replacing keeps its grants and the views that depend on it, but cannot change a column.
            if !is_ours || !attempt(client, &format!("CREATE OR REPLACE {create}")).await? {
                let drop = if is_ours { format!("DROP VIEW {view};") } else { String::new() };
                client
                    .batch_execute(&format!(
                        "{drop} CREATE {create}; COMMENT ON VIEW {view} IS '{VIEW_COMMENT}'"
                    ))
                    .await?;
            }
        }
        let update = "UPDATE onceward.projections SET is_active = (generation = $2) WHERE name = $1";
        client.execute(update, &[&self.name, &generation.cast_signed()]).await?;
        self.end(connection, "COMMIT").await
    }

    async fn remove(&self, generation: u64) -> Result<(), Fault> {
        let (connection, schema) = (self.begin().await?, self.schema(generation));
        // Never with CASCADE: what someone else put there, or built on it, stays. Each pass frees more of the rest.
        let mut left = self.list(&connection.client, "made", generation).await?;
        for detachment in connection.client.query(DETACHMENTS, &[&left]).await? {
            connection.client.batch_execute(detachment.get(0)).await?;
        }
        left.push(format!("SCHEMA {}", quoted(&schema)));
        loop {
            let (count, objects) = (left.len(), std::mem::take(&mut left));
            for object in objects {
                if !attempt(&connection.client, &format!("DROP {object}")).await? {
                    left.push(object);
                }
            }
            if left.len() == count || left.is_empty() {
                break;
            }
        }
        if left.last().is_some_and(|object| object.starts_with("SCHEMA ")) {
            tracing::warn!(
                schema,
                "an old version's schema is left, since something in it or on it is not Onceward's"
            );
        }
        let delete = "DELETE FROM onceward.projections WHERE name = $1 AND generation = $2";
        connection.client.execute(delete, &[&self.name, &generation.cast_signed()]).await?;
        self.end(connection, "COMMIT").await
    }
}
