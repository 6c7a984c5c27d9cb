//! A PostgreSQL cluster in a temporary folder.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
};

use tempfile::TempDir;

use crate::{Server, free_port, process::unprivileged};

pub struct Postgres {
    pub url: String,
    _server: Server,
    _folder: TempDir,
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
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
        let options =
            ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        let made = unprivileged(program("initdb"), folder.path()).args(options).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let postgres = program("postgres");
        let words = [postgres.to_str().unwrap(), "-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", ""];
        let server = Server::start(&words, folder.path(), "QUIT");
        let url = format!("postgres://postgres:password-for-the-tests@127.0.0.1:{port}/postgres");
        server.wait_until(folder.path(), || psql(&url, "SELECT").status.success());
        Self { url, _server: server, _folder: folder }
    }

    /// Gives a line for each row, with `|` between its cells.
    pub fn sql(&self, sql: &str) -> String {
        let output = psql(&self.url, sql);
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }
}
