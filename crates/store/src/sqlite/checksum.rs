//! Checksums of the rows that the promises rest on, since SQLite does not notice a changed byte.

use rusqlite::{Connection, Error, ErrorCode, Result, Row, ffi, types::ValueRef};
use smallvec::SmallVec;

use super::rows;

/// Tables that do not grow with the log, with the columns that their checksums cover. The checksum is last.
const SMALL: [(&str, Option<&str>); 5] = [
    ("tracks", Some("destination, replay, cursor, pending, checksum")),
    ("waiting", Some("destination, replay, stream, next_seq, checksum")),
    ("withheld", Some(WITHHELD)),
    ("gaps", None),
    ("notes", None),
];
pub(super) const WITHHELD: &str = "source, id, type, terminal, headers, body, stream, number, checksum";

/// Gives values as SQLite will hold them.
macro_rules! cells {
    ($($value:expr),*) => {{
        use $crate::sqlite::checksum::Cell;
        [$($value.cell()),*]
    }};
}
pub(super) use cells;

pub(super) trait Cell {
    fn cell(&self) -> ValueRef<'_>;
}

macro_rules! cell_of {
    ($($kind:ty: $value:ident => $cell:expr,)*) => {$(
        impl Cell for $kind {
            fn cell(&self) -> ValueRef<'_> {
                let $value = self;
                $cell
            }
        }
    )*};
}

cell_of! {
    bool: it => ValueRef::Integer((*it).into()),
    u32: it => ValueRef::Integer((*it).into()),
    u64: it => ValueRef::Integer(it.cast_signed()),
    str: it => it.into(),
    String: it => it.as_str().into(),
    [u8]: it => it.into(),
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::cell)
    }
}

pub(super) fn of(cells: &[ValueRef]) -> u32 {
    // Short values are gathered, since the processor's instructions for this help only with long ones.
    let (mut hasher, mut short) = (crc32fast::Hasher::new(), SmallVec::<u8, 512>::new());
    for cell in cells {
        match *cell {
            ValueRef::Integer(number) => short.extend_from_slice_copy(&number.to_le_bytes()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                short.extend_from_slice_copy(&(bytes.len() as u32).to_le_bytes());
                if short.len() + bytes.len() <= 256 {
                    short.extend_from_slice_copy(bytes);
                } else {
                    hasher.update(&short);
                    hasher.update(bytes);
                    short.clear();
                }
            }
            ValueRef::Null | ValueRef::Real(_) => short.push(0xff),
        }
    }
    hasher.update(&short);
    hasher.finalize()
}

/// Whether the last cell is the checksum of the others. Rows of earlier formats have none.
pub(super) fn is_sealed(cells: &[ValueRef]) -> bool {
    cells.split_last().is_some_and(|(stored, covered)| {
        *stored == ValueRef::Null || *stored == ValueRef::Integer(of(covered).into())
    })
}

/// The row's last column is the checksum of those from `first` on.
pub(super) fn verify(row: &Row, first: usize, table: &str) -> Result<()> {
    let cells = (first..row.as_ref().column_count()).map(|column| row.get_ref(column));
    is_sealed(&cells.collect::<Result<SmallVec<_, 16>>>()?)
        .ok_or_else(|| damage(format!("a row of the table {table} does not match its checksum")))
}

/// A row that is lost here would never be missed, so these are checked whole at each start.
pub(super) fn verify_small_tables(connection: &Connection) -> Result<()> {
    SMALL.into_iter().try_for_each(|(table, columns)| {
        let check = "SELECT * FROM pragma_integrity_check(?1)";
        if connection.query_row(check, [table], |row| row.get::<_, String>(0))? != "ok" {
            return Err(damage(format!("the table {table} is malformed")));
        }
        columns.map_or(Ok(()), |columns| verify_table(connection, table, columns))
    })
}

/// Before a copy is made, which must not pass damage on.
pub(crate) fn verify_all(connection: &Connection) -> Result<()> {
    verify_small_tables(connection)?;
    let head = connection.query_row("SELECT coalesce(max(position), 0) FROM events", [], |row| row.get(0))?;
    let mut select = connection.prepare("SELECT * FROM events")?;
    let mut events = select.query([])?;
    (1..=head).try_for_each(|position| {
        rows::Cells::verified(events.next()?.ok_or_else(|| rows::missing(position))?, position).map(drop)
    })
}

fn verify_table(connection: &Connection, table: &str, columns: &str) -> Result<()> {
    let mut select = connection.prepare(&format!("SELECT {columns} FROM {table}"))?;
    select.query_map([], |row| verify(row, 0, table))?.collect()
}

pub(super) fn damage(cause: String) -> Error {
    Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(cause))
}

/// Tables are strict, so a value of another type or range is damage too.
pub(super) fn is_damage(error: &Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
        || matches!(
            error,
            Error::InvalidColumnType(..)
                | Error::FromSqlConversionFailure(..)
                | Error::IntegralValueOutOfRange(..)
                | Error::Utf8Error(..)
        )
}
