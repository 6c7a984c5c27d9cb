//! The `trace` table.

use jiff::Timestamp;
use onceward_core::{
    Position,
    scheduler::Track,
    trace::{Arrival, Attempt, TraceEntry, TraceResult},
};
use onceward_postgres::{Cells, Value, values};

use super::{
    database::{Database, Statement},
    events::{SUMMARY, summary},
};
use crate::{StoreError, contract::MAX_TRACE_ENTRIES, summary::withheld_entry};

pub(super) fn record_duplicates(copies: &[(Position, Arrival)], time: Timestamp) -> Statement {
    let sql = "INSERT INTO onceward.trace (time, result, position, secret, cause) SELECT $1, 'duplicate', * FROM unnest($2, $3, $4)";
    let (positions, arrivals) = (copies.iter().map(|it| it.0), copies.iter().map(|it| &it.1));
    (
        sql,
        values![
            time,
            Value::array(positions),
            Value::array(arrivals.clone().map(|it| it.secret)),
            Value::array(arrivals.map(|it| &it.note))
        ],
    )
}

pub(super) fn record_attempts(track: &Track, attempts: &[Attempt]) -> Statement {
    let sql = "INSERT INTO onceward.trace (destination, replay, position, time, result, attempt, status, duration_ms, cause)
               SELECT $1, $2, * FROM unnest($3, $4, $5, $6, $7, $8, $9)";
    let values = values![
        &track.destination,
        &track.replay,
        Value::array(attempts.iter().map(|it| it.position)),
        Value::array(attempts.iter().map(|it| it.time)),
        Value::array(attempts.iter().map(|it| it.result.as_str())),
        Value::array(attempts.iter().map(|it| it.number)),
        Value::array(attempts.iter().map(|it| it.status)),
        Value::array(attempts.iter().map(|it| it.duration_ms)),
        Value::array(attempts.iter().map(|it| &it.cause)),
    ];
    (sql, values)
}

pub(super) async fn read(
    database: &Database,
    id: &str,
    stream: Option<String>,
) -> Result<Vec<TraceEntry>, StoreError> {
    let select = "SELECT time, state = 'held', source, secret, stream, copies, nullif(concat_ws('; ', note, cause), ''), type FROM onceward.withheld WHERE id = $1";
    let withheld = database.read(select, values![id]).await?;
    let mut entries = Vec::from_iter(withheld.iter().map(Cells::of).map(|mut row| {
        let entry = withheld_entry(id, row.take(), row.take(), row.take(), row.take());
        TraceEntry {
            stream: row.take(),
            attempt: row.take(),
            cause: row.take(),
            event_type: row.take(),
            ..entry
        }
    }));
    let select = format!(
        "SELECT {SUMMARY} FROM onceward.events WHERE id = $1 AND stream = coalesce($3, stream) LIMIT $2"
    );
    let mut events = Vec::from_iter(
        database.read(&select, values![id, MAX_TRACE_ENTRIES, &stream]).await?.iter().map(summary),
    );
    events.sort_by_key(|event| event.position);
    let select = "SELECT position, time, result, secret, destination,
                         coalesce(attempt, 1 + count(*) FILTER (WHERE result = 'duplicate') OVER (PARTITION BY position ORDER BY entry)),
                         status, duration_ms, cause, replay
                  FROM onceward.trace WHERE position = ANY($1) ORDER BY position DESC, entry DESC LIMIT $2";
    let rows = database
        .read(select, values![Value::array(events.iter().map(|it| it.position)), MAX_TRACE_ENTRIES - 1])
        .await?;
    let mut rows = rows.iter().rev().map(Cells::of).map(|mut row| (row.take::<Position>(), row)).peekable();
    for event in events {
        entries.push(event.first_arrival());
        while let Some((_, mut row)) = rows.next_if(|(position, _)| *position == event.position) {
            let entry = event.entry(
                row.take(),
                TraceResult::from_name(&row.take::<String>()).unwrap_or(TraceResult::Failed),
            );
            entries.push(TraceEntry {
                secret: row.take(),
                destination: row.take(),
                attempt: row.take(),
                status: row.take(),
                duration_ms: row.take(),
                cause: row.take(),
                replay: row.take(),
                ..entry
            });
        }
    }
    entries.drain(..entries.len().saturating_sub(MAX_TRACE_ENTRIES));
    Ok(entries)
}
