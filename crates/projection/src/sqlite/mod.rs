//! Projections on SQLite: a file for each version, named `NAME.GENERATION.db`.

mod tables;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tables::SqliteTables;

use crate::{
    database::{Checkpoint, Database, Fault, Spot, Stored, Tables, parse_definition},
    definition::Definition,
    sql::Statement,
};

/// Beside the user's own tables, in the same file and so in the same commits.
const RECORD: &str = "CREATE TABLE onceward_version (
    definition TEXT NOT NULL, position INTEGER NOT NULL, mark TEXT NOT NULL, was_activated INTEGER NOT NULL
) STRICT";

#[derive(Clone)]
pub struct Sqlite {
    pub folder: PathBuf,
    pub name: String,
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match (error.sqlite_error_code(), &error) {
            (Some(OperationInterrupted), _) => Self::OverLimit,
            (
                Some(DatabaseBusy | DatabaseLocked | DiskFull | SystemIoFailure | CannotOpen | OutOfMemory),
                _,
            ) => Self::Unavailable(error.to_string()),
            (Some(DatabaseCorrupt | NotADatabase), _) => {
                Self::Sql(format!("{error}; run `onceward rebuild`"))
            }
            (_, rusqlite::Error::SqlInputError { msg, .. }) => Self::Sql(msg.clone()),
            _ => Self::Sql(error.to_string()),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("the folder of projections cannot be used: {error}"))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::Unavailable(error.to_string()))?
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection, Fault> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.set_prepared_statement_cache_capacity(256);
    // Otherwise a misspelt "column" is taken for text.
    connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    Ok(connection)
}

impl Sqlite {
    fn path(&self, generation: u64) -> PathBuf {
        self.folder.join(format!("{}.{generation}.db", self.name))
    }

    async fn update(&self, generation: u64, sql: &'static str, value: String) -> Result<(), Fault> {
        let path = self.path(generation);
        blocking(move || {
            Ok(connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.execute(sql, [value]).map(drop)?)
        })
        .await
    }

    fn read_version(&self, generation: u64) -> Result<Stored, Fault> {
        let connection = connect(&self.path(generation), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let row = connection.query_row("SELECT * FROM onceward_version", [], |row| row.try_into())?;
        let (definition, position, mark, is_active): (String, _, _, _) = row;
        let checkpoint = Checkpoint { position, mark };
        Ok(Stored { generation, definition: parse_definition(&definition)?, checkpoint, is_active })
    }

    fn read_versions(&self) -> Result<Vec<Stored>, Fault> {
        let mut builder = fs::DirBuilder::new();
        // The rows come from payloads, which are private.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;
        let mut versions = Vec::new();
        for file in fs::read_dir(&self.folder)? {
            let name = file?.file_name().to_string_lossy().into_owned();
            let generation = name
                .strip_prefix(&format!("{}.", self.name))
                .and_then(|rest| rest.strip_suffix(".db")?.parse().ok());
            let Some(generation) = generation else { continue };
            match self.read_version(generation) {
                Err(Fault::Sql(cause)) => {
                    let path = self.path(generation);
                    tracing::warn!(file = %path.display(), cause, "a version is damaged, and is set aside");
                    fs::rename(&path, path.with_extension("damaged"))?;
                }
                version => versions.push(version?),
            }
        }
        versions.sort_by_key(|version| version.generation);
        // Marking the new file is the whole switch, so the older one still has its mark.
        versions
            .iter_mut()
            .rev()
            .filter(|version| version.is_active)
            .skip(1)
            .for_each(|version| version.is_active = false);
        Ok(versions)
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn check(&self, definition: &Definition) -> Result<(), (Spot, Fault)> {
        let made = connect(Path::new(":memory:"), OpenFlags::SQLITE_OPEN_READ_WRITE);
        let made = made
            .and_then(|it| Ok(it.execute_batch(&format!("{RECORD};{}", definition.schema)).map(|()| it)?));
        let connection = made.map_err(|fault| (Spot::Schema, fault))?;
        let prepare = |statement: &Statement| {
            Fault::refuse_signs(statement, &["?", "@", "$"])?;
            Ok(connection.prepare(&statement.numbered('?'))?)
        };
        for step in definition.steps() {
            prepare(&step.statement)
                .map_err(|fault| (Spot::Handler(step.handler, step.statement.offset), fault))?;
        }
        for (name, statement) in definition.query_statements() {
            let checked = prepare(&statement).and_then(|query| match query.readonly() {
                true => Fault::refuse_twins(query.column_names()),
                false => Err(Fault::Sql("a query only reads".into())),
            });
            checked.map_err(|fault| (Spot::Query(name.clone()), fault))?;
        }
        Ok(())
    }

    async fn versions(&self) -> Result<Vec<Stored>, Fault> {
        let this = self.clone();
        blocking(move || this.read_versions()).await
    }

    async fn create(&self, after: u64, definition: &Definition) -> Result<Stored, Fault> {
        let (path, version) = (self.path(after + 1), Stored::empty(after + 1, definition));
        // Under another name until it is whole, so that a crash leaves no version without its record.
        let draft = path.with_extension("new");
        blocking(move || {
            for leftover in ["db-wal", "db-shm", "new", "new-journal"] {
                _ = fs::remove_file(path.with_extension(leftover));
            }
            let connection =
                connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
            connection.execute_batch(&format!("BEGIN; {RECORD}; {}\n;", version.definition.schema))?;
            connection
                .execute("INSERT INTO onceward_version VALUES (?1, 0, '', 0)", [version.definition_json()])?;
            connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
            drop(connection);
            fs::rename(draft, path)?;
            Ok(version)
        })
        .await
    }

    fn open(&self, version: &Stored) -> Box<dyn Tables> {
        Box::new(SqliteTables::new(self.path(version.generation), version.definition.steps()))
    }

    async fn redefine(&self, version: &Stored) -> Result<(), Fault> {
        self.update(
            version.generation,
            "UPDATE onceward_version SET definition = ?1",
            version.definition_json(),
        )
        .await
    }

    async fn activate(&self, generation: u64) -> Result<(), Fault> {
        self.update(generation, "UPDATE onceward_version SET was_activated = ?1", "1".into()).await
    }

    async fn remove(&self, generation: u64) -> Result<(), Fault> {
        let path = self.path(generation);
        blocking(move || {
            fs::remove_file(&path)?;
            ["db-wal", "db-shm"].iter().for_each(|beside| _ = fs::remove_file(path.with_extension(beside)));
            Ok(())
        })
        .await
    }
}
