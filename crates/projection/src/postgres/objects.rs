//! Making and dropping our views and tables, among objects that are the user's.

use onceward_postgres::{Connection, Value, quoted, values};

use crate::database::Fault;

/// The objects of the schema `$1`, each as `KIND name`, the last made first.
pub const IN_SCHEMA: &str = "SELECT upper(type) || ' ' || identity FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND deptype = 'n'
    ORDER BY objid DESC";
/// Dropping a partitioned table takes its partitions, so those that are not among the objects `$1` are let go first.
const DETACHMENTS: &str = "SELECT format('ALTER TABLE %s DETACH PARTITION %s', parent.identity, child.identity)
    FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid AND relispartition,
         pg_identify_object('pg_class'::regclass, inhparent, 0) parent, pg_identify_object('pg_class'::regclass, inhrelid, 0) child
    WHERE 'TABLE ' || parent.identity = ANY($1) AND upper(child.type) || ' ' || child.identity <> ALL($1)";
/// The views in the schema `$1` that a switch made: they are recorded, or still say so.
const OWN_VIEWS: &str = "SELECT unnest(shown) FROM onceward.projections WHERE name = $1 AND is_active
    UNION SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = $1 AND obj_description(pg_class.oid, 'pg_class') = $2";
const GRANTS: &str = "SELECT format('GRANT SELECT ON %s TO %s;', $1, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass($1) AND privilege_type = 'SELECT'";
const VIEW_COMMENT: &str = "Onceward replaces this view at each rebuild.";

pub async fn texts(connection: &Connection, sql: &str, values: Vec<Value>) -> Result<Vec<String>, Fault> {
    Ok(connection.run(sql, values).await?.iter().map(|row| row.get(0)).collect())
}

/// `CREATE SCHEMA IF NOT EXISTS` wants the right to create one even when it is there.
pub async fn ensure_schema(connection: &Connection, name: &str) -> Result<(), Fault> {
    if !has_schema(connection, name).await? {
        connection.script(&format!("CREATE SCHEMA {}", quoted(name))).await?;
    }
    Ok(())
}

pub async fn has_schema(connection: &Connection, name: &str) -> Result<bool, Fault> {
    Ok(!connection.run("SELECT FROM pg_namespace WHERE nspname = $1", values![name]).await?.is_empty())
}

/// Says whether it worked. If not, the transaction goes on as if it had not been tried.
async fn attempt(connection: &Connection, sql: &str) -> Result<bool, Fault> {
    match connection.script(&format!("SAVEPOINT attempt; {sql}")).await.map_err(Fault::from) {
        Err(Fault::Sql(_)) => Ok(connection.script("ROLLBACK TO attempt").await.map(|()| false)?),
        done => done.map(|()| true),
    }
}

/// Makes the views in the schema `projection` show these tables of the schema `version`, and no others.
pub async fn show(
    connection: &Connection,
    projection: &str,
    version: &str,
    tables: &[String],
) -> Result<(), Fault> {
    let own = texts(connection, OWN_VIEWS, values![projection, VIEW_COMMENT]).await?;
    let view = |name: &str| format!("{}.{}", quoted(projection), quoted(name));
    ensure_schema(connection, projection).await?;
    for gone in own.iter().filter(|name| !tables.contains(name)) {
        connection.script(&format!("DROP VIEW IF EXISTS {}", view(gone))).await?;
    }
    for name in tables {
        let (view, is_ours) = (view(name), own.contains(name));
        // The join costs nothing, and keeps anyone from writing through the view.
        let create = format!(
            "VIEW {view} AS SELECT it.* FROM {}.{} AS it, (SELECT) AS read_only",
            quoted(version),
            quoted(name)
        );
        // Replacing keeps the views that depend on it, but cannot change a column.
        if is_ours && attempt(connection, &format!("CREATE OR REPLACE {create}")).await? {
            continue;
        }
        let (drop, grants) = (
            if is_ours { format!("DROP VIEW {view};") } else { String::new() },
            texts(connection, GRANTS, values![&view]).await?.concat(),
        );
        let made = connection
            .script(&format!("{drop} CREATE {create}; {grants} COMMENT ON VIEW {view} IS '{VIEW_COMMENT}'"))
            .await;
        made.map_err(|error| match error.into() {
            Fault::Sql(cause) => Fault::Sql(format!(
                "the view {view} cannot be made: {cause}; move what is in its way, and retry"
            )),
            fault => fault,
        })?;
    }
    Ok(())
}

/// Never with CASCADE: what someone else put there, or built on it, stays.
pub async fn drop_all(connection: &Connection, schema: &str, mut left: Vec<String>) -> Result<(), Fault> {
    for detachment in texts(connection, DETACHMENTS, vec![Value::array(&left)]).await? {
        connection.script(&detachment).await?;
    }
    left.push(format!("SCHEMA {}", quoted(schema)));
    // Each pass frees more of the rest.
    loop {
        let (count, objects) = (left.len(), std::mem::take(&mut left));
        for object in objects {
            if !attempt(connection, &format!("DROP {object}")).await? {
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
    Ok(())
}
