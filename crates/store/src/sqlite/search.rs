//! The `kinds` table, and the reads that the console lives on.

use std::ops::Range;

use jiff::Timestamp;
use onceward_core::{
    Position, Seq,
    trace::{TraceEntry, TraceResult},
    wire::{Absences, SkippedGap, WithheldEvent},
};
use rusqlite::{Connection, Result, Row};

use super::{events::Log, rows::timestamp};
use crate::Kind;

pub(super) fn list_blocks(connection: &Connection, positions: Range<Position>) -> Result<()> {
    let insert =
        "INSERT INTO kinds SELECT type, position / 1024, source, json_group_array(position) FROM events
                  WHERE position >= ?1 AND position < ?2 GROUP BY 1, 2, 3";
    connection.prepare_cached(insert)?.execute([positions.start, positions.end]).map(drop)
}

pub(super) fn arrivals_at(log: Log, positions: &[Position], kind: &Kind) -> Result<Vec<TraceEntry>> {
    let _snapshot = log.connection.unchecked_transaction()?;
    let select = "SELECT position FROM events WHERE position IN (SELECT value FROM json_each(?1))
                  AND type = coalesce(?2, type) AND source = coalesce(?3, source) ORDER BY position DESC";
    let mut select = log.connection.prepare_cached(select)?;
    let found = select
        .query_map((serde_json::json!(positions).to_string(), &kind.name, &kind.source), |row| {
            log.summary(row.get(0)?)
        })?;
    found.filter_map(Result::transpose).map(|event| Ok(event?.first_arrival())).collect()
}

pub(super) fn positions_of(log: Log, kind: &Kind, block: u64) -> Result<Vec<Position>> {
    let is_it = match (&kind.name, &kind.source) {
        (Some(_), Some(_)) => "kinds.type = ?1 AND source = ?2",
        (Some(_), None) => "kinds.type = ?1",
        (None, _) => "source = ?2",
    };
    let select = format!(
        "SELECT value FROM kinds, json_each(positions)
         WHERE {is_it} AND block = (SELECT block FROM kinds WHERE {is_it} AND block <= ?3 ORDER BY block DESC LIMIT 1)"
    );
    log.connection
        .prepare_cached(&select)?
        .query_map((&kind.name, &kind.source, block), |row| row.get(0))?
        .collect()
}

pub(super) fn stream_arrivals(log: Log, stream: &str, before: Seq, limit: usize) -> Result<Vec<TraceEntry>> {
    let end = before.min(log.stream_head(stream)?.map_or(0, |head| head.seq + 1));
    if end <= 1 {
        return Ok(Vec::new());
    }
    let candidates =
        log.index.by_stream(log.connection, stream, end.saturating_sub(limit as u64).max(1)..=end - 1)?;
    let mut found = arrivals_at(log, &candidates, &Kind::default())?;
    found.retain(|entry| entry.stream.as_deref() == Some(stream));
    Ok(found)
}

pub(super) fn duplicates(log: Log, until: Timestamp, limit: usize) -> Result<Vec<TraceEntry>> {
    let _snapshot = log.connection.unchecked_transaction()?;
    let mut select = log.connection.prepare_cached("SELECT position, time, secret FROM trace WHERE result = 'duplicate' AND time < ?1
        AND time >= (SELECT min(time) FROM (SELECT time FROM trace WHERE result = 'duplicate' AND time < ?1 ORDER BY time DESC LIMIT ?2))
        ORDER BY time DESC")?;
    let entry = |row: &Row| {
        let (time, secret) = (timestamp(row.get(1)?)?, row.get(2)?);
        Ok(log
            .summary(row.get(0)?)?
            .map(|event| TraceEntry { secret, ..event.entry(time, TraceResult::Duplicate) }))
    };
    select.query_map((until.as_millisecond(), limit), entry)?.filter_map(Result::transpose).collect()
}

pub(super) fn absences(log: Log, stream: &str, limit: usize) -> Result<Absences> {
    let gap =
        |row: &Row| Ok(SkippedGap { first: row.get(0)?, last: row.get(1)?, time: timestamp(row.get(2)?)? });
    let event = |row: &Row| {
        Ok(WithheldEvent {
            id: row.get(0)?,
            kind: row.get(1)?,
            number: row.get(2)?,
            state: row.get(3)?,
            cause: row.get(4)?,
            time: timestamp(row.get(5)?)?,
        })
    };
    let mut gaps = log.connection.prepare_cached(
        "SELECT first, last, time FROM gaps WHERE stream = ?1 ORDER BY first DESC LIMIT ?2",
    )?;
    let mut withheld = log.connection.prepare_cached(
        "SELECT id, type, number, state, cause, time FROM withheld WHERE state IN ('held', 'set_aside', 'dismissed') AND stream = ?1 ORDER BY number LIMIT ?2",
    )?;
    Ok(Absences {
        skipped: gaps.query_map((stream, limit), gap)?.collect::<Result<_>>()?,
        withheld: withheld.query_map((stream, limit), event)?.collect::<Result<_>>()?,
    })
}
