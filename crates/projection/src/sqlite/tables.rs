//! One version's file: a connection that writes, and a few that read.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use onceward_core::{Event, Position};
use parking_lot::Mutex;
use rusqlite::{
    Connection, OpenFlags, Row, TransactionBehavior, params_from_iter,
    types::{self, ValueRef},
};
use serde_json::{Value, json};

use super::{blocking, connect};
use crate::{
    database::{Checkpoint, Fault, QueryLimits, Rows, STATEMENT_TIME, Tables},
    definition::{Bound, Step},
    sql::Statement,
};

const CHECKPOINT: &str = "SELECT position FROM onceward_version";
const INSTRUCTIONS_BETWEEN_LOOKS: i32 = 10_000;

pub struct SqliteTables(Arc<File>);

struct File {
    path: PathBuf,
    /// Each with its SQL as SQLite takes it.
    steps: Vec<(Step, String)>,
    writer: Mutex<Option<Connection>>,
    readers: Mutex<Vec<Connection>>,
}

impl SqliteTables {
    pub fn new(path: PathBuf, steps: Vec<Step>) -> Self {
        let steps = steps
            .into_iter()
            .map(|step| (step.statement.numbered('?'), step))
            .map(|(sql, step)| (step, sql))
            .collect();
        Self(Arc::new(File { path, steps, writer: None.into(), readers: Vec::new().into() }))
    }
}

#[async_trait]
impl Tables for SqliteTables {
    async fn apply(&self, from: Position, to: &Checkpoint, events: &[Arc<Event>]) -> Result<Position, Fault> {
        let (file, to, events) = (self.0.clone(), to.clone(), events.to_vec());
        blocking(move || file.apply(from, &to, &events)).await
    }

    async fn query(
        &self,
        statement: &Statement,
        arguments: Vec<String>,
        limits: QueryLimits,
    ) -> Result<Rows, Fault> {
        let (file, sql) = (self.0.clone(), statement.numbered('?'));
        blocking(move || {
            let idle = file.readers.lock().pop();
            let mut connection =
                idle.map_or_else(|| connect(&file.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
            let rows = query(&mut connection, &sql, arguments, limits);
            file.readers.lock().push(connection);
            rows
        })
        .await
    }
}

fn allow(connection: &mut Connection, time: Duration) -> rusqlite::Result<()> {
    let deadline = Instant::now() + time;
    connection.progress_handler(INSTRUCTIONS_BETWEEN_LOOKS, Some(move || Instant::now() > deadline))
}

impl File {
    fn apply(&self, from: Position, to: &Checkpoint, events: &[Arc<Event>]) -> Result<Position, Fault> {
        let mut writer = self.writer.lock();
        let connection = match &mut *writer {
            Some(connection) => connection,
            None => {
                let connection = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
                // A power cut may undo the last commits, each with its checkpoint. The log has them, and they are made again.
                connection.execute_batch(
                    "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -16384",
                )?;
                writer.insert(connection)
            }
        };
        allow(connection, STATEMENT_TIME)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if transaction
            .prepare_cached("UPDATE onceward_version SET position = ?2, mark = ?3 WHERE position = ?1")?
            .execute((from, to.position, &to.mark))?
            == 0
        {
            return Ok(transaction.query_row(CHECKPOINT, [], |row| row.get(0))?);
        }
        let mut statements = self
            .steps
            .iter()
            .map(|(_, sql)| transaction.prepare_cached(sql))
            .collect::<Result<Vec<_>, _>>()?;
        for event in events {
            for ((step, _), statement) in
                self.steps.iter().zip(&mut statements).filter(|((step, _), _)| step.takes(event))
            {
                for (field, index) in step.fields.iter().zip(1usize..) {
                    match field.of(event) {
                        Bound::Null => statement.raw_bind_parameter(index, None::<i64>),
                        Bound::Number(number) => statement.raw_bind_parameter(index, number),
                        Bound::Text(text) => statement.raw_bind_parameter(index, &*text),
                    }?;
                }
                let mut rows = statement.raw_query();
                while rows.next()?.is_some() {}
            }
        }
        drop(statements);
        transaction.commit()?;
        Ok(to.position)
    }
}

fn query(
    connection: &mut Connection,
    sql: &str,
    arguments: Vec<String>,
    limits: QueryLimits,
) -> Result<Rows, Fault> {
    allow(connection, limits.time)?;
    let snapshot = connection.transaction()?;
    let (position, mut bytes) = (snapshot.prepare_cached(CHECKPOINT)?.query_row([], |row| row.get(0))?, 0);
    let (mut answer, mut statement) = (Rows { rows: Vec::new(), position }, snapshot.prepare_cached(sql)?);
    let names: Vec<_> = statement.column_names().map(|name| json!(name)).collect();
    let mut rows = statement.query(params_from_iter(arguments.into_iter().map(argument)))?;
    let blame = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::TypeMismatch) => Fault::Argument(error.to_string()),
        _ => error.into(),
    };
    while let Some(row) = rows.next().map_err(blame)? {
        answer.push(object(&names, row), &mut bytes, limits)?;
    }
    Ok(answer)
}

/// SQLite ranks any text above any number, so a number must go as one. A text column turns it back, which gives the
/// same text only if it was written as SQLite writes it.
fn argument(text: String) -> types::Value {
    let integer = text.parse().ok().filter(|number: &i64| number.to_string() == text);
    let real = || {
        text.parse()
            .ok()
            .filter(|number: &f64| text.len() < 16 && text.contains('.') && number.to_string() == text)
    };
    integer.map(Into::into).or_else(|| real().map(Into::into)).unwrap_or(text.into())
}

/// With its members in the order of the columns.
fn object(names: &[Value], row: &Row) -> String {
    let members = names.iter().enumerate().map(|(index, name)| {
        let value: Value = match row.get_ref_unwrap(index) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            ValueRef::Blob(bytes) => STANDARD.encode(bytes).into(),
        };
        format!("{name}:{value}")
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}
