//! Moving a store from SQLite to PostgreSQL, in one transaction that commits only if nothing differs.

use std::{hash::Hasher, path::Path, pin::pin};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use onceward_postgres::{Address, Cells, Connection, Pool, Row, Type, Value, values};
use rusqlite::types::Value as Cell;
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio_postgres::binary_copy::BinaryCopyInWriter;

use crate::{
    OpenError,
    postgres::{open, search::LIST_BLOCKS},
    sqlite,
};

/// Each with the order in which its rows came. The other tables are made again from these.
const TABLES: [(&str, &str); 9] = [
    ("events", "position"),
    ("sources", "name"),
    ("withheld", "rowid"),
    ("gaps", "stream"),
    ("trace", "position, entry"),
    ("tracks", "destination"),
    ("waiting", "destination"),
    ("dead_letters", "destination"),
    ("notes", "kind"),
];

#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("there is no store at {0}; run this in the gateway's folder, or give its --config or --store")]
    NoStore(String),
    #[error("{0} holds events already, or a node is using it; stop the node, or give an empty database")]
    Occupied(String),
    #[error("the copy of the table {0} differs, so nothing was kept; the SQLite store is as it was")]
    Differs(&'static str),
    #[error(
        "the copy is whole, but the old store cannot be marked as moved ({0}); set `store`, and never serve the file again"
    )]
    NotMarked(std::io::Error),
    #[error("the SQLite store cannot be read: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("PostgreSQL failed: {0}; nothing was kept, and the SQLite store is as it was")]
    Postgres(#[from] onceward_postgres::Error),
}

impl From<tokio_postgres::Error> for MigrateError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Copying,
    Checking,
}

/// The same for the same rows in any order.
#[derive(Default, PartialEq)]
struct Sum {
    rows: u64,
    digest: u128,
}

impl Sum {
    fn add(&mut self, row: &[Cell]) {
        let mut hasher = SipHasher13::new();
        for cell in row {
            let (tag, bytes) = match cell {
                Cell::Integer(number) => (1, &number.to_be_bytes()[..]),
                Cell::Text(text) => (2, text.as_bytes()),
                Cell::Blob(bytes) => (3, &bytes[..]),
                Cell::Null | Cell::Real(_) => (0, &[][..]),
            };
            hasher.write_usize(bytes.len() << 2 | tag);
            hasher.write(bytes);
        }
        (self.rows, self.digest) = (self.rows + 1, self.digest.wrapping_add(hasher.finish128().as_u128()));
    }
}

/// Gives how many events it moved. `report` hears how many rows of how many are done.
pub async fn migrate(
    from: &Path,
    to: &Address,
    mut report: impl FnMut(Stage, u64, u64),
) -> Result<u64, MigrateError> {
    if !from.exists() {
        return Err(MigrateError::NoStore(from.display().to_string()));
    }
    let (source, pool) = (sqlite::open::open(from)?, Pool::new(to.clone(), 1));
    sqlite::checksum::verify_all(&source.connection).map_err(|error| sqlite::open::explain(from, error))?;
    open::prepare(&pool).await?;
    let (sqlite, target) = (&source.connection, pool.take().await?);
    target.script("BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = on; LOCK onceward.log, onceward.nodes").await?;
    let in_use = "SELECT FROM onceward.log WHERE position > 0 OR EXISTS (TABLE onceward.withheld) OR EXISTS (SELECT FROM onceward.nodes WHERE expires > now())";
    if !target.run(in_use, values![]).await?.is_empty() {
        return Err(MigrateError::Occupied(to.to_string()));
    }
    let count =
        |table| sqlite.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, u64>(0));
    let total = TABLES.iter().map(|(table, _)| count(table)).sum::<Result<u64, _>>()?;
    let (mut copied, mut checked, mut sums) = (0, 0, Vec::new());
    for (table, order) in TABLES {
        let step = || {
            copied += 1;
            report(Stage::Copying, copied, total);
        };
        sums.push(copy(sqlite, &target, table, order, step).await?);
    }
    for ((table, _), sum) in TABLES.into_iter().zip(sums) {
        let select = format!("SELECT {} FROM onceward.{table}", columns(&target, table).await?.0);
        let (mut rows, mut found) = (pin!(target.stream(&select, values![]).await?), Sum::default());
        while let Some(row) = rows.try_next().await? {
            found.add(&cells(&row));
            checked += 1;
            report(Stage::Checking, checked, total);
        }
        if found != sum {
            return Err(MigrateError::Differs(table));
        }
    }
    let select = "SELECT epoch, (SELECT coalesce(max(position), 0) FROM events) FROM log";
    let (epoch, head): (String, u64) = sqlite.query_row(select, [], |row| row.try_into())?;
    target.run("UPDATE onceward.log SET epoch = $1, position = $2", values![epoch, head]).await?;
    let listed = crate::search::completed(0, head).unwrap_or_default();
    target.stream(LIST_BLOCKS, values![listed.start, listed.end]).await?.try_collect::<Vec<_>>().await?;
    target.batch_execute("ANALYZE onceward.events, onceward.trace; COMMIT").await?;
    std::fs::write(from.with_added_extension("moved"), to.to_string()).map_err(MigrateError::NotMarked)?;
    Ok(head)
}

