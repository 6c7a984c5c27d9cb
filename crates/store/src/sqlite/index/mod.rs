//! Finds events by identity and by stream.
//!
//! In a B-tree each random id would dirty a page of its own, and that, more than fsync, limits SQLite. So a commit only
//! appends to `events`. New entries wait in memory, and are then written as a sorted run, which is merged with others
//! later. They can always be made again from the log, which is what a start after a crash does.
//!
//! Keys are hashes, so a lookup gives candidates, and the caller checks each against its row.

mod fresh;
mod pages;
mod run;
mod upkeep;

use std::{hash::Hasher, ops::RangeInclusive, sync::Arc};

use fresh::Fresh;
use onceward_core::{API_SOURCE, Event, Position, Seq};
pub(super) use pages::{discard, is_index_damage};
use parking_lot::RwLock;
use run::Run;
use rusqlite::{Connection, Result};
use siphasher::sip::SipHasher13;
pub(super) use upkeep::Upkeep;

/// An event has two: one for its identity, and one for its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    key: u64,
    /// 0 for an identity.
    seq: Seq,
    position: Position,
}

/// Whoever holds it finds each event that was committed when it was taken, whatever is written or merged meanwhile.
#[derive(Clone)]
pub(super) struct Index {
    hasher: SipHasher13,
    key_mask: u64,
    fresh: Arc<RwLock<Fresh>>,
    /// The oldest first.
    runs: Vec<Arc<Run>>,
}

const LOWER_HALF: u64 = u32::MAX as u64;

impl Index {
    pub fn add(&self, event: &Event) {
        let Event { position, source, stream, seq, content, .. } = event;
        let (position, mut fresh) = (*position, self.fresh.write());
        fresh.add(Entry { key: self.identity_key(source, stream, &content.id), seq: 0, position });
        fresh.add(Entry { key: self.hash(&[stream]), seq: *seq, position });
        fresh.event_bytes += event.weight();
    }

    /// Forgets the events of a transaction that did not commit.
    pub fn roll_back(&self, head: Position) {
        self.fresh.write().truncate(head);
    }

    pub fn by_identity(
        &self,
        connection: &Connection,
        source: &str,
        stream: &str,
        id: &str,
    ) -> Result<Vec<Position>> {
        self.positions(connection, Entry::range(self.identity_key(source, stream, id), 0..=0))
    }

    /// For each id, whether `by_identity` may find anything. This is much quicker than asking that about each.
    pub fn may_know<'a>(
        &self,
        connection: &Connection,
        source: &str,
        stream: &str,
        ids: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<bool>> {
        let keys = Vec::from_iter(ids.map(|id| self.identity_key(source, stream, id)));
        let mut answers = self.fresh.read().holds_each(&keys);
        for run in &self.runs {
            for (answer, &key) in answers.iter_mut().zip(&keys) {
                *answer |= run.may_hold(connection, key)?;
            }
        }
        Ok(answers)
    }

    /// In order of seq.
    pub fn by_stream(
        &self,
        connection: &Connection,
        stream: &str,
        seqs: RangeInclusive<Seq>,
    ) -> Result<Vec<Position>> {
        self.positions(connection, Entry::range(self.hash(&[stream]), seqs))
    }

    /// Under any source or stream.
    pub fn by_id(&self, connection: &Connection, id: &str, limit: usize) -> Result<Vec<Position>> {
        let (low, mut positions) = (self.id_half(id), Vec::new());
        let range = *Entry::range(low, 0..=0).start()..=*Entry::range(low | LOWER_HALF, 0..=0).end();
        self.search(connection, &range, |entry| {
            positions.extend((entry.seq == 0).then_some(entry.position));
            Ok((positions.len() >= limit).then_some(()))
        })?;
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
        self.search(connection, &Entry::range(self.hash(&[stream]), 1..=Seq::MAX), |entry| {
            check(entry.position)
        })
    }

    fn positions(&self, connection: &Connection, range: RangeInclusive<Entry>) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        self.search(connection, &range, |entry| {
            positions.push(entry.position);
            Ok(None::<()>)
        })?;
        // A stream's positions rise with its seqs.
        positions.sort_unstable();
        Ok(positions)
    }

    /// From the newest entries to the oldest, until `visit` gives something.
    fn search<T>(
        &self,
        connection: &Connection,
        range: &RangeInclusive<Entry>,
        mut visit: impl FnMut(Entry) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        // In pieces, so that the writer never waits while `visit` reads a row.
        let mut rest = range.clone();
        loop {
            let (entries, more) = self.fresh.read().last_in(&rest);
            if let Some(found) = first_found(entries, &mut visit)? {
                return Ok(Some(found));
            }
            let Some(more) = more else { break };
            rest = more;
        }
        first_found(self.runs.iter().rev(), |run| run.search(connection, range, &mut visit))
    }

    /// The upper half comes from the id alone, so that the trace can look an id up without its source.
    fn identity_key(&self, source: &str, stream: &str, id: &str) -> u64 {
        let scope = if source == API_SOURCE { stream } else { "" };
        self.id_half(id) | (self.hash(&[source, scope, id]) & LOWER_HALF)
    }

    fn id_half(&self, id: &str) -> u64 {
        self.hash(&[id]) & !LOWER_HALF
    }

    fn hash(&self, parts: &[&str]) -> u64 {
        let mut hasher = self.hasher;
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write(&[0xff]);
        }
        hasher.finish() & self.key_mask
    }
}

fn first_found<Item, T>(
    items: impl IntoIterator<Item = Item>,
    mut visit: impl FnMut(Item) -> Result<Option<T>>,
) -> Result<Option<T>> {
    items.into_iter().find_map(|item| visit(item).transpose()).transpose()
}

impl Entry {
    fn range(key: u64, seqs: RangeInclusive<Seq>) -> RangeInclusive<Self> {
        Self { key, seq: *seqs.start(), position: 0 }..=Self {
            key,
            seq: *seqs.end(),
            position: Position::MAX,
        }
    }
}
