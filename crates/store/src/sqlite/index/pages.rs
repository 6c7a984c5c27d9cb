//! The `index_pages` table. A page is a list of words, and its id says what they are:
//!
//! | Id | Words |
//! |---|---|
//! | 0 | A hash under the index's secret, the last position that runs cover, and the runs' numbers |
//! | run | How many entries the run has, and the first entry of each section |
//! | run, section | How many leaves the section has, the first entry of each, and a Bloom filter of its keys |
//! | run, section, leaf | Entries |
//!
//! An entry is three words: key, seq and position.

use rusqlite::{Connection, Error, OptionalExtension, Result, Row};

use super::Entry;
use crate::sqlite::checksum;

const DAMAGE: &str = "a page of the index is missing, or does not match its checksum";

#[derive(Debug, Clone, Copy)]
pub(super) struct PageId(u64);

impl PageId {
    pub const ROOT: Self = Self(0);

    pub fn of_run(run: u64) -> Self {
        Self(run << 32)
    }

    pub fn section(self, section: usize) -> Self {
        Self(self.0 | ((section as u64 + 1) << 8))
    }

    pub fn leaf(self, leaf: usize) -> Self {
        Self(self.0 | (leaf as u64 + 1))
    }
}

pub(super) fn write(connection: &Connection, id: PageId, words: impl IntoIterator<Item = u64>) -> Result<()> {
    let bytes = Vec::from_iter(words.into_iter().map(u64::to_le_bytes)).into_flattened();
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO index_pages VALUES (?1, ?2, ?3)")?;
    insert.execute((id.0, &bytes, checksum::of(&checksum::cells![id.0, bytes]))).map(drop)
}

pub(super) fn find(connection: &Connection, id: PageId) -> Result<Option<Vec<u64>>> {
    let words = |row: &Row| {
        checksum::verify(row, 0, "index_pages").map_err(|_| damage())?;
        Ok(row.get_ref(1)?.as_blob()?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    };
    connection.prepare_cached("SELECT * FROM index_pages WHERE id = ?1")?.query_row([id.0], words).optional()
}

pub(super) fn read(connection: &Connection, id: PageId) -> Result<Vec<u64>> {
    find(connection, id)?.ok_or_else(damage)
}

fn damage() -> Error {
    checksum::damage(DAMAGE.into())
}

/// This kind loses nothing, since the log can make the index again.
pub(in crate::sqlite) fn is_index_damage(error: &Error) -> bool {
    matches!(error, Error::SqliteFailure(_, Some(cause)) if cause == DAMAGE)
}

/// Every run is then waste, and the next start makes new ones.
pub(in crate::sqlite) fn discard(connection: &Connection) -> Result<()> {
    connection.execute("DELETE FROM index_pages WHERE id = ?1", [PageId::ROOT.0]).map(drop)
}

/// The next run that has any page, whole or not.
pub(super) fn run_after(connection: &Connection, run: u64) -> Result<Option<u64>> {
    let select = "SELECT min(id) >> 32 FROM index_pages WHERE id >= ?1";
    connection.prepare_cached(select)?.query_row([PageId::of_run(run + 1).0], |row| row.get(0))
}

/// Says whether that was the last of them.
pub(super) fn delete_some(connection: &Connection, run: u64, most: usize) -> Result<bool> {
    let delete = "DELETE FROM index_pages WHERE id IN (SELECT id FROM index_pages WHERE id >= ?1 AND id < ?2 LIMIT ?3)";
    let (first, end) = (PageId::of_run(run).0, PageId::of_run(run + 1).0);
    Ok(connection.prepare_cached(delete)?.execute((first, end, most))? < most)
}

pub(super) fn to_words<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> impl Iterator<Item = u64> {
    entries.into_iter().flat_map(|entry| [entry.key, entry.seq, entry.position])
}

pub(super) fn to_entries(words: &[u64]) -> Vec<Entry> {
    words.as_chunks().0.iter().map(|&[key, seq, position]| Entry { key, seq, position }).collect()
}
