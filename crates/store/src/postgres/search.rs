//! The `kinds` table, and the reads that the console lives on.

use jiff::Timestamp;
use onceward_core::{
    Position, Seq,
    trace::{TraceEntry, TraceResult},
    wire::{Absences, SkippedGap, WithheldEvent},
};
use onceward_postgres::{Cells, Row, Value, values};

use super::{
    database::Database,
    events::{self, SUMMARY, summary},
};
use crate::{Kind, StoreError};

pub(crate) const LIST_BLOCKS: &str = "INSERT INTO onceward.kinds SELECT type, position / 1024, source, array_agg(position) FROM onceward.events
    WHERE position >= $1 AND position < $2 GROUP BY 1, 2, 3";

pub(super) async fn arrivals_at(
    database: &Database,
    positions: &[Position],
    kind: &Kind,
) -> Result<Vec<TraceEntry>, StoreError> {
    let select = format!(
        "SELECT {SUMMARY} FROM onceward.events WHERE position = ANY($1) AND type = coalesce($2, type) AND source = coalesce($3, source) ORDER BY position DESC"
    );
    let rows = database.read(&select, values![Value::array(positions), &kind.name, &kind.source]).await?;
    Ok(rows.iter().map(|row| summary(row).first_arrival()).collect())
}

pub(super) async fn positions_of(
    database: &Database,
    kind: &Kind,
    block: u64,
) -> Result<Vec<Position>, StoreError> {
    let is_it = "($1 IS NULL OR type = $1) AND ($2 IS NULL OR source = $2)";
    let select = format!(
        "SELECT unnest(positions) FROM onceward.kinds WHERE {is_it} AND block = (SELECT max(block) FROM onceward.kinds WHERE {is_it} AND block <= $3)"
    );
    Ok(database
        .read(&select, values![&kind.name, &kind.source, block])
        .await?
        .iter()
        .map(|row| Cells::of(row).take())
        .collect())
}

pub(super) async fn stream_arrivals(
    database: &Database,
    stream: &str,
    before: Seq,
    limit: usize,
) -> Result<Vec<TraceEntry>, StoreError> {
    Ok(events::before(database, stream, before, limit)
        .await?
        .iter()
        .map(|event| event.first_arrival())
        .collect())
}

pub(super) async fn duplicates(
    database: &Database,
    until: Timestamp,
    limit: usize,
) -> Result<Vec<TraceEntry>, StoreError> {
    let select = format!(
        "SELECT {SUMMARY}, came, copys_secret FROM onceward.events JOIN (
             SELECT position, time AS came, secret AS copys_secret FROM onceward.trace WHERE result = 'duplicate' AND time < $1 ORDER BY time DESC
             FETCH FIRST ($2) ROWS WITH TIES
         ) AS copies USING (position) ORDER BY came DESC"
    );
    let entry = |row: &Row| TraceEntry {
        secret: row.get::<_, Option<i64>>("copys_secret").map(|it| it as u32),
        ..summary(row).entry(row.get("came"), TraceResult::Duplicate)
    };
    Ok(database.read(&select, values![until, limit]).await?.iter().map(entry).collect())
}

pub(super) async fn absences(
    database: &Database,
    stream: &str,
    limit: usize,
) -> Result<Absences, StoreError> {
    let gaps = database
        .read(
            "SELECT first, last, time FROM onceward.gaps WHERE stream = $1 ORDER BY first DESC LIMIT $2",
            values![stream, limit],
        )
        .await?;
    let select = "SELECT id, type, number, state, cause, time FROM onceward.withheld
                  WHERE state IN ('held', 'set_aside', 'dismissed') AND stream = $1 ORDER BY number NULLS FIRST LIMIT $2";
    let event = |mut row: Cells| WithheldEvent {
        id: row.take(),
        kind: row.take(),
        number: row.take(),
        state: row.take(),
        cause: row.take(),
        time: row.take(),
    };
    Ok(Absences {
        skipped: gaps
            .iter()
            .map(Cells::of)
            .map(|mut row| SkippedGap { first: row.take(), last: row.take(), time: row.take() })
            .collect(),
        withheld: database
            .read(select, values![stream, limit])
            .await?
            .iter()
            .map(Cells::of)
            .map(event)
            .collect(),
    })
}
