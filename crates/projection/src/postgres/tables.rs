//! One version's schema.

use std::{pin::pin, sync::Arc, time::Instant};

use async_trait::async_trait;
use futures_util::{TryStreamExt, stream::FuturesOrdered};
use onceward_core::{Event, Position};
use tokio_postgres::{SimpleQueryMessage, types::Type};

use super::pool::{Connection, Literal, Pool};
use crate::{
    database::{Checkpoint, Fault, QueryLimits, Rows, STATEMENT_TIME, Tables},
    definition::{Bound, Field, Step},
    sql::Statement,
};

pub struct PostgresTables {
    pub pool: Pool,
    pub schema: String,
    /// The condition that finds its row in `onceward.projections`.
    pub record: String,
    pub steps: Vec<Step>,
}

pub fn field_types(step: &Step) -> Vec<Type> {
    let of = |field: &Field| match field {
        Field::Stream | Field::Source | Field::Id | Field::Type => Type::TEXT,
        Field::Seq | Field::Position | Field::SchemaVersion => Type::INT8,
        Field::Time => Type::TIMESTAMPTZ,
        Field::Data => Type::JSONB,
    };
    step.fields.iter().map(of).collect()
}

/// PostgreSQL knows best how each of its types reads as JSON.
pub fn wrapped(query: &Statement, rows: usize) -> String {
    format!(
        "SELECT row_to_json(onceward_row)::text FROM ({}\n) AS onceward_row LIMIT {rows}",
        query.numbered('$')
    )
}

impl PostgresTables {
    /// Begins a transaction, and gives the checkpoint.
    async fn begin(
        &self,
        connection: &Connection,
        mode: &str,
        timeout_ms: u128,
        lock: &str,
    ) -> Result<Position, Fault> {
        let Self { schema, record, .. } = self;
        let begin = format!(
            "BEGIN {mode}; SET LOCAL search_path = {schema}; SET LOCAL statement_timeout = {timeout_ms}; SET LOCAL lock_timeout = '5s';
             SELECT position FROM onceward.projections WHERE {record} {lock}"
        );
        let position =
            connection.client.simple_query(&begin).await?.into_iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                _ => None,
            });
        position.ok_or_else(|| {
            Fault::Unavailable("its row in onceward.projections is gone; run `onceward rebuild`".into())
        })
    }
}

#[async_trait]
impl Tables for PostgresTables {
    async fn apply(&self, from: Position, to: &Checkpoint, events: &[Arc<Event>]) -> Result<Position, Fault> {
        let mut connection = self.pool.take().await?;
        // The lock on the row makes the comparison and the update below one compare-and-set.
        let checkpoint = self
            .begin(&connection, "ISOLATION LEVEL READ COMMITTED", STATEMENT_TIME.as_millis(), "FOR UPDATE")
            .await?;
        if checkpoint != from {
            return Ok(checkpoint);
        }
        let mut statements = Vec::new();
        for step in &self.steps {
            statements.push(connection.prepare(&step.statement.numbered('$'), &field_types(step)).await?);
        }
        // All are sent before the first is answered, and the server runs them in this order.
        let mut pipeline = FuturesOrdered::new();
        for event in events {
            for (step, statement) in self.steps.iter().zip(&statements).filter(|(step, _)| step.takes(event))
            {
                let values: Vec<_> = step.fields.iter().map(|field| literal(*field, event)).collect();
                pipeline.push_back(connection.client.execute_raw(statement, values));
            }
        }
        let began = Instant::now();
        pipeline.try_for_each(async |_| Ok(())).await.map_err(|error| match error.into() {
            // PostgreSQL has one code for a timeout and for an operator's cancel, which is no fault of the event's.
            Fault::OverLimit if began.elapsed() < STATEMENT_TIME => {
                Fault::Unavailable("a statement was cancelled".into())
            }
            fault => fault,
        })?;
        let (Checkpoint { position, mark }, record) = (to, &self.record);
        let end = format!(
            "UPDATE onceward.projections SET position = {position}, mark = '{mark}' WHERE {record}; COMMIT"
        );
        connection.client.batch_execute(&end).await?;
        self.pool.put_back(connection);
        Ok(*position)
    }

    async fn query(
        &self,
        statement: &Statement,
        arguments: Vec<String>,
        limits: QueryLimits,
    ) -> Result<Rows, Fault> {
        let mut connection = self.pool.take().await?;
        let position = self
            .begin(
                &connection,
                "ISOLATION LEVEL REPEATABLE READ READ ONLY",
                limits.time.as_millis().max(1),
                "",
            )
            .await?;
        let statement = connection.prepare(&wrapped(statement, limits.rows + 1), &[]).await?;
        let blame = |error: tokio_postgres::Error| match (
            error.code().is_some_and(|code| code.code().starts_with("22")),
            Fault::from(error),
        ) {
            (true, Fault::Sql(cause)) => Fault::Argument(cause),
            (_, fault) => fault,
        };
        let (mut answer, mut bytes) = (Rows { rows: Vec::new(), position }, 0);
        let arguments: Vec<_> = arguments.into_iter().map(|text| Literal(Some(text))).collect();
        let mut rows = pin!(connection.client.query_raw(&statement, arguments).await.map_err(blame)?);
        while let Some(row) = rows.try_next().await.map_err(blame)? {
            answer.push(row.get(0), &mut bytes, limits)?;
        }
        connection.client.batch_execute("COMMIT").await?;
        self.pool.put_back(connection);
        Ok(answer)
    }
}

/// Neither `text` nor `jsonb` can hold a NUL, so it becomes U+FFFD.
fn literal(field: Field, event: &Event) -> Literal<String> {
    Literal(match field.of(event) {
        Bound::Null => None,
        Bound::Number(number) => Some(number.to_string()),
        Bound::Text(json) if field == Field::Data && json.contains(r"\u0000") => {
            Some(Vec::from_iter(json.split(r"\\").map(|part| part.replace(r"\u0000", r"\ufffd"))).join(r"\\"))
        }
        Bound::Text(text) => Some(text.replace('\0', "\u{fffd}")),
    })
}
