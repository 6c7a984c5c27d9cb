//! The `durable-streams` server from crates.io, which is built into `target` on first use.

use std::{net::SocketAddr, path::Path, process::Stdio, time::Duration};

use onceward_testkit::free_port;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::server::scratch_folder;

const CRATE: &str = "durable-streams@0.1.5";

pub struct DurableStreams {
    pub address: SocketAddr,
    _process: Child,
    _folder: TempDir,
}

impl DurableStreams {
    pub async fn start() -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
        let program = root.join("bin/durable-streams-server");
        if !program.exists() {
            let installed = Command::new(env!("CARGO"))
                .args(["install", "--quiet", "--locked", CRATE, "--root"])
                .arg(&root)
                .status();
            assert!(installed.await.unwrap().success(), "{CRATE} cannot be installed");
        }
        let (folder, address) = (scratch_folder(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let mut command = Command::new(program);
        command
            .args(["--durability", "wal", "--port", &address.port().to_string(), "--data-dir"])
            .arg(folder.path());
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        for _ in 0..1000 {
            if TcpStream::connect(address).await.is_ok() {
                return Self { address, _process: process, _folder: folder };
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{CRATE} did not start");
    }
}
