//! A sorted run of entries, which never changes once it is written.
//!
//! It is cut into sections, and those into leaves. A section's filter stays in memory, so looking for an id that is
//! new, as nearly all are, reads nothing.

use std::{
    ops::{Range, RangeInclusive},
    sync::{Arc, OnceLock},
};

use rusqlite::{Connection, Result};

use super::{
    Entry, first_found,
    pages::{self, PageId, to_entries, to_words},
};
use crate::sqlite::Tuning;

/// One new key in a hundred then passes a filter, and fewer where entries share keys.
const FILTER_BITS_AN_ENTRY: usize = 12;
/// About 64 MB, and enough for 20 to 40 million events. Further sections are read each time.
const MAX_KEPT_SECTIONS: usize = 8192;

pub(super) struct Run {
    pub number: u64,
    pub entries: u64,
    firsts: Vec<Entry>,
    kept: Vec<OnceLock<(Section, Kept)>>,
    all_kept: Kept,
}

/// Its clones count the sections that all runs together keep in memory.
pub(super) type Kept = Arc<()>;

struct Section {
    firsts: Vec<Entry>,
    filter: Vec<u64>,
}

impl Run {
    /// It is written a section at a time, and then finished.
    pub fn empty(number: u64, all_kept: &Kept) -> Self {
        Self { number, entries: 0, firsts: Vec::new(), kept: Vec::new(), all_kept: all_kept.clone() }
    }

    pub fn load(connection: &Connection, number: u64, all_kept: &Kept) -> Result<Self> {
        let words = pages::read(connection, PageId::of_run(number))?;
        let firsts = to_entries(&words[1..]);
        let kept = firsts.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { entries: words[0], firsts, kept, ..Self::empty(number, all_kept) })
    }

    pub fn add_section(&mut self, connection: &Connection, entries: &[Entry], tuning: Tuning) -> Result<()> {
        let (id, leaves) = (self.section_id(self.firsts.len()), entries.chunks(tuning.leaf_entries));
        let mut filter = vec![0; (entries.len() * FILTER_BITS_AN_ENTRY).div_ceil(64)];
        for &Entry { key, .. } in entries {
            let (word, bits) = place_in_filter(key, filter.len());
            filter[word] |= bits;
        }
        let firsts = to_words(leaves.clone().map(|leaf| &leaf[0]));
        pages::write(connection, id, [leaves.len() as u64].into_iter().chain(firsts).chain(filter))?;
        for (index, leaf) in leaves.enumerate() {
            pages::write(connection, id.leaf(index), to_words(leaf))?;
        }
        self.entries += entries.len() as u64;
        self.firsts.push(entries[0]);
        self.kept.push(OnceLock::new());
        Ok(())
    }

    pub fn finish(&self, connection: &Connection) -> Result<()> {
        pages::write(
            connection,
            PageId::of_run(self.number),
            [self.entries].into_iter().chain(to_words(&self.firsts)),
        )
    }

    /// Empty past the last section.
    pub fn section_entries(&self, connection: &Connection, index: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if index < self.firsts.len() {
            let id = self.section_id(index);
            for leaf in 0..Section::read(connection, id)?.firsts.len() {
                entries.extend(to_entries(&pages::read(connection, id.leaf(leaf))?));
            }
        }
        Ok(entries)
    }

    /// Wrong only by saying yes. It has no branch that is hard to predict, so the processor works on several keys at once.
    #[inline]
    pub fn may_hold(&self, connection: &Connection, key: u64) -> Result<bool> {
        // A key that fills several sections is in the last one's filter too.
        match self.firsts.partition_point(|first| first.key <= key).checked_sub(1) {
            Some(index) => self.with_section(connection, index, |section| section.may_hold(key)),
            None => Ok(false),
        }
    }

    /// Backwards, until `visit` gives something.
    pub fn search<T>(
        &self,
        connection: &Connection,
        range: &RangeInclusive<Entry>,
        visit: &mut impl FnMut(Entry) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if range.start().key == range.end().key && !self.may_hold(connection, range.start().key)? {
            return Ok(None);
        }
        first_found(overlapping(&self.firsts, range).rev(), |index| {
            let leaves =
                self.with_section(connection, index, |section| overlapping(&section.firsts, range))?;
            first_found(leaves.rev(), |leaf| {
                let entries = to_entries(&pages::read(connection, self.section_id(index).leaf(leaf))?);
                first_found(entries.into_iter().rev().filter(|entry| range.contains(entry)), &mut *visit)
            })
        })
    }

    #[inline]
    fn with_section<T>(
        &self,
        connection: &Connection,
        index: usize,
        look: impl FnOnce(&Section) -> T,
    ) -> Result<T> {
        if let Some((section, _)) = self.kept[index].get() {
            return Ok(look(section));
        }
        let section = Section::read(connection, self.section_id(index))?;
        let seen = look(&section);
        if Arc::strong_count(&self.all_kept) <= MAX_KEPT_SECTIONS {
            _ = self.kept[index].set((section, self.all_kept.clone()));
        }
        Ok(seen)
    }

    fn section_id(&self, index: usize) -> PageId {
        PageId::of_run(self.number).section(index)
    }
}

impl Section {
    fn read(connection: &Connection, id: PageId) -> Result<Self> {
        let words = pages::read(connection, id)?;
        let (firsts, filter) = words[1..].split_at(words[0] as usize * 3);
        Ok(Self { firsts: to_entries(firsts), filter: filter.to_vec() })
    }

    fn may_hold(&self, key: u64) -> bool {
        let (word, bits) = place_in_filter(key, self.filter.len());
        self.filter[word] & bits == bits
    }
}

/// The parts that `range` touches, given the first entry of each.
fn overlapping(firsts: &[Entry], range: &RangeInclusive<Entry>) -> Range<usize> {
    let end = firsts.partition_point(|first| first <= range.end());
    firsts[..end].iter().rposition(|first| first <= range.start()).unwrap_or(0)..end
}

/// Five bits of one word, so that a lookup costs one cache miss. A section's keys differ mostly in their lower half.
fn place_in_filter(key: u64, words: usize) -> (usize, u64) {
    let mixed = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (1..=5).fold(0, |bits, n| bits | (1 << ((mixed >> (64 - 6 * n)) & 63)));
    ((((key & super::LOWER_HALF) * words as u64) >> 32) as usize, bits)
}
