//! The contract on SQLite, and what only a file can get wrong.

use std::{fs, sync::Arc};

use onceward_core::{
    Content, Outcome,
    append::{Reason, StreamAppend},
    rules::Work,
};
use rusqlite::Connection;
use tempfile::TempDir;

use super::{Sqlite, TUNING, Tuning};
use crate::{OpenError, Store, suite};

struct Folder(TempDir, Tuning);

impl Folder {
    fn new(tuning: Tuning) -> Self {
        Self(tempfile::tempdir().unwrap(), tuning)
    }

    fn path(&self) -> std::path::PathBuf {
        self.0.path().join("test.db")
    }

    fn refusal(&self) -> OpenError {
        Sqlite::open(&self.path()).err().expect("it opened")
    }
}

impl suite::Backend for Folder {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(Sqlite::open_tuned(&self.path(), self.1).unwrap())
    }
}

suite::contract!(as_shipped, Folder::new(TUNING));

/// Merges are always under way, every stop is as a crash leaves the index, most keys collide, and reads go to disk.
const STRAINED: Tuning = Tuning {
    fresh_entries: 12,
    leaf_entries: 3,
    section_leaves: 2,
    indexes_at_close: false,
    key_mask: 0x3_0000_0003,
    recent_bytes: 600,
};

suite::contract!(under_strain, Folder::new(STRAINED));

#[tokio::test]
async fn the_index_finds_everything_across_merges_and_restarts_and_keeps_no_waste() {
    let (folder, mut rng) = (Folder::new(Tuning { key_mask: !0, ..STRAINED }), fastrand::Rng::with_seed(1));
    let (mut receipts, mut lengths) = (Vec::new(), [0; 40]);
    for _ in 0..12 {
        let store = suite::Backend::open(&folder).await;
        for _ in 0..rng.usize(1..60) {
            let new = (receipts.len()..).take(rng.usize(1..12)).map(|id| (id, rng.usize(..lengths.len())));
            let (webhooks, streams): (_, Vec<_>) = new
                .map(|(id, stream)| (suite::webhook(&stream.to_string(), &id.to_string()), stream))
                .unzip();
            for (receipt, stream) in store.ingest_all(webhooks).await.unwrap().into_iter().zip(streams) {
                lengths[stream] += 1;
                assert_eq!((receipt.outcome, receipt.seq), (Outcome::New, lengths[stream]));
                receipts.push(receipt);
            }
        }
        let copies = (0..receipts.len()).map(|id| suite::webhook("other", &id.to_string())).collect();
        let places = store.ingest_all(copies).await.unwrap().into_iter().map(|receipt| receipt.position);
        assert!(places.eq(receipts.iter().map(|receipt| receipt.position)));
        store.close().await;
    }
    let count = "SELECT count(DISTINCT id >> 32), sum(length(words)) FROM index_pages";
    let (runs, bytes): (usize, usize) =
        Connection::open(folder.path()).unwrap().query_row(count, [], |row| row.try_into()).unwrap();
    assert!(
        runs < 25 && bytes < 200 * receipts.len(),
        "{runs} runs and {bytes} bytes for {} events",
        receipts.len()
    );
}

#[tokio::test]
async fn one_stored_id_is_found_among_the_new_ones_of_a_batch_wherever_the_index_has_it() {
    let folder = Folder::new(Tuning { key_mask: !0, ..STRAINED });
    let mut store = suite::Backend::open(&folder).await;
    let append = async |store: &Arc<dyn Store>, ids: &[String]| {
        let events = ids.iter().map(|id| Content::new(id, "t", "null")).collect();
        store.append(vec![StreamAppend { stream: "a".into(), expected_seq: None, events }]).await.unwrap()
    };
    let ids = Vec::from_iter((0..202).map(|id| id.to_string()));
    for batch in ids.chunks(4) {
        append(&store, batch).await.unwrap();
    }
    for _ in 0..2 {
        for id in &ids {
            let refusal = append(&store, &["new".into(), id.clone(), "newer".into()]).await.unwrap_err();
            assert_eq!(refusal.reason, Reason::PartialOverlap { id: id.clone() });
        }
        store = suite::Backend::reopen(&folder, store).await;
    }
}

#[tokio::test]
async fn a_second_server_is_kept_off_the_file() {
    let folder = Folder::new(TUNING);
    let first = Sqlite::open(&folder.path()).unwrap();
    std::assert_matches!(folder.refusal(), OpenError::InUse(_));
    #[cfg(unix)]
    {
        let link = folder.0.path().join("link.db");
        std::os::unix::fs::symlink(folder.path(), &link).unwrap();
        assert!(matches!(Sqlite::open(&link), Err(OpenError::InUse(_))));
    }
    first.close().await;
    assert!(Sqlite::open(&folder.path()).is_ok());
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let folder = Folder::new(TUNING);
    Sqlite::open(&folder.path()).unwrap().close().await;
    Connection::open(folder.path()).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = fs::read(folder.path()).unwrap();
    std::assert_matches!(folder.refusal(), OpenError::Newer { found: 999, .. });
    assert_eq!(fs::read(folder.path()).unwrap(), before);
}

#[test]
fn somebody_elses_file_is_refused_and_left_as_it_is() {
    let (database, text) = (Folder::new(TUNING), Folder::new(TUNING));
    Connection::open(database.path()).unwrap().execute_batch("CREATE TABLE users (name)").unwrap();
    fs::write(text.path(), "listen = 1\n".repeat(100)).unwrap();
    for folder in [database, text] {
        let before = fs::read(folder.path()).unwrap();
        std::assert_matches!(folder.refusal(), OpenError::Foreign(_));
        assert_eq!(fs::read(folder.path()).unwrap(), before);
    }
}

#[tokio::test]
async fn every_commit_is_synced() {
    let folder = Folder::new(TUNING);
    let store = Sqlite::open(&folder.path()).unwrap();
    let setting =
        store.write(|batch| batch.log.connection.pragma_query_value(None, "synchronous", |row| row.get(0)));
    assert_eq!(setting.await, Ok(2));
}

#[tokio::test]
async fn a_failed_commit_leaves_no_mark() {
    let folder = Folder::new(TUNING);
    let store = Sqlite::open(&folder.path()).unwrap();
    let contract: &dyn Store = &store;
    contract.ingest(suite::webhook("a", "1")).await.unwrap();
    let failed = store.write(|batch| {
        batch.perform(Work::Ingest(vec![suite::webhook("a", "2")]))?;
        batch.log.connection.execute_batch("not SQL")
    });
    assert!(failed.await.is_err() && store.write_error().is_some());

    let receipt = contract.ingest(suite::webhook("a", "2")).await.unwrap();
    assert_eq!((receipt.outcome, receipt.seq, receipt.position), (Outcome::New, 2, 2));
    assert_eq!(store.write_error(), None);
}
