//! Pruning, erasing and expiring, and getting the old bytes out of the file.

use jiff::Timestamp;
use onceward_core::{Absence, Content, KeptHeaders, Position};
use rusqlite::{Connection, Result, Row, types::Value};

use super::{checkpoints::Checkpoints, events::Log, rows};
use crate::{
    Removal, Summary, WithheldContent, WithheldKey,
    removal::{ERASED_CAUSE, TRACE_ROWS_A_STEP, WITHHELD_A_PAGE},
};

/// Each waits a second for readers.
const TRIES_TO_EMPTY_WAL: usize = 30;

pub(super) fn unpruned(log: Log, after: Position, through: Position) -> Result<Vec<Summary>> {
    let mut select = log.connection.prepare_cached(
        "SELECT position FROM events WHERE position > ?1 AND position <= ?2 AND headers <> ?3",
    )?;
    let found = select.query_map((after, through, Absence::Pruned.mark()), |row| log.summary(row.get(0)?))?;
    found.filter_map(Result::transpose).collect()
}

pub(super) fn withheld_after(
    connection: &Connection,
    (id, source): &WithheldKey,
) -> Result<Vec<WithheldContent>> {
    let select = "SELECT source, stream, id, type, headers, body FROM withheld WHERE (id, source) > (?1, ?2) ORDER BY id, source LIMIT ?3";
    let read = |row: &Row| {
        let (source, stream, id, kind, headers, body): (_, _, String, String, _, Vec<u8>) = row.try_into()?;
        Ok(WithheldContent {
            source,
            stream,
            content: Content { headers: KeptHeaders(headers), ..Content::new(id, kind, body) },
        })
    };
    connection.prepare_cached(select)?.query_map((id, source, WITHHELD_A_PAGE), read)?.collect()
}

pub(super) fn remove(connection: &Connection, removal: &Removal) -> Result<()> {
    let blank_causes = |test: &str, value: &str| {
        ["waiting", "dead_letters", "trace"].into_iter().try_for_each(|table| {
            connection
                .execute(&format!("UPDATE {table} SET cause = ?1 WHERE {test}"), [ERASED_CAUSE, value])
                .map(drop)
        })
    };
    let forget_attempts = |positions: &[Position], absence| {
        let mut delete = connection.prepare_cached("DELETE FROM trace WHERE position = ?1")?;
        positions.iter().try_for_each(|position| delete.execute([position]).map(drop))?;
        if absence == Absence::Pruned {
            return Ok(());
        }
        blank_causes(
            "position IN (SELECT value FROM json_each(?2))",
            &serde_json::json!(positions).to_string(),
        )
    };
    match removal {
        Removal::Events(positions, absence) => {
            positions.iter().try_for_each(|&position| blank(connection, position, *absence))?;
            forget_attempts(positions, *absence)?;
        }
        Removal::Attempts(positions) => forget_attempts(positions, Absence::Erased)?,
        Removal::Withheld((id, source)) => {
            let update = "UPDATE withheld SET note = NULL, headers = ?3, body = x'', checksum = NULL WHERE id = ?1 AND source = ?2";
            connection.prepare_cached(update)?.execute((id, source, Absence::Erased.mark()))?;
        }
        Removal::Causes(text) => {
            blank_causes("instr(cause, ?2)", text)?;
            connection.execute(
                "UPDATE tracks SET paused_cause = ?1 WHERE instr(paused_cause, ?2)",
                [ERASED_CAUSE, text],
            )?;
        }
    }
    Ok(())
}

/// An UPDATE would leave the page nearly empty for good. Only a DELETE makes SQLite merge pages, and so free them.
fn blank(connection: &Connection, position: Position, absence: Absence) -> Result<()> {
    /// Up to the secret.
    const KEPT_COLUMNS: usize = 11;
    let keep = |row: &Row| {
        rows::Cells::verified(row, position)
            .and_then(|_| (0..KEPT_COLUMNS).map(|column| row.get(column)).collect())
    };
    let mut values: Vec<Value> = connection
        .prepare_cached("DELETE FROM events WHERE position = ?1 RETURNING *")?
        .query_row([position], keep)?;
    values.extend([Value::Null, absence.mark().to_vec().into(), Vec::new().into()]);
    let mut cells = Vec::from_iter(values.iter().map(Into::into));
    rows::seal(&mut cells);
    rows::insert(connection, &cells)
}

pub(super) fn expire_trace(
    connection: &Connection,
    after: Position,
    until: Timestamp,
) -> Result<Option<Position>> {
    let select = "SELECT max(position) FROM (SELECT position FROM trace WHERE position > ?1 ORDER BY position LIMIT ?3)
                  CROSS JOIN events USING (position) WHERE time < ?2";
    let through =
        connection.query_row(select, (after, until.as_millisecond(), TRACE_ROWS_A_STEP), |row| row.get(0))?;
    let delete = "DELETE FROM trace WHERE position > ?1 AND position <= ?3 AND time < ?2";
    connection.execute(delete, (after, until.as_millisecond(), through)).map(|_| through)
}

/// `secure_delete` would not do: it leaves the copies that earlier moves between pages have made.
/// Says whether readers let the old pages go.
pub(super) fn scrub(connection: &Connection, checkpoints: &Checkpoints) -> Result<bool> {
    connection.execute_batch("VACUUM")?;
    for _ in 0..TRIES_TO_EMPTY_WAL {
        if checkpoints.empty(connection)? {
            return Ok(true);
        }
    }
    Ok(false)
}
