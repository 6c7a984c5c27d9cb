//! A folder to run the binary in.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, OnceLock},
};

use onceward_testkit::{PgBouncer, Postgres};
use tempfile::TempDir;
use tokio::process::Command;

use super::{SECRET, TOKEN, in_time};

#[derive(Clone)]
pub struct Folder(Arc<TempDir>, Arc<OnceLock<(PgBouncer, Postgres)>>);

#[derive(Debug)]
pub struct Printed {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(Arc::new(tempfile::tempdir().unwrap()), Arc::default())
    }

    pub fn with_config(config: &str) -> Self {
        let folder = Self::new();
        folder.write("onceward.toml", config);
        folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null()).kill_on_drop(true);
        if crate::ON_POSTGRES && arguments.first() == Some(&"serve") {
            let (pooler, _) = self.1.get_or_init(|| {
                let postgres = Postgres::start();
                (PgBouncer::before(&postgres), postgres)
            });
            command.args(["--store", &pooler.url]);
        }
        for inherited in ["PORT", "ONCEWARD_URL", "ONCEWARD_LOG_LEVEL", "ONCEWARD_LOG_FORMAT"] {
            command.env_remove(inherited);
        }
        command.env("ONCEWARD_SECRET", SECRET).env("ONCEWARD_TOKEN", TOKEN).env("NO_COLOR", "1");
        command.env("ONCEWARD_VERIFY_TOKEN", "a-token");
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Printed {
        Printed::by(&mut self.command(arguments)).await
    }
}

impl Printed {
    pub async fn by(command: &mut Command) -> Self {
        in_time("a command", Self::at_length(command)).await
    }

    /// For a command that has time limits of its own.
    pub async fn at_length(command: &mut Command) -> Self {
        let output = command.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Asserts the exit status, and that `text` was printed.
    #[track_caller]
    pub fn says(&self, status: i32, text: &str) -> &Self {
        let printed = format!("{}{}", self.out, self.err);
        assert!(
            self.status == status && printed.contains(text),
            "wanted {status} and {text:?}, got {}:\n{printed}",
            self.status
        );
        self
    }
}
