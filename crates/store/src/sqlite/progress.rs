//! The tables that say how far each destination has got.

use jiff::Timestamp;
use onceward_core::{
    Position,
    scheduler::{DeadLetter, Failure, Pause, Place, Progress, Saved, Track, Waiting},
    trace::TraceResult,
    wire::{DeadLetterEntry, DeadLetters},
};
use rusqlite::{Connection, OptionalExtension, Result, Row, params, types::FromSqlError};

use super::{checksum, rows::timestamp, trace};

pub(super) fn begin(connection: &Connection, track: &Track, cursor: Position) -> Result<()> {
    let [destination, replay] = track.key();
    connection
        .execute(
            "INSERT OR IGNORE INTO tracks VALUES (?1, ?2, ?3, 0, 0, NULL, NULL, '[]', ?4)",
            (destination, replay, cursor, checksum::of(&checksum::cells![destination, replay, cursor, "[]"])),
        )
        .map(drop)
}

pub(super) fn save(connection: &Connection, track: &Track, progress: &Progress) -> Result<()> {
    let [destination, replay] = track.key();
    let Place { cursor, pending, paused, delivered, dead_letters } = &progress.place;
    let pending = serde_json::Value::from_iter(pending.iter().map(|position| cursor - position)).to_string();
    let (since, cause) = paused.as_ref().map(|pause| (pause.since.as_millisecond(), &pause.cause)).unzip();
    connection
        .prepare_cached("INSERT OR REPLACE INTO tracks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)")?
        .execute(params![
        destination,
        replay,
        cursor,
        delivered,
        dead_letters,
        since,
        cause,
        pending,
        checksum::of(&checksum::cells![destination, replay, cursor, pending])
    ])?;

    for Waiting { stream, next_seq, failure } in &progress.waiting {
        let failure = failure.as_ref();
        connection
            .prepare_cached(
                "INSERT OR REPLACE INTO waiting VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            )?
            .execute(params![
                destination,
                replay,
                stream,
                next_seq,
                failure.map(|failure| failure.position),
                failure.map(|failure| failure.attempts),
                failure.map(|failure| failure.waits_spent),
                failure.map(|failure| failure.since.as_millisecond()),
                failure.map(|failure| &failure.cause),
                failure.and_then(|failure| failure.retry_at).map(Timestamp::as_millisecond),
                failure.and_then(|failure| failure.not_before).map(Timestamp::as_millisecond),
                checksum::of(&checksum::cells![destination, replay, stream, next_seq]),
            ])?;
    }
    for stream in &progress.caught_up {
        connection
            .prepare_cached("DELETE FROM waiting WHERE destination = ?1 AND replay = ?2 AND stream = ?3")?
            .execute(params![destination, replay, stream])?;
    }
    for DeadLetter { position, time, cause } in &progress.dead_letters {
        connection
            .prepare_cached("INSERT OR REPLACE INTO dead_letters VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![destination, position, time.as_millisecond(), cause])?;
    }
    for attempt in
        progress.attempts.iter().filter(|it| track.replay.is_some() && it.result == TraceResult::Delivered)
    {
        connection
            .prepare_cached("DELETE FROM dead_letters WHERE destination = ?1 AND position = ?2")?
            .execute(params![destination, attempt.position])?;
    }
    trace::record_attempts(connection, track, &progress.attempts)
}

/// Forgetting the live track forgets the whole destination.
pub(super) fn forget(connection: &Connection, track: &Track) -> Result<()> {
    connection.execute("DELETE FROM tracks WHERE destination = ?1 AND ?2 IN (replay, '')", track.key())?;
    connection.execute("DELETE FROM waiting WHERE destination = ?1 AND ?2 IN (replay, '')", track.key())?;
    connection.execute("DELETE FROM dead_letters WHERE destination = ?1 AND ?2 = ''", track.key()).map(drop)
}

pub(super) fn dead_letters(
    connection: &Connection,
    destination: &str,
    after: Position,
    limit: usize,
) -> Result<DeadLetters> {
    let _snapshot = connection.unchecked_transaction()?;
    let mut select = connection.prepare_cached(
        "SELECT position, stream, seq, id, type, dead_letters.time, cause FROM dead_letters JOIN events USING (position)
         WHERE destination = ?1 AND position > ?2 ORDER BY position LIMIT ?3",
    )?;
    let entry = |row: &Row| {
        let (position, stream, seq, event_id, kind, time, cause) = row.try_into()?;
        Ok(DeadLetterEntry { position, stream, seq, event_id, kind, time: timestamp(time)?, cause })
    };
    Ok(DeadLetters {
        dead_letters: select
            .query_map(params![destination, after.min(i64::MAX as u64), limit], entry)?
            .collect::<Result<_>>()?,
        total: connection.query_row(
            "SELECT count(*) FROM dead_letters WHERE destination = ?1",
            [destination],
            |row| row.get(0),
        )?,
    })
}

pub(super) fn load(connection: &Connection, track: &Track) -> Result<Option<Saved>> {
    let _snapshot = connection.unchecked_transaction()?;
    let select = "SELECT cursor, pending, paused_since, paused_cause, delivered, dead_letters FROM tracks
                  WHERE destination = ?1 AND replay = ?2";
    let Some(place) = connection.query_row(select, track.key(), place).optional()? else { return Ok(None) };
    let mut select = connection.prepare(
        "SELECT stream, next_seq, position, attempts, waits_spent, since, cause, retry_at, not_before FROM waiting
         WHERE destination = ?1 AND replay = ?2",
    )?;
    let waiting = select.query_map(track.key(), waiting)?.collect::<Result<_>>()?;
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
            not_before: row.get::<_, Option<i64>>(8)?.map(timestamp).transpose()?,
        }),
        None => None,
    };
    Ok(Waiting { stream: row.get(0)?, next_seq: row.get(1)?, failure })
}
