//! Reading an effect, or running a setup step: through SQLite, PostgreSQL, HTTP or a command.

use std::{path::PathBuf, sync::Arc, time::Duration};

use onceward_postgres::Address;
use rusqlite::{OpenFlags, types::ValueRef};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio_postgres::{Client, Column, SimpleQueryMessage, types::Type};

use crate::{file::Call, identity::Identity, root_cause, sender::Sender, shell::Group, template::Template};

const PATIENCE: Duration = Duration::from_secs(30);
const SQLITE_BUSY: Duration = Duration::from_secs(10);

pub enum Probe {
    Sqlite { path: PathBuf, sql: Template },
    Postgres { config: Box<Address>, sql: Template, client: Mutex<Option<Arc<Client>>> },
    Http { call: Call, pointer: Template },
    Command(Template),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    SetUp,
}

impl Probe {
    pub fn varies(&self) -> bool {
        match self {
            Self::Sqlite { sql: text, .. } | Self::Postgres { sql: text, .. } | Self::Command(text) => {
                text.varies()
            }
            Self::Http { call, pointer } => call.url.varies() || call.body.varies() || pointer.varies(),
        }
    }

    /// The error may quote a secret.
    pub async fn run(
        &self,
        purpose: Purpose,
        identity: &Identity,
        sender: &Sender,
        commands: &Group,
    ) -> Result<Value, String> {
        match self {
            Self::Sqlite { path, sql } => {
                let (path, sql) = (path.clone(), sql.render(identity));
                let query = move || {
                    sqlite(&path, &sql, purpose)
                        .map(|rows| shape(rows, &sql))
                        .map_err(|error| error.to_string())
                };
                tokio::task::spawn_blocking(query).await.map_err(|error| error.to_string())?
            }
            Self::Postgres { config, sql, client } => {
                let sql = sql.render(identity);
                match tokio::time::timeout(PATIENCE, postgres(config, client, &sql, purpose)).await {
                    Ok(rows) => rows.map(|rows| shape(rows, &sql)).map_err(|error| root_cause(&error)),
                    Err(_) => Err("PostgreSQL did not answer in time".into()),
                }
            }
            Self::Http { call, pointer } => {
                http(call, &pointer.render(identity), purpose, identity, sender).await
            }
            Self::Command(text) => {
                let output = commands.run(&text.render(identity), PATIENCE).await?;
                // As `grep -c` ends when it counts none.
                let found_none =
                    purpose == Purpose::Read && output.status.code() == Some(1) && output.stderr.is_empty();
                match output.status.success() || found_none {
                    true => Ok(from_text(String::from_utf8_lossy(&output.stdout).trim())),
                    false => Err(format!(
                        "it ended with {}: {}",
                        output.status,
                        String::from_utf8_lossy(&output.stderr).trim().lines().last().unwrap_or_default()
                    )),
                }
            }
        }
    }
}

fn sqlite(path: &std::path::Path, sql: &str, purpose: Purpose) -> rusqlite::Result<Vec<Vec<Value>>> {
    // Writable even to read, since after a kill the first reader must roll the journal back. Never created.
    let connection = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(SQLITE_BUSY)?;
    if purpose == Purpose::SetUp {
        return connection.execute_batch(sql).map(|()| Vec::new());
    }
    connection.pragma_update(None, "query_only", true)?;
    let mut statement = connection.prepare(sql)?;
    let columns = statement.column_count();
    let cell = |cell: ValueRef| match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    };
    statement
        .query_map([], |row| (0..columns).map(|column| row.get_ref(column).map(cell)).collect())?
        .collect()
}

async fn postgres(
    config: &Address,
    kept: &Mutex<Option<Arc<Client>>>,
    sql: &str,
    purpose: Purpose,
) -> Result<Vec<Vec<Value>>, onceward_postgres::Error> {
    let mut kept = kept.lock().await;
    let client = match kept.clone().filter(|client| !client.is_closed()) {
        Some(client) => client,
        None => kept.insert(Arc::new(config.connect().await?)).clone(),
    };
    drop(kept);
    if purpose == Purpose::SetUp {
        return Ok(client.batch_execute(sql).await.map(|()| Vec::new())?);
    }
    // Every type has a text form, and only its column says what that stands for.
    let statement = client.prepare(sql).await?;
    let cell = |(column, text): (&Column, Option<&str>)| match (column.type_(), text) {
        (_, None) => Value::Null,
        (&Type::BOOL, Some(text)) => (text == "t").into(),
        (&Type::TEXT | &Type::VARCHAR | &Type::BPCHAR, Some(text)) => text.into(),
        (_, Some(text)) => from_text(text),
    };
    let rows = client.simple_query(sql).await?.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some(statement.columns().iter().zip((0..row.len()).map(|at| row.get(at))).map(cell).collect())
        }
        _ => None,
    });
    Ok(rows.collect())
}

async fn http(
    call: &Call,
    pointer: &str,
    purpose: Purpose,
    identity: &Identity,
    sender: &Sender,
) -> Result<Value, String> {
    let request = call.request(identity);
    let request =
        sender.client.request(request.method, request.url).headers(request.headers).body(request.body);
    let answer = request.timeout(PATIENCE).send().await.map_err(|error| root_cause(&error))?;
    let status = answer.status();
    let text = answer.text().await.map_err(|error| root_cause(&error))?;
    match status.as_u16() {
        200..300 if pointer.is_empty() => Ok(from_text(text.trim())),
        200..300 => match serde_json::from_str::<Value>(&text) {
            Ok(json) => Ok(json.pointer(pointer).cloned().unwrap_or_default()),
            Err(_) => Err(format!("`pointer` needs JSON, and the answer is: {text}")),
        },
        // The thing is not there yet.
        404 if purpose == Purpose::Read => Ok(Value::Null),
        300..400 if purpose == Purpose::SetUp => Ok(Value::Null),
        _ => Err(format!("it answered {status}: {text}")),
    }
}

fn from_text(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

/// One cell stands for itself, and no row is null.
fn shape(rows: Vec<Vec<Value>>, sql: &str) -> Value {
    let unwrap =
        |mut cells: Vec<Value>| if cells.len() > 1 { cells.into() } else { cells.pop().unwrap_or_default() };
    let mut rows: Vec<_> = rows.into_iter().map(unwrap).collect();
    // A database may give rows in any order unless it is asked for one.
    if !sql.split_whitespace().any(|word| word.eq_ignore_ascii_case("order")) {
        rows.sort_by_cached_key(Value::to_string);
    }
    unwrap(rows)
}
