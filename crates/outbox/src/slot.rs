//! The replication slot and its publication, and what the store remembers of them.

use jiff::Timestamp;
use onceward_core::wire::{Stuck, StuckKind};
use onceward_postgres::{Cells, Error, Pool, values};
use onceward_store::{Lease, Notes, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::{Outbox, table::Table, trouble::Trouble};

/// By the slot's name.
const NOTES: Notes<Note> = Notes::of_kind("slot");
const SLOT: &str =
    "SELECT coalesce(confirmed_flush_lsn - '0/0', 0)::bigint, wal_status IS NOT DISTINCT FROM 'lost',
    coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint FROM pg_replication_slots WHERE slot_name = $1";
const PUBLISHED: &str = "SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname)
    WHERE pubname = $1 AND pubinsert AND format('%I.%I', schemaname, tablename) = $2";

#[derive(Serialize, Deserialize)]
struct Note {
    source: String,
    stage: Stage,
    time: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// Taking in the rows from before the slot.
    Backfilling,
    /// The log has every row that was committed up to this LSN. The slot is never confirmed further.
    Following(u64),
    Dropped,
}

pub(crate) struct Slot {
    pub confirmed: u64,
    pub is_lost: bool,
    pub retained_bytes: u64,
}

pub(crate) async fn find(pool: &Pool, slot: &str) -> Result<Option<Slot>, Error> {
    let rows = pool.run(SLOT, values![slot]).await?;
    Ok(rows.first().map(Cells::of).map(|mut row| Slot {
        confirmed: row.take(),
        is_lost: row.take(),
        retained_bytes: row.take(),
    }))
}

/// A table that is dropped and made again leaves its publication, without a word.
pub(crate) async fn is_published(pool: &Pool, table: &Table, slot: &str) -> Result<bool, Error> {
    Ok(!pool.run(PUBLISHED, values![slot, &table.name]).await?.is_empty())
}

pub(crate) async fn publish(pool: &Pool, table: &Table, slot: &str, end: &str) -> Result<(), Trouble> {
    if is_published(pool, table, slot).await? {
        return Ok(());
    }
    let create = format!(
        "DROP PUBLICATION IF EXISTS {slot}; CREATE PUBLICATION {slot} FOR TABLE {} WITH (publish = 'insert', publish_via_partition_root = true);",
        table.name
    );
    let connection = pool.take().await?;
    connection.script(&format!("BEGIN; {create} {end}")).await.map(|()| connection.release()).map_err(
        |error| match &*error.code {
            Error::NOT_PERMITTED => Trouble::new(format!(
                "its user may not publish the table; as the owner of the table and the database, run {create}"
            )),
            _ => error.into(),
        },
    )
}

/// Ends the session of a node that was reading it and has frozen or vanished.
pub(crate) async fn free(pool: &Pool, slot: &str) -> Result<(), Error> {
    pool.run(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = $1",
        values![slot],
    )
    .await
    .map(drop)
}

pub(crate) async fn remove(pool: &Pool, slot: &str) -> Result<(), Error> {
    free(pool, slot).await?;
    pool.run(
        "SELECT FROM pg_replication_slots, pg_drop_replication_slot(slot_name) WHERE slot_name = $1",
        values![slot],
    )
    .await
    .map(drop)
}

impl Outbox {
    pub(crate) async fn stage(&self, slot: &str) -> Result<Option<Stage>, StoreError> {
        Ok(NOTES.load(&*self.store).await?.remove(slot).map(|note| note.stage))
    }

    pub(crate) async fn save_stage(&self, lease: &Lease, slot: &str, stage: Stage) -> Result<(), StoreError> {
        let note = Note { source: self.settings.name.to_string(), stage, time: Timestamp::now() };
        NOTES.save_under(lease, &*self.store, slot, &note).await
    }
}

/// Slots that no source reads any more, each of which fills its database's disk.
pub async fn left_slots(store: &dyn Store, is_read: impl Fn(&str) -> bool) -> Result<Vec<Stuck>, StoreError> {
    let left = NOTES
        .load(store)
        .await?
        .into_iter()
        .filter(|(slot, note)| note.stage != Stage::Dropped && !is_read(slot));
    let row = |(slot, Note { source, time, .. }): (String, Note)| {
        let cause = format!(
            "nothing reads its slot any more, so PostgreSQL keeps all WAL; in that database run SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {slot};"
        );
        Stuck::whole(
            StuckKind::Outbox,
            &source,
            time,
            0,
            cause,
            format!("onceward drop-slot {source} --dropped"),
        )
    };
    Ok(left.map(row).collect())
}

/// For slots that a person has dropped. Gives how many of the source's there were.
pub async fn forget_slots(
    store: &dyn Store,
    source: &str,
    is_read: impl Fn(&str) -> bool,
) -> Result<usize, StoreError> {
    let mut slots = NOTES.load(store).await?;
    slots.retain(|slot, note| note.source == source && !is_read(slot));
    for slot in slots.keys() {
        NOTES.remove(store, slot).await?;
    }
    Ok(slots.len())
}
