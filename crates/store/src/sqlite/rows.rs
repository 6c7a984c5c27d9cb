//! An event as a row of the `events` table.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use jiff::Timestamp;
use onceward_core::{Content, Event, Heading, KeptHeaders, Position, trace::Arrival};
use rusqlite::{
    Connection, Result, Row, params_from_iter,
    types::{FromSqlError, ValueRef},
};

use super::checksum;

/// Without the checksum.
const COLUMNS: usize = 14;
const ROWS_A_STATEMENT: [usize; 3] = [16, 4, 1];
/// SQLite copies what is bound, so larger rows go in one at a time.
const BYTES_A_STATEMENT: usize = 256 << 10;

/// `OR ROLLBACK` spares SQLite a journal for undoing the statement alone.
static INSERTS: LazyLock<[String; 3]> = LazyLock::new(|| {
    let row = format!("({})", ["?"; COLUMNS + 1].join(","));
    ROWS_A_STATEMENT
        .map(|rows| format!("INSERT OR ROLLBACK INTO events VALUES {}", vec![&*row; rows].join(",")))
});

pub(super) fn insert_all(connection: &Connection, events: &[Arc<Event>], arrivals: &[Arrival]) -> Result<()> {
    let (mut done, mut cells) = (0, Vec::new());
    while done < events.len() {
        let bytes =
            |rows| Some(events.get(done..done + rows)?.iter().map(|event| event.weight()).sum::<usize>());
        let fits = |&rows: &usize| bytes(rows).is_some_and(|bytes| bytes <= BYTES_A_STATEMENT);
        let rows = ROWS_A_STATEMENT.into_iter().find(fits).unwrap_or(1);
        cells.clear();
        for (event, Arrival { secret, note }) in events[done..done + rows].iter().zip(&arrivals[done..]) {
            let Event { position, source, stream, seq, time, content } = &**event;
            let Content { id, kind, schema_version, terminal, snapshot, headers, body } = content;
            cells.extend(checksum::cells![position, source, stream, seq, id, kind]);
            cells.push(ValueRef::Integer(time.as_millisecond()));
            cells.extend(checksum::cells![schema_version, terminal, snapshot, secret, note, headers.0, body]);
            seal(&mut cells);
            if *snapshot {
                connection
                    .prepare_cached("INSERT OR REPLACE INTO snapshots VALUES (?1, ?2)")?
                    .execute((stream, seq))?;
            }
        }
        insert(connection, &cells)?;
        done += rows;
    }
    Ok(())
}

/// Ends the last row with its checksum.
pub(super) fn seal(cells: &mut Vec<ValueRef>) {
    cells.push(ValueRef::Integer(checksum::of(&cells[cells.len() - COLUMNS..]).into()));
}

pub(super) fn insert(connection: &Connection, cells: &[ValueRef]) -> Result<()> {
    let size = ROWS_A_STATEMENT.iter().take_while(|&&rows| rows * (COLUMNS + 1) > cells.len()).count();
    connection.prepare_cached(&INSERTS[size])?.execute(params_from_iter(cells)).map(drop)
}

pub(super) fn verify(row: &Row, position: Position) -> Result<()> {
    if row.get::<_, Position>(0)? != position {
        return Err(missing(position));
    }
    let unlike =
        |_| checksum::damage(format!("the event at position {position} does not match its checksum"));
    checksum::verify(row, 0, "events").map_err(unlike)
}

pub(super) fn missing(position: Position) -> rusqlite::Error {
    checksum::damage(format!("the event at position {position} is missing"))
}

pub(super) fn event(row: &Row) -> Result<Arc<Event>> {
    let content = Content {
        id: row.get(4)?,
        kind: row.get(5)?,
        schema_version: row.get(7)?,
        terminal: row.get(8)?,
        snapshot: row.get(9)?,
        headers: KeptHeaders(row.get(12)?),
        body: Bytes::from(row.get::<_, Vec<u8>>(13)?),
    };
    let time = timestamp(row.get(6)?)?;
    Ok(Arc::new(Event {
        position: row.get(0)?,
        source: row.get(1)?,
        stream: row.get(2)?,
        seq: row.get(3)?,
        time,
        content,
    }))
}

pub(super) fn heading<'a>(row: &'a Row) -> Result<Heading<'a>> {
    let (source, stream, kind) = (text(row, 1)?, text(row, 2)?, text(row, 5)?);
    Ok(Heading {
        position: row.get(0)?,
        source,
        stream,
        seq: row.get(3)?,
        kind,
        time: timestamp(row.get(6)?)?,
    })
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

pub(super) fn timestamp(milliseconds: i64) -> Result<Timestamp> {
    Ok(Timestamp::from_millisecond(milliseconds).map_err(|_| FromSqlError::OutOfRange(milliseconds))?)
}
