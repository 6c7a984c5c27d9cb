//! The `withheld` and `gaps` tables: webhooks that are acknowledged, and not in the log.

use std::sync::Arc;

use jiff::Timestamp;
use onceward_core::{
    Content, KeptHeaders, Webhook,
    rules::Taken,
    sequence::{Numbering, Reason, Turn, Withheld},
    trace::{Arrival, TraceEntry},
};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::{checksum, events::Log, rows::timestamp};
use crate::{WithheldQuery, summary::withheld_entry};

pub(super) fn skipped(connection: &Connection, stream: &str) -> Result<u64> {
    let select = "SELECT coalesce(sum(last - first + 1), 0) FROM gaps WHERE stream = ?1";
    connection.prepare_cached(select)?.query_row([stream], |row| row.get(0))
}

pub(super) fn first_held(connection: &Connection, stream: &str, at_least: u64) -> Result<Option<u64>> {
    let select = "SELECT min(number) FROM withheld WHERE state = 'held' AND stream = ?1 AND number >= ?2";
    connection.prepare_cached(select)?.query_row((stream, at_least), |row| row.get(0))
}

pub(super) fn is_empty(connection: &Connection) -> Result<bool> {
    connection.prepare_cached("SELECT NOT EXISTS (SELECT 1 FROM withheld)")?.query_row([], |row| row.get(0))
}

pub(super) fn count_copy(connection: &Connection, source: &str, id: &str) -> Result<Option<Arc<str>>> {
    let select = "SELECT stream FROM withheld WHERE id = ?1 AND source = ?2";
    let stream = connection.prepare_cached(select)?.query_row([id, source], |row| row.get(0)).optional()?;
    if stream.is_some() {
        connection
            .execute("UPDATE withheld SET copies = copies + 1 WHERE id = ?1 AND source = ?2", [id, source])?;
    }
    Ok(stream)
}

pub(super) fn insert(
    connection: &Connection,
    webhook: &Webhook,
    state: &str,
    cause: Option<&str>,
    time: Timestamp,
) -> Result<()> {
    let Webhook { source, stream, content, numbering, arrival: Arrival { secret, note } } = webhook;
    let (Content { id, kind, terminal, headers, body, .. }, number, time) =
        (content, numbering.number(), time.as_millisecond());
    let insert =
        "INSERT INTO withheld VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 1, ?8, ?9, ?10, ?11, ?12, ?13, ?14)";
    let sum = checksum::of(&checksum::cells![source, id, kind, terminal, headers.0, body, stream, number]);
    let values = params![
        id,
        source,
        stream,
        state,
        number,
        cause,
        time,
        kind,
        terminal,
        secret,
        note,
        headers.0,
        &body[..],
        sum
    ];
    connection.prepare_cached(insert)?.execute(values).map(drop)
}

pub(super) fn take(connection: &Connection, stream: &Arc<str>, state: &str) -> Result<Option<Taken>> {
    let read = |row: &Row| {
        checksum::verify(row, 4, "withheld")?;
        let (secret, note, time, cause, source, id, kind, terminal, headers, body): (
            _,
            _,
            _,
            _,
            _,
            String,
            String,
            _,
            _,
            Vec<u8>,
        ) = row.try_into()?;
        let webhook = Webhook {
            source,
            stream: stream.clone(),
            content: Content { terminal, headers: KeptHeaders(headers), ..Content::new(id, kind, body) },
            numbering: Numbering::ByArrival,
            arrival: Arrival { secret, note },
        };
        Ok(Taken { webhook, since: timestamp(time)?, cause })
    };
    let delete = format!(
        "DELETE FROM withheld
         WHERE rowid = (SELECT rowid FROM withheld WHERE state = ?1 AND stream = ?2 ORDER BY number, rowid LIMIT 1)
         RETURNING secret, note, time, cause, {}",
        checksum::WITHHELD
    );
    connection.prepare_cached(&delete)?.query_row([state, stream], read).optional()
}

pub(super) fn list(log: Log, query: &WithheldQuery) -> Result<(Vec<Withheld>, usize)> {
    // Beside min(), SQLite takes the other columns from the same row.
    let mut select = log.connection.prepare_cached(
        "SELECT source, stream, count(*), min(time) AS since, id, cause, count(*) OVER (),
                (SELECT min(number) FROM withheld AS held WHERE held.state = 'held' AND held.stream = withheld.stream)
         FROM withheld WHERE state IN ('held', 'set_aside') AND stream = coalesce(?2, stream)
         GROUP BY state, stream HAVING state <> 'held' OR since <= coalesce(?3, since) ORDER BY since LIMIT ?1",
    )?;
    let (mut rows, mut all, mut total) = (
        select.query((query.limit, &query.stream, query.gaps_until.map(Timestamp::as_millisecond)))?,
        Vec::new(),
        0,
    );
    while let Some(row) = rows.next()? {
        let (source, stream, events, since, first_id, cause, count, next): (
            _,
            Arc<str>,
            _,
            _,
            _,
            _,
            _,
            Option<u64>,
        ) = row.try_into()?;
        let reason = match cause {
            Some(cause) => Reason::SetAside(cause),
            None => {
                let turn = Turn::of(log.stream_head(&stream)?.as_ref(), skipped(log.connection, &stream)?);
                Reason::gap(turn, next)
            }
        };
        all.push(Withheld { source, stream, events, since: timestamp(since)?, first_id, reason });
        total = count;
    }
    Ok((all, total))
}

pub(super) fn trace(connection: &Connection, id: &str) -> Result<Vec<TraceEntry>> {
    let select = "SELECT time, state = 'held', source, stream, copies, secret, nullif(concat_ws('; ', note, cause), ''), type FROM withheld WHERE id = ?1";
    let entry = |row: &Row| {
        let (time, is_held, source, stream, attempt, secret, cause, event_type) = row.try_into()?;
        Ok(TraceEntry {
            stream,
            attempt,
            cause,
            event_type,
            ..withheld_entry(id, timestamp(time)?, is_held, source, secret)
        })
    };
    connection.prepare_cached(select)?.query_map([id], entry)?.collect()
}
