//! Finds events by identity and by stream.
//!
//! A random id dirties a B-tree page of its own, and that, more than fsync, limits SQLite. So a commit only appends
//! to `events`. New index entries wait in memory, and a sweep writes them in key order, a slice with each commit.
//! They can always be made again from the log, which is what a start after a crash does.
//!
//! Keys are hashes, so a lookup gives candidates, and the caller checks each against its row.

use std::{collections::BTreeSet, hash::Hasher, ops::RangeInclusive};

use onceward_core::{API_SOURCE, Position, Seq};
use parking_lot::Mutex;
use rusqlite::{Connection, Result, params};
use siphasher::sip::SipHasher13;

use super::Tuning;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    key: i64,
    /// 0 for an identity.
    seq: Seq,
    position: Position,
}

pub(super) struct Index {
    hasher: SipHasher13,
    tuning: Tuning,
    unwritten: Mutex<BTreeSet<Entry>>,
}

/// A pass through the unwritten entries.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sweep {
    from: Entry,
    /// The end of the log when it began. When it ends, everything up to here is written.
    covers: Position,
}

/// What one commit wrote of a sweep.
#[derive(Default)]
pub(super) struct Slice {
    written: Vec<Entry>,
    pub rest: Option<Sweep>,
}

impl Index {
    pub fn load(connection: &Connection, tuning: Tuning) -> Result<Self> {
        let (secret, indexed_through): ([u8; 16], Position) =
            connection
                .query_row("SELECT index_secret, indexed_through FROM log", [], |row| row.try_into())?;
        let index = Self { hasher: SipHasher13::new_with_key(&secret), tuning, unwritten: Mutex::default() };
        let mut select =
            connection.prepare("SELECT source, stream, id, seq, position FROM events WHERE position > ?1")?;
        let mut rows = select.query([indexed_through])?;
        while let Some(row) = rows.next()? {
            let (source, stream, id, seq, position): (String, String, String, _, _) = row.try_into()?;
            index.add(&source, &stream, &id, seq, position);
        }
        Ok(index)
    }

    pub fn add(&self, source: &str, stream: &str, id: &str, seq: Seq, position: Position) {
        let by_identity = Entry { key: self.identity_key(source, stream, id), seq: 0, position };
        let by_stream = Entry { key: self.hash(&[stream]), seq, position };
        self.unwritten.lock().extend([by_identity, by_stream]);
    }

    /// Forgets the events of a transaction that did not commit.
    pub fn roll_back(&self, head: Position) {
        self.unwritten.lock().retain(|entry| entry.position <= head);
    }

    pub fn by_identity(
        &self,
        connection: &Connection,
        source: &str,
        stream: &str,
        id: &str,
    ) -> Result<Vec<Position>> {
        let key = self.identity_key(source, stream, id);
        self.by_key(connection, key, 0..=0)
    }

    /// In order of seq.
    pub fn by_stream(
        &self,
        connection: &Connection,
        stream: &str,
        seqs: RangeInclusive<Seq>,
    ) -> Result<Vec<Position>> {
        self.by_key(connection, self.hash(&[stream]), seqs)
    }

    /// Under any source or stream.
    pub fn by_id(&self, connection: &Connection, id: &str, limit: usize) -> Result<Vec<Position>> {
        let low = self.id_half(id);
        let high = low | i64::from(u32::MAX);
        let range = Entry::first(low, 0)..=Entry::last(high, 0);
        let unwritten =
            self.unwritten.lock().range(range).filter(|entry| entry.seq == 0).take(limit).copied().collect();
        let select =
            "SELECT key, seq, position FROM event_index WHERE key BETWEEN ?1 AND ?2 AND seq = 0 LIMIT ?3";
        let mut positions = merge(unwritten, connection, select, params![low, high, limit])?;
        positions.sort_unstable();
        Ok(positions)
    }

    /// Offers the stream's candidates from the last backwards, until `check` takes one.
    pub fn last_of_stream<T>(
        &self,
        connection: &Connection,
        stream: &str,
        mut check: impl FnMut(Position) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let key = self.hash(&[stream]);
        let mut below = Entry::last(key, Seq::MAX);
        // A sweep goes in order of seq, so what is still unwritten is the end of the stream.
        while let Some(entry) = self.unwritten_before(Entry::first(key, 1), below) {
            if let Some(found) = check(entry.position)? {
                return Ok(Some(found));
            }
            below = entry;
        }
        let mut select = connection.prepare_cached(
            "SELECT position FROM event_index WHERE key = ?1 AND seq > 0 ORDER BY seq DESC",
        )?;
        select
            .query_map([key], |row| row.get(0))?
            .find_map(|position| position.and_then(&mut check).transpose())
            .transpose()
    }

