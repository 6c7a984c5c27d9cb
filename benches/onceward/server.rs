//! A server under test, in its own process and on a fresh store.

use std::{env, fs, net::SocketAddr, process::Stdio};

use clap::ValueEnum;
use onceward_testkit::Postgres;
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
    folder: TempDir,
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

pub fn store(postgres: Option<&Postgres>) -> String {
    postgres.map(|postgres| format!("store = '{}'\n", plain_url(postgres))).unwrap_or_default()
}

/// The shipped defaults, with a tolerance that outlasts the run, since requests are signed beforehand.
pub fn config(forward_to: Option<&str>) -> String {
    let source = format!("[sources.billing]\nscheme = 'stripe'\nsecrets = '{SECRET}'\ntolerance = '1d'\n");
    source + &forward_to.map(|url| destination("app", url)).unwrap_or_default()
}

pub fn destination(name: &str, url: &str) -> String {
    format!("[destinations.{name}]\nurl = '{url}'\nsources = 'billing'\nsecrets = '{SECRET}'\n")
}

impl Server {
    pub async fn gateway(config: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
        Self::start(command.args(["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]), config).await
    }

    pub async fn baseline(baseline: Baseline, config: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        Self::start(command.args(["--serve", baseline.to_possible_value().unwrap().get_name()]), config).await
    }

    async fn start(command: &mut Command, config: &str) -> Self {
        let folder = scratch_folder();
        fs::write(folder.path().join("onceward.toml"), config).unwrap();
        command.current_dir(&folder).env("ONCEWARD_TOKEN", TOKEN).stderr(Stdio::piped()).kill_on_drop(true);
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
        Self { address, process, folder }
    }

    /// Peak resident memory in MB, where the system tells it.
    pub fn peak_megabytes(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()?)).ok()?;
        let kilobytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kilobytes / 1000.0)
    }

    pub fn disk_bytes(&self) -> u64 {
        fs::read_dir(&self.folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// Waits for the end, so that the next run has the machine to itself.
    pub async fn stop(mut self) {
        self.process.kill().await.unwrap();
    }
}
