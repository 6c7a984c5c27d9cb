//! An event as a row of the `events` table.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use jiff::Timestamp;
use onceward_core::{Content, Event, Heading, KeptHeaders, Position, trace::Arrival};
use rusqlite::{
    Connection, Result, Row, params_from_iter,
    types::{FromSql, FromSqlError, ValueRef},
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

pub(super) fn missing(position: Position) -> rusqlite::Error {
    checksum::damage(format!("the event at position {position} is missing"))
}

/// The first `N` values of a row. Each is fetched once, since asking SQLite costs more than all that is done with it.
pub(super) struct Cells<'a, const N: usize = { COLUMNS + 1 }>([ValueRef<'a>; N]);

impl<'a, const N: usize> Cells<'a, N> {
    pub fn of(row: &'a Row) -> Result<Self> {
        let mut cells = [ValueRef::Null; N];
        for (column, cell) in cells.iter_mut().enumerate() {
            *cell = row.get_ref(column)?;
        }
        Ok(Self(cells))
    }

    pub fn heading(&self) -> Result<Heading<'a>> {
        Ok(Heading {
            position: self.get(0)?,
            source: self.0[1].as_str()?,
            stream: self.0[2].as_str()?,
            seq: self.get(3)?,
            kind: self.0[5].as_str()?,
            time: timestamp(self.get(6)?)?,
        })
    }

    fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        Ok(T::column_result(self.0[column])?)
    }
}

impl<'a> Cells<'a> {
    pub fn verified(row: &'a Row, position: Position) -> Result<Self> {
        let cells = Self::of(row)?;
        if cells.get::<Position>(0)? != position {
            return Err(missing(position));
        }
        if !checksum::is_sealed(&cells.0) {
            let cause = format!("the event at position {position} does not match its checksum");
            return Err(checksum::damage(cause));
        }
        Ok(cells)
    }

    pub fn event(
        &self,
        Heading { position, source, stream, seq, kind, time }: Heading,
    ) -> Result<Arc<Event>> {
        let content = Content {
            id: self.get(4)?,
            kind: kind.into(),
            schema_version: self.get(7)?,
            terminal: self.get(8)?,
            snapshot: self.get(9)?,
            headers: KeptHeaders(self.get(12)?),
            body: Bytes::from(self.get::<Vec<u8>>(13)?),
        };
        Ok(Arc::new(Event { position, source: source.into(), stream: stream.into(), seq, time, content }))
    }
}

pub(super) fn timestamp(milliseconds: i64) -> Result<Timestamp> {
    Ok(Timestamp::from_millisecond(milliseconds).map_err(|_| FromSqlError::OutOfRange(milliseconds))?)
}
