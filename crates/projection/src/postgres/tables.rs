//! One version's schema.

use std::{pin::pin, sync::Arc, time::Instant};

use async_trait::async_trait;
use futures_util::{
    FutureExt, TryFutureExt, TryStreamExt,
    future::{Either, maybe_done},
};
use onceward_core::{Event, Position};
use onceward_postgres::{Cells, Connection, Error, Pool, Type, Value, values};

use crate::{
    database::{Checkpoint, Fault, QueryLimits, Rows, STATEMENT_TIME, Tables},
    definition::{Bound, Field, Step},
    sql::Statement,
};

/// Up to this many events go with their commit in one round trip. More are worth preparing statements for.
const FEW_EVENTS: usize = 8;
const DIVISION_BY_ZERO: &str = "22012";

pub struct PostgresTables {
    pub pool: Arc<Pool>,
    pub schema: String,
    /// The condition that finds its row in `onceward.projections`.
    pub record: String,
    pub steps: Vec<Step>,
}

fn field_type(field: &Field) -> Type {
    match field {
        Field::Stream | Field::Source | Field::Id | Field::Type => Type::TEXT,
        Field::Seq | Field::Position | Field::SchemaVersion => Type::INT8,
        Field::Time => Type::TIMESTAMPTZ,
        Field::Data => Type::JSONB,
    }
}

pub fn field_types(step: &Step) -> Vec<Type> {
    step.fields.iter().map(field_type).collect()
}

/// PostgreSQL knows best how each of its types reads as JSON.
pub fn wrapped(query: &Statement, rows: usize) -> String {
    format!(
        "SELECT row_to_json(onceward_row)::text FROM ({}\n) AS onceward_row LIMIT {rows}",
        query.numbered('$')
    )
}

impl PostgresTables {
    fn begin(&self, mode: &str, timeout_ms: u128) -> String {
        format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL search_path = {}; SET LOCAL statement_timeout = {timeout_ms}; SET LOCAL lock_timeout = '1s'",
            self.schema
        )
    }

    /// Says whether the checkpoint was at `from`.
    async fn transact(
        &self,
        connection: &Connection,
        from: Position,
        to: &Checkpoint,
        events: &[Arc<Event>],
    ) -> Result<bool, Error> {
        // The division fails the transaction if it was not, and with it all that has been sent behind.
        let compare_and_set = format!(
            "{}; WITH moved AS (UPDATE onceward.projections SET position = {}, mark = '{}' WHERE {} AND position = {from} RETURNING 1)
             SELECT 1 / count(*) FROM moved",
            self.begin("READ COMMITTED", STATEMENT_TIME.as_millis()), to.position, to.mark, self.record
        );
        let (moved, rest) = if events.len() <= FEW_EVENTS {
            let (moved, handled, committed) = tokio::join!(biased; connection.script(&compare_and_set), self.handle(connection, events), commit(connection));
            (moved, handled.and(committed))
        } else {
            match connection.script(&compare_and_set).await {
                Ok(()) => (Ok(()), self.handle(connection, events).and_then(|()| commit(connection)).await),
                failed => (failed, Ok(())),
            }
        };
        match moved {
            Err(error) if error.code == DIVISION_BY_ZERO => Ok(false),
            Err(error) if error.code == Error::NO_SUCH_TABLE => Ok(false),
            moved => moved.and(rest).map(|()| true),
        }
    }

    /// All are sent before the first is answered, and the server runs them in this order.
    async fn handle(&self, connection: &Connection, events: &[Arc<Event>]) -> Result<(), Error> {
        let mut statements = Vec::new();
        for step in &self.steps {
            let sql = step.statement.numbered('$');
            // They are closed before the commit, after which a pooler may give the session to another.
            let prepared = if events.len() > FEW_EVENTS {
                Some(connection.prepare_typed(&sql, &field_types(step)).await?)
            } else {
                None
            };
            statements.push((step, sql, prepared));
        }
        let mut pipeline = Vec::new();
        for event in events {
            for (step, sql, prepared) in statements.iter().filter(|(step, ..)| step.takes(event)) {
                let values = Vec::from_iter(step.fields.iter().map(|field| literal(*field, event)));
                let mut sent = Box::pin(maybe_done(match prepared {
                    Some(prepared) => Either::Left(connection.execute_raw(prepared, values).map_ok(drop)),
                    None => Either::Right(
                        connection.stream(sql, values).and_then(|rows| rows.try_for_each(async |_| Ok(()))),
                    ),
                }));
                // This sends it now, ahead of a commit that is polled next.
                _ = (&mut sent).now_or_never();
                pipeline.push(sent);
            }
        }
        for mut sent in pipeline {
            sent.as_mut().await;
            sent.as_mut().take_output().transpose()?;
        }
        Ok(())
    }
}

