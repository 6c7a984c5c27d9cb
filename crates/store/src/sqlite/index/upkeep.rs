//! Writes fresh entries as runs, merges runs so that there are few, and deletes the merged ones.
//!
//! Each step is a short transaction of its own, and events pay for the steps, so no commit waits long.

use std::sync::Arc;

use onceward_core::Position;
use parking_lot::RwLock;
use rusqlite::{Connection, Result};
use siphasher::sip::SipHasher13;

use super::{
    Entry, Index,
    pages::{self, PageId},
    run::{Kept, Run},
};
use crate::{
    Limit,
    sqlite::{Tuning, checkpoints, checksum, events::Log},
};

const MAX_FRESH_EVENT_BYTES: usize = 128 << 20;
const RUNS_A_MERGE: usize = 4;
const MIN_SECTIONS_A_STEP: usize = 4;
const PAGES_DELETED_A_SECTION: usize = 128;
/// How many entries may be merged for each new event. It needs about ten, so merges keep ahead.
const MERGED_AN_EVENT: usize = 32;

pub(in crate::sqlite) struct Upkeep {
    pub index: Arc<Index>,
    /// Where readers take it from.
    pub published: Arc<RwLock<Arc<Index>>>,
    tuning: Tuning,
    /// Runs cover the log up to here.
    covered: Position,
    last_number: u64,
    kept: Kept,
    merge: Option<Merge>,
    /// Deleted once no reader has them.
    retired: Vec<Arc<Run>>,
    credit: usize,
}

struct Merge {
    inputs: Vec<Input>,
    output: Run,
}

struct Input {
    run: Arc<Run>,
    next_section: usize,
    entries: std::vec::IntoIter<Entry>,
}

impl Index {
    /// Gives the last position that they cover.
    fn load_runs(&mut self, connection: &Connection, kept: &Kept) -> Result<Position> {
        let Some(root) = pages::find(connection, PageId::ROOT)?.filter(|root| root[0] == self.hash(&[]))
        else {
            return Ok(0);
        };
        let load = |&number| Run::load(connection, number, kept).map(Arc::new);
        self.runs = root[2..].iter().map(load).collect::<Result<_>>()?;
        Ok(root[1])
    }
}

impl Upkeep {
    /// Reads the events that no run covers, which after an upgrade or damage to the index is all of them.
    pub fn open(connection: &Connection, head: Position, tuning: Tuning) -> Result<Self> {
        let secret: [u8; 16] = connection.query_row("SELECT index_secret FROM log", [], |row| row.get(0))?;
        let (hasher, key_mask, kept) = (SipHasher13::new_with_key(&secret), tuning.key_mask, Kept::default());
        let mut index = Index { hasher, key_mask, fresh: Arc::default(), runs: Vec::new() };
        let covered = match index.load_runs(connection, &kept) {
            Err(error) if pages::is_index_damage(&error) => 0,
            covered => covered?,
        };
        if covered > head {
            return Err(checksum::damage(format!("the events after position {head} are missing")));
        }
        let (mut last_number, mut retired) = (0, Vec::new());
        while let Some(number) = pages::run_after(connection, last_number)?.filter(|&next| next > last_number)
        {
            retired.extend(
                index
                    .runs
                    .iter()
                    .all(|run| run.number != number)
                    .then(|| Arc::new(Run::empty(number, &kept))),
            );
            last_number = number;
        }
        let index = Arc::new(index);
        let published = Arc::new(RwLock::new(index.clone()));
        // Each stop leaves a run, so the first commit may merge, however few events come between stops.
        let credit = MIN_SECTIONS_A_STEP * tuning.section_entries();
        let mut upkeep =
            Self { index, published, tuning, covered, last_number, kept, merge: None, retired, credit };
        upkeep.catch_up(connection, head)?;
        Ok(upkeep)
    }

    fn catch_up(&mut self, connection: &Connection, head: Position) -> Result<()> {
        let mut after = self.covered;
        // A crash leaves about one run's worth. That needs no writing, so a store on a full disk still opens.
        let writes = head - after > self.tuning.fresh_entries as u64;
        while after < head {
            let limit = Limit { events: 1024, bytes: 4 << 20 };
            let page = Log::new(connection, &self.index, head).read(after, &Default::default(), limit)?;
            page.events.iter().for_each(|event| self.index.add(event));
            after = page.next;
            if writes {
                self.follow(connection, after, page.events.len())?;
                checkpoints::run(connection, "PASSIVE")?;
            }
        }
        Ok(())
    }

    /// Does the steps that are due after a commit of `new_events`, which ended at `head`.
    pub fn follow(&mut self, connection: &Connection, head: Position, new_events: usize) -> Result<()> {
        let is_due = |fresh: &super::Fresh| {
            fresh.entries >= self.tuning.fresh_entries || fresh.event_bytes >= MAX_FRESH_EVENT_BYTES
        };
        if new_events > 0 && is_due(&self.index.fresh.read()) {
            self.write_fresh(connection, head)?;
        }
        self.credit += new_events * MERGED_AN_EVENT;
        let sections = self.credit / self.tuning.section_entries();
        if sections >= MIN_SECTIONS_A_STEP {
            self.credit = 0;
            self.merge_some(connection, sections)?;
            self.delete_some(connection, sections * PAGES_DELETED_A_SECTION)?;
        }
        Ok(())
    }

