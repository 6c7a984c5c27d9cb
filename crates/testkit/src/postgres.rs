//! A PostgreSQL cluster in a temporary folder.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
    sync::Mutex,
};

use tempfile::TempDir;

use crate::{Server, certificate, free_port, process::unprivileged};

/// It has `wal_level = logical`, and offers TLS.
pub struct Postgres {
    pub url: String,
    pub port: u16,
    pub authority: PathBuf,
    server: Mutex<Option<Server>>,
    /// As NAME=value.
    environment: Vec<String>,
    folder: TempDir,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folder = versions.chain(env::split_paths(&path)).find(|folder| folder.join("initdb").exists());
    folder.expect("PostgreSQL is not installed; run scripts/setup").join(name)
}

fn psql(url: &str, sql: &str) -> Output {
    Command::new(program("psql")).args([url, "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql]).output().unwrap()
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap())
    }

    pub fn start_in(folder: TempDir) -> Self {
        Self::start_with(folder, &[], &[])
    }

    /// With more options for `initdb`, and variables for the server.
    pub fn start_with(folder: TempDir, more: &[&str], environment: &[(&str, PathBuf)]) -> Self {
        let (options, port) = (
            ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"],
            free_port(),
        );
        let made = unprivileged(program("initdb"), folder.path()).args(options).args(more).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let url = format!("postgres://postgres:password-for-the-tests@127.0.0.1:{port}/postgres");
        let postgres = Self {
            url,
            port,
            authority: certificate::write(&folder.path().join("data")),
            server: None.into(),
            environment: environment
                .iter()
                .map(|(name, value)| format!("{name}={}", value.display()))
                .collect(),
            folder,
        };
        postgres.resume();
        postgres
    }

    /// Stops it as a crash would.
    pub fn crash(&self) {
        *self.server.lock().unwrap() = None;
    }

    pub fn resume(&self) {
        self.run_with("wal_level=logical");
    }

    /// Starts it again with one setting of its own.
    pub fn run_with(&self, setting: &str) {
        self.crash();
        let (postgres, port) = (program("postgres"), self.port.to_string());
        let words = [
            postgres.to_str().unwrap(),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            &port,
            "-k",
            "",
            "-c",
            "ssl=on",
            "-c",
            setting,
        ];
        let words = Vec::from_iter(
            ["env"].into_iter().chain(self.environment.iter().map(String::as_str)).chain(words),
        );
        let server = Server::start(&words, self.folder.path(), "QUIT");
        server.wait_until(self.folder.path(), || psql(&self.url, "SELECT").status.success());
        *self.server.lock().unwrap() = Some(server);
    }

    pub fn pgbench(&self) -> Command {
        let mut command = Command::new(program("pgbench"));
        command.env("PGSSLMODE", "disable").env("PGDATABASE", "postgres").args([
            "-h",
            "127.0.0.1",
            "-U",
            "postgres",
            "-p",
            &self.port.to_string(),
        ]);
        command
    }

    /// Gives a line for each row, with `|` between its cells.
    pub fn sql(&self, sql: &str) -> String {
        let output = psql(&self.url, sql);
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }
}
