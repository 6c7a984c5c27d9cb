//! Ports, and processes that end with the test that started them.

use std::{
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

/// Servers refuse to run as root, so under root they run as this user.
const NOBODY: u32 = 65534;

/// Below the range that the kernel gives to outgoing connections, so that it is still free after a restart.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).find(is_free).expect("it never ends")
}

/// Stopped when it is dropped, and also when the test is killed.
pub struct Server(Child);

pub(crate) fn unprivileged(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("HOME", folder);
    command
}

impl Server {
    /// Runs `words` in `folder`, with its output in `server.log` there. `signal` stops it.
    pub fn start(words: &[&str], folder: &Path, signal: &str) -> Self {
        let script =
            format!(r#""$@" >>server.log 2>&1 & read -r _; trap '' {signal}; kill -s {signal} 0; wait"#);
        let mut command = unprivileged("sh", folder);
        Self(
            command
                .args(["-c", &script, "sh"])
                .args(words)
                .stdin(Stdio::piped())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }

    pub fn wait_until(&self, folder: &Path, is_ready: impl Fn() -> bool) {
        let began = Instant::now();
        while !is_ready() {
            let log = || std::fs::read_to_string(folder.join("server.log")).unwrap_or_default();
            assert!(began.elapsed() < Duration::from_secs(90), "a server did not start:\n{}", log());
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn wait_for_port(&self, folder: &Path, port: u16) {
        self.wait_until(folder, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first, which is the word to stop.
        _ = self.0.wait();
    }
}

/// Debian keeps these off an ordinary user's path, or behind a wrapper that wants root.
pub(crate) fn system_program(name: &str) -> String {
    let places = ["/usr/lib/rabbitmq/bin", "/usr/sbin"].map(|folder| format!("{folder}/{name}"));
    places.into_iter().find(|path| Path::new(path).exists()).unwrap_or_else(|| name.into())
}
