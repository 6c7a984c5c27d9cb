//! Opens the file: the lock, the format version, and the settings that durability rests on.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use uuid::Uuid;

use super::{checkpoints, checksum, wal};
use crate::{Damage, OpenError};

/// "ONCE"
pub(crate) const APPLICATION_ID: i32 = 0x4f4e_4345;

/// Each takes the file from the format version before it. A released one is never edited.
const FORMATS: [&str; 3] =
    [include_str!("format_1.sql"), include_str!("format_2.sql"), include_str!("format_3.sql")];

/// With larger ones, an event of 8 KB leaves half of its page empty.
pub(super) const PAGE_BYTES: usize = 8192;

pub(crate) struct Opened {
    pub connection: Connection,
    /// With links resolved.
    pub path: PathBuf,
    /// Held for as long as the file is written to.
    pub lock: File,
}

pub(crate) fn open(given: &Path) -> Result<Opened, OpenError> {
    let unusable = |cause: &dyn ToString| OpenError::Unusable {
        path: given.display().to_string(),
        cause: cause.to_string(),
    };
    // Closing any handle on the file would drop SQLite's own locks in this process, so one that exists is left alone.
    let is_new = !given.exists();
    if is_new {
        create_private(given).map_err(|error| unusable(&error))?;
    }
    let path = fs::canonicalize(given).map_err(|error| unusable(&error))?;
    let lock = lock(&path, given)?;

    let (wal, length) = (wal::path(&path), |file: &Path| fs::metadata(file).map_or(0, |file| file.len()));
    if !is_new && length(&path) == 0 && length(&wal) > 0 {
        let cause = "it is empty, and its write-ahead log is not".into();
        return Err(OpenError::Damaged(Damage { file: given.display().to_string(), cause }));
    }
    if !is_new && wal::is_damaged(&wal).map_err(|error| unusable(&error))? {
        let cause = "there are commits behind a frame that does not match its checksum".into();
        return Err(OpenError::Damaged(Damage { file: wal.display().to_string(), cause }));
    }
    let explain = |error| explain(given, error);
    let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(explain)?;
    let version = match identify(&connection).map_err(explain)? {
        (APPLICATION_ID, found, _) if found > FORMATS.len() => {
            return Err(OpenError::Newer { path: given.display().to_string(), found, known: FORMATS.len() });
        }
        (APPLICATION_ID, version, _) | (0, version @ 0, 0) => version,
        _ => return Err(OpenError::Foreign(given.display().to_string())),
    };
    prepare(&mut connection, version)
        .and_then(|()| checksum::verify_small_tables(&connection))
        .map_err(explain)?;
    // A crash may have left commits that were never flushed, and that readers are about to see.
    match checkpoints::run(&connection, "TRUNCATE") {
        Err(error) if checksum::is_damage(&error) => Err(explain(error)),
        _ => Ok(Opened { connection, path, lock }),
    }
}

pub(crate) fn explain(given: &Path, error: rusqlite::Error) -> OpenError {
    let (path, cause) = (given.display().to_string(), error.to_string());
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => OpenError::Foreign(path),
        _ if checksum::is_damage(&error) => OpenError::Damaged(Damage { file: path, cause }),
        _ => OpenError::Unusable { path, cause },
    }
}

pub(crate) fn lock(path: &Path, given: &Path) -> Result<File, OpenError> {
    let unusable = |error: io::Error| OpenError::Unusable {
        path: given.display().to_string(),
        cause: error.to_string(),
    };
    let lock = create_private(&path.with_added_extension("lock")).map_err(unusable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse(given.display().to_string()),
        TryLockError::Error(error) => unusable(error),
    })?;
    Ok(lock)
}

/// Into an empty file, as of one moment.
pub(crate) fn copy(connection: &Connection, to: &Path) -> rusqlite::Result<()> {
    connection.execute("VACUUM INTO ?1", [to.to_string_lossy()]).map(drop)
}

pub(crate) fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(1))?;
    connection.set_prepared_statement_cache_capacity(64);
    // macOS does not reach the medium without the second.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

/// Payloads are private. SQLite gives the file's mode to the ones that it makes beside it.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

/// Whose file it is, its format version, and how many tables it has.
fn identify(connection: &Connection) -> rusqlite::Result<(i32, usize, usize)> {
    connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )
}

fn prepare(connection: &mut Connection, version: usize) -> rusqlite::Result<()> {
    connection.pragma_update(None, "page_size", PAGE_BYTES)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA cache_size = -4096;
         PRAGMA wal_autocheckpoint = 0;
         PRAGMA journal_size_limit = 134217728;",
    )?;
    if version == FORMATS.len() {
        return Ok(());
    }
    if version > 0 {
        tracing::info!(
            "moving the store from format {version} to {}, which reads its whole log once",
            FORMATS.len()
        );
    }
    let transaction = connection.transaction()?;
    FORMATS[version..].iter().try_for_each(|format| transaction.execute_batch(format))?;
    if version == 0 {
        let epoch = crate::random_name();
        transaction
            .execute("INSERT INTO log VALUES (?1, ?2, 0)", params![epoch, Uuid::new_v4().as_bytes()])?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    transaction.pragma_update(None, "user_version", FORMATS.len())?;
    transaction.commit()
}
