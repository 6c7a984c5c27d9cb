//! Going back to a backup. Positions will be given out a second time, so the log gets a new epoch.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use onceward_core::Position;
use onceward_postgres::{Address, Cells, Pool, values};
use rusqlite::{Connection, OpenFlags};

use crate::{
    OpenError, Sqlite, postgres,
    sqlite::{checksum, open, wal},
};

const PAUSE_CAUSE: &str =
    "the store was restored, and what was delivered since its backup would be sent again";

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0} is no whole backup: {1}; name a file that `onceward backup` wrote. Nothing was changed")]
    Unfit(PathBuf, String),
    #[error("there is no store in {0}; name the backup to restore, or the store with --store")]
    Absent(String),
    #[error("the store cannot be restored: {0}; check its folder for space and rights")]
    Files(#[from] io::Error),
    #[error("the store cannot be restored: {0}")]
    Sqlite(#[from] rusqlite::Error),
}

pub struct Restored {
    pub events: Position,
    pub last_time: Option<Timestamp>,
    pub paused: Vec<String>,
    /// The store that was there before.
    pub kept: Option<PathBuf>,
}

/// Without a `backup`, the store has been put back by other means.
pub fn restore_sqlite(store: &Path, backup: Option<&Path>) -> Result<Restored, RestoreError> {
    let Some(backup) = backup else {
        return if store.exists() {
            renew(open::open(store)?)
        } else {
            Err(RestoreError::Absent(store.display().to_string()))
        };
    };
    let path = fs::canonicalize(store).or_else(|_| std::path::absolute(store))?;
    let (_lock, folder) = (open::lock(&path, store)?, path.parent().unwrap_or(&path));
    fs::create_dir_all(Sqlite::scratch_folder(&path))?;
    let scratch = tempfile::tempdir_in(Sqlite::scratch_folder(&path))?;
    let fresh = tempfile::NamedTempFile::new_in(&scratch)?.into_temp_path();
    open::copy(&checked(backup).map_err(|cause| RestoreError::Unfit(backup.into(), cause))?, &fresh)?;
    let damaged =
        |error: rusqlite::Error| RestoreError::Unfit(backup.into(), format!("it is damaged, as {error}"));
    let opened = open::open(&fresh)?;
    checksum::verify_all(&opened.connection).map_err(damaged)?;
    let mut restored = renew(opened)?;
    File::options().write(true).open(&fresh)?.sync_all()?;

    let kept = path.with_added_extension(format!("before-restore-{}", Timestamp::now().as_millisecond()));
    if path.exists() {
        // Closing folds the write-ahead log into the file. Of a damaged one SQLite would keep only the start.
        if fs::metadata(&path)?.len() > 0 && !wal::is_damaged(&wal::path(&path))? {
            _ = open::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)
                .and_then(|old| old.execute_batch("PRAGMA wal_checkpoint"));
        }
        fs::rename(&path, restored.kept.insert(kept.clone()))?;
    }
    for ending in ["-wal", "-shm"] {
        let [from, to] = [&path, &kept].map(|file| PathBuf::from(format!("{}{ending}", file.display())));
        from.exists().then(|| fs::rename(&from, to)).transpose()?;
    }
    fs::rename(&fresh, &path)?;
    #[cfg(unix)]
    File::open(folder)?.sync_all()?;
    Ok(restored)
}

fn checked(backup: &Path) -> Result<Connection, String> {
    fs::metadata(backup).map_err(|error| error.to_string())?;
    let check = "SELECT application_id, (SELECT * FROM pragma_integrity_check(1)) FROM pragma_application_id";
    let connection =
        open::connect(backup, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|error| error.to_string())?;
    let (owner, verdict): (i32, String) =
        connection.query_row(check, [], |row| row.try_into()).map_err(|error| error.to_string())?;
    match (owner, &*verdict) {
        (open::APPLICATION_ID, "ok") => Ok(connection),
        (open::APPLICATION_ID, _) => Err("it is damaged".into()),
        _ => Err("it is not an Onceward store".into()),
    }
}

fn renew(mut opened: open::Opened) -> Result<Restored, RestoreError> {
    let transaction = opened.connection.transaction()?;
    transaction.execute("UPDATE log SET epoch = ?1", [crate::random_name()])?;
    let pause =
        "UPDATE tracks SET paused_since = ?1, paused_cause = ?2 WHERE replay = '' RETURNING destination";
    let paused = transaction
        .prepare(pause)?
        .query_map((crate::now().as_millisecond(), PAUSE_CAUSE), |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let last = "SELECT coalesce(max(position), 0), time FROM events";
    let (events, time): (_, Option<i64>) = transaction.query_row(last, [], |row| row.try_into())?;
    transaction.commit()?;
    Ok(Restored {
        events,
        last_time: time.and_then(|time| Timestamp::from_millisecond(time).ok()),
        paused,
        kept: None,
    })
}

/// After PostgreSQL's own tools have put the data back. A node that is still running stops taking events.
pub async fn restore_postgres(address: &Address) -> Result<Restored, RestoreError> {
    let (pool, explain) = (Pool::new(address.clone(), 1), |error| postgres::open::explain(address, error));
    if pool
        .run("SELECT WHERE to_regclass('onceward.log') IS NOT NULL", values![])
        .await
        .map_err(explain)?
        .is_empty()
    {
        return Err(RestoreError::Absent(address.to_string()));
    }
    postgres::open::prepare(&pool).await?;
    let renew = "WITH log AS (UPDATE onceward.log SET epoch = $1 RETURNING position), gone AS (DELETE FROM onceward.nodes),
            paused AS (UPDATE onceward.tracks SET paused_since = $3, paused_cause = $2 WHERE replay = '' RETURNING destination)
        SELECT position, time, ARRAY(TABLE paused) FROM log LEFT JOIN onceward.events USING (position)";
    let rows =
        pool.run(renew, values![crate::random_name(), PAUSE_CAUSE, crate::now()]).await.map_err(explain)?;
    let mut row = Cells::of(&rows[0]);
    Ok(Restored { events: row.take(), last_time: row.take(), paused: rows[0].get(2), kept: None })
}
