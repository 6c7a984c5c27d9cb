//! The `streams` and `snapshots` tables.

use onceward_core::{
    Position, Seq,
    wire::{StreamInfo, StreamList},
};
use rusqlite::{OptionalExtension, Result, params};

use super::{events::Log, rows::timestamp};
use crate::StreamQuery;

/// Few enough that the requests which share the commit hardly notice.
const EVENTS_A_COMMIT: u64 = 2048;

pub(super) fn listed_through(log: Log) -> Result<Position> {
    log.connection.query_row("SELECT listed_through FROM log", [], |row| row.get(0))
}

pub(super) fn catch_up(log: Log) -> Result<()> {
    let after = listed_through(log)?;
    let through = log.head.min(after + EVENTS_A_COMMIT);
    // Beside max(), SQLite takes the other columns from the same row.
    let insert = "INSERT OR REPLACE INTO streams
                  SELECT stream, max(seq), terminal, time FROM events WHERE position > ?1 AND position <= ?2 GROUP BY stream";
    log.connection.prepare_cached(insert)?.execute([after, through])?;
    log.connection.execute("UPDATE log SET listed_through = ?1", [through]).map(drop)
}

pub(super) fn list(log: Log, query: &StreamQuery) -> Result<StreamList> {
    let state = query.closed.map(|closed| format!("AND closed = {}", u8::from(closed))).unwrap_or_default();
    let mut select = log.connection.prepare_cached(&format!(
        "SELECT name, seq, closed, last_time FROM streams
         WHERE name >= max(?1, ?2) AND name < ?1 || char(0x10ffff) AND name != ?2 AND last_time <= ?3 {state} ORDER BY name"
    ))?;
    let idle_since = query.idle_since.map_or(i64::MAX, |time| time.as_millisecond());
    let rows = select.query_map(params![query.prefix, query.after, idle_since], |row| {
        Ok(StreamInfo {
            stream: row.get(0)?,
            seq: row.get(1)?,
            closed: row.get(2)?,
            last_time: timestamp(row.get(3)?)?,
        })
    })?;
    let is_visible = |info: &StreamInfo| query.visible.iter().any(|pattern| pattern.matches(&info.stream));
    let visible = rows.filter(|row| row.as_ref().map_or(true, is_visible));
    let mut streams = visible.take(query.limit + 1).collect::<Result<Vec<_>>>()?;
    let more = streams.len() > query.limit;
    streams.truncate(query.limit);
    Ok(StreamList { streams, more })
}

pub(super) fn latest_snapshot(log: Log, stream: &str) -> Result<Option<Seq>> {
    log.connection
        .prepare_cached("SELECT seq FROM snapshots WHERE stream = ?1")?
        .query_row([stream], |row| row.get(0))
        .optional()
}
