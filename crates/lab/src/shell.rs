//! Commands from the lab file, in process groups that cannot outlive the lab.

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
};
use uuid::Uuid;

const MARK: &str = "ONCEWARD_LAB_RUN";
static RUN: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);
const KEPT_LINES: usize = 30;
const MAX_LINE_BYTES: u64 = 16 * 1024;

/// Dropping it kills every process that was started in it.
pub struct Group {
    folder: PathBuf,
    /// Leads the group, and kills it when our end of its input closes. So even `kill -9` of the lab leaves nothing.
    #[cfg(unix)]
    warden: Child,
}

/// Ends what has left its process group, as under `setsid` or `timeout`, when it is dropped or the lab dies. It finds
/// them by a mark in their environment, and so only where there is a `/proc`.
pub struct Sweeper(Option<std::process::Child>);

impl Sweeper {
    pub fn new() -> Self {
        let marked = format!("grep -ls {MARK}={} /proc/[0-9]*/environ | cut -d/ -f3", *RUN);
        let mut sweep =
            command(&format!("trap '' HUP INT TERM; read -r _; kill -s KILL $({marked})"), Path::new("/"));
        #[cfg(unix)]
        sweep.process_group(0);
        Self(sweep.stdin(Stdio::piped()).as_std_mut().spawn().ok().filter(|_| cfg!(unix)))
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // This closes its input first.
        self.0.as_mut().map(std::process::Child::wait);
    }
}

/// The last lines that some processes printed.
#[derive(Clone, Default)]
pub struct LastOutput(Arc<Mutex<VecDeque<String>>>);

pub fn command(text: &str, folder: &Path) -> Command {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command
        .args([flag, text])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

impl Group {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            #[cfg(unix)]
            warden: command("trap '' HUP INT TERM; read -r _; kill -s KILL 0", folder)
                .stdin(Stdio::piped())
                .process_group(0)
                .spawn()?,
        })
    }

    fn command(&self, text: &str) -> Command {
        let mut command = command(text, &self.folder);
        #[cfg(unix)]
        command.process_group(self.warden.id().unwrap_or(0).cast_signed());
        command.env(MARK, RUN.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub fn start(&self, text: &str, output: &LastOutput) -> io::Result<Child> {
        // Python keeps what it prints to a pipe, and a kill would lose it.
        let mut child = self.command(text).env("PYTHONUNBUFFERED", "1").spawn()?;
        child.stdout.take().map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        child.stderr.take().map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        Ok(child)
    }

    pub async fn run(&self, text: &str, patience: Duration) -> Result<Output, String> {
        match tokio::time::timeout(patience, self.command(text).output()).await {
            Ok(output) => output.map_err(|error| format!("the shell cannot be run: {error}")),
            Err(_) => Err(format!("it did not end within {}", humantime::format_duration(patience))),
        }
    }
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // The warden would do it too, but a kill must come at once.
        if let Some(group) = self.warden.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl LastOutput {
    async fn follow(self, pipe: impl AsyncRead + Unpin) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
            let mut lines = self.0.lock();
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(
                anstream::adapter::strip_str(String::from_utf8_lossy(&line).trim_end()).to_string(),
            );
            line.clear();
        }
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