/// Those that both databases have, as a list for SQL, and their types.
async fn columns(target: &Connection, table: &str) -> Result<(String, Vec<Type>), MigrateError> {
    let statement = target.prepare(&format!("TABLE onceward.{table}")).await?;
    let shared = statement.columns().iter().filter(|column| column.name() != "entry");
    let (names, types): (Vec<_>, _) = shared.map(|column| (column.name(), column.type_().clone())).unzip();
    Ok((names.join(", "), types))
}

async fn copy(
    sqlite: &rusqlite::Connection,
    target: &Connection,
    table: &str,
    order: &str,
    mut step: impl FnMut(),
) -> Result<Sum, MigrateError> {
    let (names, types) = columns(target, table).await?;
    // A node that was tried on the empty database has left notes and places there.
    target.script(&format!("DELETE FROM onceward.{table}")).await?;
    let sink = target.copy_in(&format!("COPY onceward.{table} ({names}) FROM STDIN BINARY")).await?;
    let (mut writer, mut sum) = (pin!(BinaryCopyInWriter::new(sink, &types)), Sum::default());
    let mut select = sqlite.prepare(&format!("SELECT {names} FROM {table} ORDER BY {order}"))?;
    for row in select.query_map([], |row| (0..types.len()).map(|column| row.get(column)).collect())? {
        let row: Vec<Cell> = row?;
        sum.add(&row);
        let values = row.iter().zip(&types).map(|(cell, kind)| match (cell, kind) {
            (Cell::Integer(number), &Type::BOOL) => Value::from(*number != 0),
            (Cell::Integer(number), &Type::TIMESTAMPTZ) => Timestamp::from_millisecond(*number).ok().into(),
            (Cell::Integer(number), _) => number.cast_unsigned().into(),
            (Cell::Text(text), _) => text.into(),
            (Cell::Blob(bytes), _) => bytes[..].as_ref().into(),
            (Cell::Null | Cell::Real(_), _) => None::<bool>.into(),
        });
        writer.as_mut().write_raw(Vec::from_iter(values).iter()).await?;
        step();
    }
    writer.finish().await?;
    Ok(sum)
}

/// As SQLite would hold them.
fn cells(row: &Row) -> Vec<Cell> {
    let mut cells = Cells::of(row);
    let cell = |column: &tokio_postgres::Column| match *column.type_() {
        Type::BOOL => cells.take::<Option<bool>>().into(),
        Type::TIMESTAMPTZ => cells.take::<Option<Timestamp>>().map(Timestamp::as_millisecond).into(),
        Type::INT8 => cells.take::<Option<u64>>().map(u64::cast_signed).into(),
        Type::BYTEA => cells.take::<Option<Vec<u8>>>().into(),
        _ => cells.take::<Option<String>>().into(),
    };
    row.columns().iter().map(cell).collect()
}
