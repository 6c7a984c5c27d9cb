//! The entries that are in no run yet.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashMapExt};
use onceward_core::{Position, Seq};
use smallvec::SmallVec;

use super::Entry;

const PIECE: usize = 64;

#[derive(Default)]
pub(super) struct Fresh {
    /// Each list is sorted.
    by_key: HashMap<u64, SmallVec<(Seq, Position), 1>>,
    pub entries: usize,
    /// What a start after a crash would read, to make them again.
    pub event_bytes: usize,
}

impl Fresh {
    /// Empty, with room for as many keys as this has.
    pub fn successor(&self) -> Self {
        Self { by_key: HashMap::with_capacity(self.by_key.len()), ..Self::default() }
    }

    pub fn holds_each(&self, keys: &[u64]) -> Vec<bool> {
        keys.iter().map(|key| self.by_key.contains_key(key)).collect()
    }

    pub fn add(&mut self, Entry { key, seq, position }: Entry) {
        let places = self.by_key.entry(key).or_default();
        match places.last() {
            // Only where keys collide.
            Some(&last) if last > (seq, position) => {
                places.insert(places.partition_point(|&place| place < (seq, position)), (seq, position));
            }
            _ => places.push((seq, position)),
        }
        self.entries += 1;
    }

    pub fn truncate(&mut self, head: Position) {
        self.by_key.retain(|_, places| {
            places.retain(|(_, position)| *position <= head);
            !places.is_empty()
        });
        self.entries = self.by_key.values().map(SmallVec::len).sum();
    }

    /// Some of the last entries in `range`, backwards, and the range that is left.
    pub fn last_in(&self, range: &RangeInclusive<Entry>) -> (Vec<Entry>, Option<RangeInclusive<Entry>>) {
        let (first, last) = (*range.start(), *range.end());
        if first.key != last.key {
            let keys = self.by_key.iter().filter(|(key, _)| (first.key..=last.key).contains(key));
            return (keys.flat_map(|(key, places)| entries(*key, places)).collect(), None);
        }
        let Some(places) = self.by_key.get(&first.key) else { return (Vec::new(), None) };
        let end = places.partition_point(|&place| place <= (last.seq, last.position));
        let mut backwards = entries(first.key, &places[..end]).rev().take_while(|entry| *entry >= first);
        (backwards.by_ref().take(PIECE).collect(), backwards.next().map(|next| first..=next))
    }

    pub fn sorted(&self) -> Vec<Entry> {
        let mut keys = Vec::from_iter(self.by_key.iter().map(|(key, places)| (*key, places)));
        keys.sort_unstable_by_key(|(key, _)| *key);
        let mut sorted = Vec::with_capacity(self.entries);
        sorted.extend(keys.into_iter().flat_map(|(key, places)| entries(key, places)));
        sorted
    }
}

fn entries(key: u64, places: &[(Seq, Position)]) -> impl DoubleEndedIterator<Item = Entry> {
    places.iter().map(move |&(seq, position)| Entry { key, seq, position })
}