    pub fn write_fresh(&mut self, connection: &Connection, head: Position) -> Result<()> {
        let entries = self.index.fresh.read().sorted();
        if entries.is_empty() {
            return Ok(());
        }
        let (transaction, mut run) = (connection.unchecked_transaction()?, self.begin_run());
        for section in entries.chunks(self.tuning.section_entries()) {
            run.add_section(connection, section, self.tuning)?;
        }
        run.finish(connection)?;
        let fresh = Arc::new(RwLock::new(self.index.fresh.read().successor()));
        let mut index = Index { fresh, ..Index::clone(&self.index) };
        index.runs.push(Arc::new(run));
        self.switch(transaction, index, head)
    }

    fn begin_run(&mut self) -> Run {
        self.last_number += 1;
        Run::empty(self.last_number, &self.kept)
    }

    fn switch(&mut self, transaction: rusqlite::Transaction, index: Index, covered: Position) -> Result<()> {
        let numbers = index.runs.iter().map(|run| run.number);
        pages::write(&transaction, PageId::ROOT, [index.hash(&[]), covered].into_iter().chain(numbers))?;
        transaction.commit()?;
        (self.index, self.covered) = (Arc::new(index), covered);
        *self.published.write() = self.index.clone();
        Ok(())
    }

    /// Neighbours of about one size, so that runs stay in order of age and an entry is rewritten only a few times.
    fn begin_merge(&mut self) -> Option<Merge> {
        let is_even = |runs: &&[Arc<Run>]| runs[0].entries <= 2 * runs[RUNS_A_MERGE - 1].entries;
        let runs = self.index.runs.windows(RUNS_A_MERGE).rfind(is_even)?.iter().cloned();
        let inputs = runs.map(|run| Input { run, next_section: 0, entries: Default::default() }).collect();
        Some(Merge { inputs, output: self.begin_run() })
    }

    fn merge_some(&mut self, connection: &Connection, sections: usize) -> Result<()> {
        let Some(merge) = self.merge.take().or_else(|| self.begin_merge()) else { return Ok(()) };
        let number = merge.output.number;
        self.go_on(connection, merge, sections)
            .inspect_err(|_| self.retired.push(Arc::new(Run::empty(number, &self.kept))))
    }

    fn go_on(&mut self, connection: &Connection, mut merge: Merge, sections: usize) -> Result<()> {
        let transaction = connection.unchecked_transaction()?;
        for _ in 0..sections {
            let section = merge.next_entries(connection, self.tuning.section_entries())?;
            if section.is_empty() {
                merge.output.finish(connection)?;
                let mut index = Index::clone(&self.index);
                let first =
                    index.runs.iter().take_while(|run| !Arc::ptr_eq(run, &merge.inputs[0].run)).count();
                let merged =
                    Vec::from_iter(index.runs.splice(first..first + RUNS_A_MERGE, [Arc::new(merge.output)]));
                return self.switch(transaction, index, self.covered).map(|()| self.retired.extend(merged));
            }
            merge.output.add_section(connection, &section, self.tuning)?;
        }
        transaction.commit().map(|()| self.merge = Some(merge))
    }

    fn delete_some(&mut self, connection: &Connection, most: usize) -> Result<()> {
        for run in self.retired.iter_mut().filter(|run| Arc::strong_count(run) == 1 && run.entries > 0) {
            // Its filters need not wait for their turn.
            *run = Arc::new(Run::empty(run.number, &self.kept));
        }
        if let Some(index) = self.retired.iter().position(|run| run.entries == 0)
            && pages::delete_some(connection, self.retired[index].number, most)?
        {
            self.retired.swap_remove(index);
        }
        Ok(())
    }
}

impl Merge {
    fn next_entries(&mut self, connection: &Connection, count: usize) -> Result<Vec<Entry>> {
        let mut merged = Vec::with_capacity(count);
        self.inputs.iter_mut().try_for_each(|input| input.refill(connection))?;
        while merged.len() < count {
            let unfinished = self.inputs.iter_mut().filter(|input| input.entries.len() > 0);
            let Some(least) = unfinished.min_by_key(|input| input.entries.as_slice()[0]) else { break };
            merged.extend(least.entries.next());
            least.refill(connection)?;
        }
        Ok(merged)
    }
}

impl Input {
    fn refill(&mut self, connection: &Connection) -> Result<()> {
        if self.entries.len() == 0 {
            self.entries = self.run.section_entries(connection, self.next_section)?.into_iter();
            self.next_section += 1;
        }
        Ok(())
    }
}
