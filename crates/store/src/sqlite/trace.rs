//! The `trace` table.

use jiff::Timestamp;
use onceward_core::{
    Position,
    scheduler::Track,
    trace::{Arrival, Attempt, TraceEntry, TraceResult},
};
use rusqlite::{Connection, Result, Row, params, types::FromSqlError};

use super::{events::Log, rows::timestamp};
use crate::{contract::MAX_TRACE_ENTRIES, summary::Summary};

const INSERT: &str = "INSERT INTO trace VALUES
    (?1, (SELECT coalesce(max(entry), 0) + 1 FROM trace WHERE position = ?1), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";

pub(super) fn record_duplicate(
    connection: &Connection,
    position: Position,
    time: Timestamp,
    arrival: &Arrival,
) -> Result<()> {
    let (time, result, none) = (time.as_millisecond(), TraceResult::Duplicate.as_str(), None::<u32>);
    let values = params![position, time, result, arrival.secret, none, none, none, none, none, arrival.note];
    connection.prepare_cached(INSERT)?.execute(values).map(drop)
}

pub(super) fn record_attempts(connection: &Connection, track: &Track, attempts: &[Attempt]) -> Result<()> {
    let mut insert = connection.prepare_cached(INSERT)?;
    for Attempt { position, number, time, duration_ms, result, status, cause } in attempts {
        let (time, result) = (time.as_millisecond(), result.as_str());
        insert.execute(params![
            position,
            time,
            result,
            None::<u32>,
            track.destination,
            track.replay,
            number,
            status,
            duration_ms,
            cause
        ])?;
    }
    Ok(())
}

pub(super) fn read(log: Log, event_id: &str, stream: Option<&str>) -> Result<Vec<TraceEntry>> {
    let mut entries = super::withheld::trace(log.connection, event_id)?;
    let positions = match stream {
        // More streams may share the id than `by_id` lists.
        Some(stream) => {
            let source = log.stream_head(stream)?.map(|head| head.source).unwrap_or_default();
            Vec::from_iter(log.first_copy(&source, stream, event_id)?.map(|event| event.position))
        }
        None => log.index.by_id(log.connection, event_id, MAX_TRACE_ENTRIES)?,
    };
    for position in positions {
        if let Some(event) = log
            .summary(position)?
            .filter(|event| event.id == event_id && stream.is_none_or(|stream| stream == &*event.stream))
        {
            entries.extend(story(log.connection, &event)?);
        }
        entries.drain(..entries.len().saturating_sub(MAX_TRACE_ENTRIES));
    }
    Ok(entries)
}

fn story(connection: &Connection, event: &Summary) -> Result<Vec<TraceEntry>> {
    let read = |row: &Row| {
        let result = TraceResult::from_name(row.get_ref(1)?.as_str()?).ok_or(FromSqlError::InvalidType)?;
        Ok(TraceEntry {
            secret: row.get(2)?,
            destination: row.get(3)?,
            attempt: row.get(4)?,
            status: row.get(5)?,
            duration_ms: row.get(6)?,
            cause: row.get(7)?,
            replay: row.get(8)?,
            ..event.entry(timestamp(row.get(0)?)?, result)
        })
    };
    let mut entries = vec![event.first_arrival()];
    let mut select = connection.prepare_cached(
        "SELECT time, result, secret, destination,
                coalesce(attempt, 1 + sum(result = 'duplicate') OVER (ORDER BY entry)), status, duration_ms, cause, replay
         FROM trace WHERE position = ?1 ORDER BY entry DESC LIMIT ?2",
    )?;
    let later = select
        .query_map(params![event.position, MAX_TRACE_ENTRIES - 1], read)?
        .collect::<Result<Vec<_>>>()?;
    entries.extend(later.into_iter().rev());
    Ok(entries)
}
