//! Trying a definition out, in a transaction that is rolled back.

use onceward_postgres::{Connection, Error, Value, values};

use super::tables::{field_types, wrapped};
use crate::{
    database::{Fault, Spot},
    definition::Definition,
    sql::Statement,
};

/// What this transaction has made or changed outside the schema `$1`, or has prepared a write to, which takes a lock.
const OUTSIDE: &str = "SELECT format('%I.%I', nspname, name) FROM pg_namespace JOIN (
        SELECT relnamespace, relname FROM pg_class WHERE xmin = pg_current_xact_id()::xid OR (relkind IN ('r', 'p', 'v', 'f')
            AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')))
        UNION ALL SELECT pronamespace, proname FROM pg_proc WHERE xmin = pg_current_xact_id()::xid
        UNION ALL SELECT typnamespace, typname FROM pg_type WHERE xmin = pg_current_xact_id()::xid
    ) AS touched (namespace, name) ON namespace = pg_namespace.oid WHERE nspname NOT IN ($1, 'pg_catalog', 'pg_toast') LIMIT 1";

/// The tables have been made in `schema`.
pub async fn statements(
    connection: &Connection,
    schema: &str,
    definition: &Definition,
) -> Result<(), (Spot, Fault)> {
    let stays_inside = async || match connection.run(OUTSIDE, values![schema]).await?.first() {
        Some(row) => Err(Fault::Sql(format!(
            "it writes to {}, which is not the projection's own, and every rebuild would write there again",
            row.get::<_, &str>(0)
        ))),
        None => Ok(()),
    };
    let prepare = async |statement: &Statement, types: Vec<_>| {
        Fault::refuse_signs(statement, &["$"])?;
        Ok::<_, Fault>(connection.prepare_typed(&statement.numbered('$'), &types).await.map_err(Error::from)?)
    };
    stays_inside().await.map_err(|fault| (Spot::Schema, fault))?;
    for step in definition.steps() {
        let checked = async {
            prepare(&step.statement, field_types(&step)).await?;
            // Only a plan shows that ON CONFLICT has no index to go by.
            if step.statement.verb == "INSERT" {
                let nulls = field_types(&step).into_iter().map(|kind| Value::literal(kind, None)).collect();
                connection.run(&format!("EXPLAIN {}", step.statement.numbered('$')), nulls).await?;
            }
            stays_inside().await
        };
        checked.await.map_err(|fault| (Spot::Handler(step.handler, step.statement.offset), fault))?;
    }
    for (name, statement) in Vec::from_iter(definition.query_statements()) {
        let checked = async {
            Fault::refuse_twins(
                prepare(&statement, Vec::new()).await?.columns().iter().map(|column| column.name()),
            )?;
            connection.prepare(&wrapped(&statement, 1)).await.map_err(Error::from)?;
            stays_inside().await
        };
        checked.await.map_err(|fault| (Spot::Query(name.clone()), fault))?;
    }
    Ok(())
}
