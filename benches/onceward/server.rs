//! A server under test, in its own process and on a fresh store.

use std::{
    env, fmt, fs,
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use onceward_testkit::Postgres;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::baselines::Baseline;

pub const SECRET: &str = "whsec_b25seS1mb3ItdGhlLWJlbmNobWFyaw==";
pub const TOKEN: &str = "only-for-the-benchmark";

pub struct Server {
    pub address: SocketAddr,
    process: Child,
    command: Command,
    folder: TempDir,
    _postgres: Option<Postgres>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    pub const BOTH: [Self; 2] = [Self::Sqlite, Self::Postgres];

    /// So that a run takes about as long on either.
    pub fn share_of(self, events: usize) -> usize {
        if self == Self::Postgres { events / 3 } else { events }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Postgres { "PostgreSQL" } else { "SQLite" })
    }
}

/// Under `target`, since the system's temporary folder may be in memory, where an fsync is free.
pub fn scratch_folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// With PostgreSQL's own defaults. Its folder is not under `target`, which its user may not be able to reach.
pub fn postgres() -> Postgres {
    Postgres::start_in(tempfile::tempdir_in("/var/tmp").unwrap())
}

/// Without TLS, as over a socket on one machine.
pub fn plain_url(postgres: &Postgres) -> String {
    format!("{}?sslmode=disable", postgres.url)
}

/// The shipped defaults, with a tolerance that outlasts the run, since requests are signed beforehand.
pub fn config(forward_to: Option<&str>) -> String {
    let source = format!("[sources.billing]\nscheme = 'stripe'\nsecrets = '{SECRET}'\ntolerance = '1d'\n");
    source + &forward_to.map(|url| destination("app", url)).unwrap_or_default()
}

pub fn destination(name: &str, url: &str) -> String {
    format!("[destinations.{name}]\nurl = '{url}'\nsources = 'billing'\nsecrets = '{SECRET}'\n")
}

/// Waits until it listens.
async fn spawn(command: &mut Command) -> (Child, SocketAddr) {
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
    let address = loop {
        let line = lines.next_line().await.unwrap().expect("the server did not start");
        let entry: serde_json::Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}"));
        if entry["message"] == "listening" {
            break entry["url"].as_str().unwrap().trim_start_matches("http://").parse().unwrap();
        }
    };
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    (process, address)
}

impl Server {
    pub async fn gateway(config: &str) -> Self {
        Self::on(Store::Sqlite, config).await
    }

    pub async fn on(store: Store, config: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]);
        Self::start(command, store, config).await
    }

    pub async fn baseline(baseline: Baseline, store: Store, config: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--serve", baseline.to_possible_value().unwrap().get_name()]);
        Self::start(command, store, config).await
    }

    async fn start(mut command: Command, store: Store, config: &str) -> Self {
        let (folder, postgres) = (scratch_folder(), (store == Store::Postgres).then(postgres));
        let store = postgres.as_ref().map(|it| format!("store = '{}'\n", plain_url(it))).unwrap_or_default();
        fs::write(folder.path().join("onceward.toml"), store + config).unwrap();
        command.current_dir(&folder).env("ONCEWARD_TOKEN", TOKEN).stderr(Stdio::piped()).kill_on_drop(true);
        let (process, address) = spawn(&mut command).await;
        Self { address, process, command, folder, _postgres: postgres }
    }

    /// Gives the time from the new process's start until it listens.
    pub async fn restart(&mut self, signal: Signal) -> Duration {
        kill_process(Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
        self.process.wait().await.unwrap();
        let began = Instant::now();
        (self.process, self.address) = spawn(&mut self.command).await;
        began.elapsed()
    }

    /// Resident memory. Only Linux tells it.
    pub fn peak_megabytes(&self) -> f64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap())).unwrap_or_default();
        let kilobytes =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        kilobytes.unwrap_or(f64::NAN) / 1000.0
    }

    /// In hundredths of a second, as Linux counts it.
    pub fn processor_time(&self) -> Duration {
        let stat =
            fs::read_to_string(format!("/proc/{}/stat", self.process.id().unwrap())).unwrap_or_default();
        stat.split(' ').skip(13).take(2).map(|ticks| Duration::from_millis(10) * ticks.parse().unwrap()).sum()
    }

    pub fn disk_bytes(&self) -> u64 {
        fs::read_dir(&self.folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// Waits for the end, so that the next run has the machine to itself.
    pub async fn stop(mut self) {
        self.process.kill().await.unwrap();
    }
}
