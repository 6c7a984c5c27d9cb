//! The tables that say how far each destination has got.

use jiff::Timestamp;
use onceward_core::scheduler::{DeadLetter, Failure, Pause, Place, Progress, Saved, Waiting};
use rusqlite::{Connection, OptionalExtension, Result, Row, params, types::FromSqlError};

use super::{events::timestamp, trace};

pub(super) fn save(connection: &Connection, destination: &str, progress: &Progress) -> Result<()> {
    let Place { cursor, pending, paused, delivered, dead_letters } = &progress.place;
    let pending = serde_json::Value::from_iter(pending.iter().map(|position| cursor - position)).to_string();
    let (since, cause) = paused.as_ref().map(|pause| (pause.since.as_millisecond(), &pause.cause)).unzip();
    connection
        .prepare_cached("INSERT OR REPLACE INTO destinations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?
        .execute(params![destination, cursor, delivered, dead_letters, since, cause, pending])?;

    for Waiting { stream, next_seq, failure } in &progress.waiting {
        let failure = failure.as_ref();
        connection
            .prepare_cached("INSERT OR REPLACE INTO waiting VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)")?
            .execute(params![
                destination,
                stream,
                next_seq,
                failure.map(|failure| failure.position),
                failure.map(|failure| failure.attempts),
                failure.map(|failure| failure.waits_spent),
                failure.map(|failure| failure.since.as_millisecond()),
                failure.map(|failure| &failure.cause),
                failure.and_then(|failure| failure.retry_at).map(Timestamp::as_millisecond),
            ])?;
    }
    for stream in &progress.caught_up {
        connection
            .prepare_cached("DELETE FROM waiting WHERE destination = ?1 AND stream = ?2")?
            .execute(params![destination, stream])?;
    }
    for DeadLetter { position, time, cause } in &progress.dead_letters {
        connection
            .prepare_cached("INSERT OR REPLACE INTO dead_letters VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![destination, position, time.as_millisecond(), cause])?;
    }
    trace::record_attempts(connection, destination, &progress.attempts)
}

pub(super) fn load(connection: &Connection, destination: &str) -> Result<Option<Saved>> {
    let _snapshot = connection.unchecked_transaction()?;
    let select = "SELECT cursor, pending, paused_since, paused_cause, delivered, dead_letters FROM destinations WHERE name = ?1";
    let Some(place) = connection.query_row(select, [destination], place).optional()? else { return Ok(None) };
    let mut select = connection.prepare(
        "SELECT stream, next_seq, position, attempts, waits_spent, since, cause, retry_at FROM waiting WHERE destination = ?1",
    )?;
    let waiting = select.query_map([destination], waiting)?.collect::<Result<_>>()?;
    Ok(Some(Saved { place, waiting }))
}

fn place(row: &Row) -> Result<Place> {
    let cursor: u64 = row.get(0)?;
    let distances: Vec<u64> = serde_json::from_str(row.get_ref(1)?.as_str()?).map_err(FromSqlError::other)?;
    let paused = match row.get(2)? {
        Some(since) => Some(Pause { since: timestamp(since)?, cause: row.get(3)? }),
        None => None,
    };
    let pending = distances.into_iter().map(|distance| cursor - distance).collect();
    Ok(Place { cursor, pending, paused, delivered: row.get(4)?, dead_letters: row.get(5)? })
}

fn waiting(row: &Row) -> Result<Waiting> {
    let failure = match row.get(2)? {
        Some(position) => Some(Failure {
            position,
            attempts: row.get(3)?,
            waits_spent: row.get(4)?,
            since: timestamp(row.get(5)?)?,
            cause: row.get(6)?,
            retry_at: row.get::<_, Option<i64>>(7)?.map(timestamp).transpose()?,
        }),
        None => None,
    };
    Ok(Waiting { stream: row.get(0)?, next_seq: row.get(1)?, failure })
}