    fn unwritten_before(&self, from: Entry, below: Entry) -> Option<Entry> {
        self.unwritten.lock().range(from..below).next_back().copied()
    }

    fn by_key(&self, connection: &Connection, key: i64, seqs: RangeInclusive<Seq>) -> Result<Vec<Position>> {
        let (first, last) = seqs.into_inner();
        let unwritten =
            self.unwritten.lock().range(Entry::first(key, first)..=Entry::last(key, last)).copied().collect();
        let select = "SELECT key, seq, position FROM event_index WHERE key = ?1 AND seq BETWEEN ?2 AND ?3";
        merge(unwritten, connection, select, params![key, first, last])
    }

    /// Begins a sweep when enough is unwritten, or whenever anything is if `eager`.
    pub fn begin_sweep(&self, head: Position, eager: bool) -> Option<Sweep> {
        let due = self.unwritten.lock().len() >= if eager { 1 } else { self.tuning.sweep_at };
        due.then_some(Sweep { from: Entry::first(i64::MIN, 0), covers: head })
    }

    /// Writes enough of the sweep to outrun `new_events`.
    pub fn write_slice(&self, connection: &Connection, sweep: Sweep, new_events: usize) -> Result<Slice> {
        let length = self.tuning.slice.max(new_events.saturating_mul(16));
        let (written, next) = {
            let unwritten = self.unwritten.lock();
            let mut entries = unwritten.range(sweep.from..).copied();
            (entries.by_ref().take(length).collect::<Vec<_>>(), entries.next())
        };
        // After a crash, part of what was made again from the log is there already.
        let mut insert =
            connection.prepare_cached("INSERT OR IGNORE INTO event_index VALUES (?1, ?2, ?3)")?;
        for entry in &written {
            insert.execute(params![entry.key, entry.seq, entry.position])?;
        }
        if next.is_none() {
            connection.execute("UPDATE log SET indexed_through = ?1", [sweep.covers])?;
        }
        Ok(Slice { written, rest: next.map(|from| Sweep { from, ..sweep }) })
    }

    /// Call once the slice is committed.
    pub fn forget(&self, slice: &Slice) {
        let mut unwritten = self.unwritten.lock();
        slice.written.iter().for_each(|entry| _ = unwritten.remove(entry));
    }

    /// The upper half comes from the id alone, so that the trace can look an id up without its source.
    fn identity_key(&self, source: &str, stream: &str, id: &str) -> i64 {
        let scope = if source == API_SOURCE { stream } else { "" };
        self.id_half(id) | (self.hash(&[source, scope, id]) & i64::from(u32::MAX))
    }

    fn id_half(&self, id: &str) -> i64 {
        self.hash(&[id]) & !i64::from(u32::MAX)
    }

    fn hash(&self, parts: &[&str]) -> i64 {
        let mut hasher = self.hasher;
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write(&[0xff]);
        }
        hasher.finish().cast_signed() & self.tuning.key_mask
    }
}

/// `entries` must have been copied from memory before this query starts: an entry leaves memory only after its commit, so
/// between the two none can be missed.
fn merge(
    mut entries: Vec<Entry>,
    connection: &Connection,
    select: &str,
    bound: impl rusqlite::Params,
) -> Result<Vec<Position>> {
    let mut select = connection.prepare_cached(select)?;
    for entry in select
        .query_map(bound, |row| Ok(Entry { key: row.get(0)?, seq: row.get(1)?, position: row.get(2)? }))?
    {
        entries.push(entry?);
    }
    entries.sort_unstable();
    entries.dedup();
    Ok(entries.into_iter().map(|entry| entry.position).collect())
}

impl Entry {
    fn first(key: i64, seq: Seq) -> Self {
        Self { key, seq, position: 0 }
    }

    fn last(key: i64, seq: Seq) -> Self {
        Self { key, seq, position: Position::MAX }
    }
}
