//! Makes the schema, or brings it up to date.

use onceward_postgres::{Address, Cells, Connection, Error, Pool, quoted, values};

use crate::OpenError;

/// Each takes the schema from the format version before it. A released one is never edited.
const FORMATS: [&str; 1] = [include_str!("format_1.sql")];
const SURVEY: &str = "SELECT current_setting('server_version_num')::bigint, current_setting('server_encoding'), current_setting('fsync')::bool,
    to_regnamespace('onceward') IS NOT NULL, to_regclass('onceward.log') IS NOT NULL";

pub(crate) async fn prepare(pool: &Pool) -> Result<(), OpenError> {
    let failed = |error| explain(pool.address(), error);
    let connection = pool.take().await.map_err(failed)?;
    // Several nodes may start at once.
    connection
        .script("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('onceward'))")
        .await
        .map_err(failed)?;
    let rows = connection.run(SURVEY, values![]).await.map_err(failed)?;
    let mut row = Cells::of(&rows[0]);
    let refuse = |cause: &str, mend: &str| {
        Err(OpenError::Database { cause: format!("{} {cause}", pool.address()), mend: mend.into() })
    };
    if row.take::<u64>() < 150_000 {
        return refuse("is older than PostgreSQL 15", "upgrade it");
    } else if row.take::<String>() != "UTF8" {
        return refuse(
            "is not in UTF-8",
            "make one with CREATE DATABASE onceward ENCODING 'UTF8' TEMPLATE template0",
        );
    } else if !row.take::<bool>() {
        tracing::warn!("PostgreSQL runs with fsync off, so a power cut can lose acknowledged events");
    }
    let (has_schema, has_log) = (row.take(), row.take());
    let found = match has_log {
        true => {
            Cells::of(&connection.run("SELECT format FROM onceward.log", values![]).await.map_err(failed)?[0])
                .take()
        }
        false => 0,
    };
    if found > FORMATS.len() {
        return Err(OpenError::Newer { path: pool.address().to_string(), found, known: FORMATS.len() });
    }
    upgrade(&connection, has_schema, found).await.map_err(failed)?;
    connection.release();
    Ok(())
}

async fn upgrade(connection: &Connection, has_schema: bool, found: usize) -> Result<(), Error> {
    if !has_schema {
        connection.script("CREATE SCHEMA onceward").await?;
    }
    for format in &FORMATS[found..] {
        connection.batch_execute(format).await?;
    }
    if found == 0 {
        connection
            .run("INSERT INTO onceward.log VALUES ($1, $2, 0)", values![FORMATS.len(), crate::random_name()])
            .await?;
    } else if found < FORMATS.len() {
        connection.run("UPDATE onceward.log SET format = $1", values![FORMATS.len()]).await?;
    }
    connection.script("COMMIT").await
}

pub(crate) fn explain(address: &Address, error: Error) -> OpenError {
    let user = quoted(address.config.get_user().unwrap_or_default());
    let mend = match &*error.code {
        Error::NOT_PERMITTED => format!(
            "run GRANT CREATE ON DATABASE {} TO {user}; or, if the schema onceward is there, connect as its owner",
            quoted(address.database())
        ),
        "" => "check its URL, and that PostgreSQL is up".into(),
        _ => "give Onceward a database in which the schema onceward is its own".into(),
    };
    OpenError::Database { cause: error.message, mend }
}