/// With no limit of ours on time, since it waits behind the handlers.
async fn commit(connection: &Connection) -> Result<(), Error> {
    Ok(connection.batch_execute("COMMIT").await?)
}

#[async_trait]
impl Tables for PostgresTables {
    async fn apply(&self, from: Position, to: &Checkpoint, events: &[Arc<Event>]) -> Result<Position, Fault> {
        let (connection, began) = (self.pool.take().await?, Instant::now());
        match self.transact(&connection, from, to, events).await {
            Ok(true) => {
                connection.release();
                Ok(to.position)
            }
            Ok(false) => {
                drop(connection);
                let select = format!("SELECT position FROM onceward.projections WHERE {}", self.record);
                let row = self
                    .pool
                    .run(&select, values![])
                    .await
                    .map_err(|error| Fault::Unavailable(error.message))?
                    .pop();
                row.map(|row| Cells::of(&row).take()).ok_or(Fault::Superseded)
            }
            // PostgreSQL has one code for a timeout and for an operator's cancel, which is no fault of the event's.
            Err(error) if error.code == Error::CANCELLED && began.elapsed() < STATEMENT_TIME => {
                Err(Fault::Unavailable(error.message))
            }
            Err(error) => {
                self.pool.clear_way(&error).await;
                Err(error.into())
            }
        }
    }

    async fn query(
        &self,
        statement: &Statement,
        arguments: Vec<String>,
        limits: QueryLimits,
    ) -> Result<Rows, Fault> {
        let (connection, begin) = (
            self.pool.take().await?,
            self.begin("REPEATABLE READ READ ONLY", limits.time.as_millis().max(1)),
        );
        let (sql, select) = (
            wrapped(statement, limits.rows + 1),
            format!("SELECT position FROM onceward.projections WHERE {} AND is_active", self.record),
        );
        let position = async {
            connection
                .run(&select, values![])
                .await?
                .pop()
                .map(|row| Cells::of(&row).take())
                .ok_or(Fault::Superseded)
        };
        let blame = |error| match Error::from(error) {
            error if error.code.starts_with("22") => Fault::Argument(error.message),
            error if error.code == Error::NO_SUCH_TABLE => Fault::Superseded,
            error => error.into(),
        };
        let rows = async {
            let (mut answer, mut bytes) = (Rows { rows: Vec::new(), position: 0 }, 0);
            let arguments = arguments.iter().map(|text| Value::literal(Type::UNKNOWN, Some(text))).collect();
            let mut rows = pin!(connection.stream(&sql, arguments).await.map_err(blame)?);
            while let Some(row) = rows.try_next().await.map_err(blame)? {
                answer.push(row.get(0), &mut bytes, limits)?;
            }
            Ok::<_, Fault>(answer)
        };
        let (begun, position, rows, committed) =
            tokio::join!(biased; connection.script(&begin), position, rows, commit(&connection));
        begun.and(committed)?;
        connection.release();
        Ok(Rows { position: position?, ..rows? })
    }
}

/// Neither `text` nor `jsonb` can hold a NUL, so it becomes U+FFFD.
fn literal(field: Field, event: &Event) -> Value {
    let text = match field.of(event) {
        Bound::Null => None,
        Bound::Number(number) => Some(number.to_string()),
        Bound::Text(json) if field == Field::Data && json.contains(r"\u0000") => {
            Some(Vec::from_iter(json.split(r"\\").map(|part| part.replace(r"\u0000", r"\ufffd"))).join(r"\\"))
        }
        Bound::Text(text) => Some(text.replace('\0', "\u{fffd}")),
    };
    Value::literal(field_type(&field), text.as_deref())
}
