//! `onceward lab`, against real consumers in processes of their own.

mod booking;
mod catalogue;
mod examples;
mod files;
mod observers;
mod processes;

use std::{fs, path::Path};

use onceward_testkit::free_port;
use serde_json::Value;
use tokio::process::Command;

use crate::support::{Folder, Printed};

/// A consumer and its lab file, on ports of their own.
struct Subject {
    folder: Folder,
    port: u16,
    ports: [(&'static str, u16); 3],
}

struct Ran {
    printed: Printed,
    report: Value,
}

impl Subject {
    fn in_folder(folder: Folder) -> Self {
        let ports = ["3000", "8025", "1025"].map(|usual| (usual, free_port()));
        Self { folder, port: ports[0].1, ports }
    }

    fn copy_of(path: &str) -> Self {
        let subject = Self::in_folder(Folder::new());
        for file in
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap().map(Result::unwrap)
        {
            if file.path().is_file() {
                subject.write(file.file_name().to_str().unwrap(), &fs::read_to_string(file.path()).unwrap());
            }
        }
        subject
    }

    /// One of the styles of `tests/consumers/consumer.py`.
    fn styled(style: &str) -> Self {
        Self::copy_of("tests/consumers").with("STYLE", style).with_setting("settle = '500ms'")
    }

    fn write(&self, name: &str, text: &str) {
        let usual = regex::Regex::new(r"\b(3000|8025|1025)\b").unwrap();
        let own = |found: &regex::Captures| {
            self.ports.iter().find(|port| port.0 == &found[0]).unwrap().1.to_string()
        };
        self.folder.write(name, &*usual.replace_all(text, own));
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path(name)).unwrap()
    }

    #[track_caller]
    fn with(self, old: &str, new: &str) -> Self {
        let text = self.read("lab.toml");
        assert!(text.contains(old), "{old:?} is not in the lab file");
        self.write("lab.toml", &text.replace(old, new));
        self
    }

    fn with_setting(self, line: &str) -> Self {
        self.with("[consumer]", &format!("[consumer]\n{line}"))
    }

    fn with_section(self, section: &str) -> Self {
        self.write("lab.toml", &format!("{}\n{section}", self.read("lab.toml")));
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.folder.command(&[&["lab", "--out", "out"], arguments].concat())
    }

    async fn run(&self, arguments: &[&str]) -> Ran {
        self.ran(&mut self.command(arguments)).await
    }

    async fn ran(&self, command: &mut Command) -> Ran {
        let printed = Printed::at_length(command).await;
        let report =
            fs::read(self.folder.path("out/report.json")).map(|json| serde_json::from_slice(&json).unwrap());
        Ran { printed, report: report.unwrap_or_default() }
    }

    fn is_listening(&self) -> bool {
        std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
    }
}

impl Ran {
    fn list(&self, member: &str) -> &[Value] {
        self.report[member].as_array().unwrap()
    }

    /// The distinct values of one field of a list, in order.
    fn each(&self, member: &str, field: &str) -> Vec<&str> {
        let mut values: Vec<_> = self.list(member).iter().map(|item| item[field].as_str().unwrap()).collect();
        values.sort_unstable();
        values.dedup();
        values
    }
}
