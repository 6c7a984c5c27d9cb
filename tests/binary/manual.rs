//! The commands and configurations in the manual.

use std::{env, fs, path::Path};

use regex::Regex;
use rustix::process::Signal;
use tokio::process::Command;

use crate::support::{Folder, Gateway, Handler, Printed, SECRET, TOKEN, closed_port};

/// Lines that start so change the machine, or have a test of their own.
const NOT_RUN: [&str; 5] = ["cargo install ", "sudo ", "docker ", "npm install ", "onceward lab "];

fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .chain([root.join("README.md")]);
    let page = |file: &Path| {
        Some((file.file_name()?.to_str()?.strip_suffix(".md")?.into(), fs::read_to_string(file).ok()?))
    };
    files.filter_map(|file| page(&file)).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let block = Regex::new(&format!("(?s)```{language}\n(.*?)```")).unwrap();
    block.captures_iter(page).map(|found| found[1].to_owned()).collect()
}

/// With `onceward` on the path, and in place of `cargo run`.
fn shell(folder: &Folder, script: &str) -> Command {
    let (mut command, program) = (Command::new("bash"), Path::new(env!("CARGO_BIN_EXE_onceward")));
    let path = format!("{}:{}", program.parent().unwrap().display(), env::var("PATH").unwrap());
    command.args([
        "-ec",
        &script
            .replace("cargo run --release --", "exec onceward")
            .replace("curl ", "curl --fail-with-body --noproxy '*' "),
    ]);
    command.current_dir(folder.path("")).env("PATH", path).env("HOME", folder.path("")).kill_on_drop(true);
    command.env("ONCEWARD_TOKEN", TOKEN).env("WORKER_TOKEN", TOKEN).stdin(std::process::Stdio::null());
    command
}

#[tokio::test]
async fn the_readme_gets_an_event_to_a_handler() {
    let (folder, handler) = (Folder::new(), Handler::accepting().await);
    let [serve, send] = blocks(&pages().pop().unwrap().1, "sh").try_into().unwrap();
    let serve = serve.trim_end().replace("http://127.0.0.1:3000/webhooks", &handler.url);
    let gateway =
        Gateway::spawn(&folder, &mut shell(&folder, &format!("{serve} --listen 127.0.0.1:0"))).await;
    let send =
        format!("{}\n{}", serve.lines().next().unwrap(), send.replace("http://127.0.0.1:7420", &gateway.url));
    let printed = Printed::by(shell(&folder, &send).env("ONCEWARD_URL", &gateway.url)).await;
    printed.says(0, r#""outcome":"new""#).says(0, r#""outcome":"duplicate""#);
    assert_eq!(handler.ids(1).await, ["one"]);
}

#[tokio::test]
async fn every_other_block_of_commands_runs() {
    let mut ran = 0;
    for block in pages().iter().filter(|(name, _)| name != "README").flat_map(|(_, page)| blocks(page, "sh"))
    {
        let mut lines = Vec::from_iter(block.replace("\\\n", "").lines().map(str::to_owned));
        lines.retain(|line| !NOT_RUN.iter().any(|start| line.starts_with(start)));
        let (folder, mut gateway) = (Folder::new(), None::<Gateway>);
        folder.write("onceward.token", TOKEN);
        for line in lines {
            let running = match gateway.take() {
                Some(running) => running,
                None => Gateway::start_in(&folder).await,
            };
            let url = running.url.clone();
            if line.starts_with("onceward restore") {
                running.end(Signal::TERM).await;
            } else {
                gateway = Some(running);
            }
            let line =
                line.replace("http://127.0.0.1:7420", &url).replace("onceward erase", "onceward erase --yes");
            Printed::by(shell(&folder, &line).env("ONCEWARD_URL", url)).await.says(0, "");
            ran += 1;
        }
    }
    assert!(ran >= 7, "only {ran} commands were found");
}

#[tokio::test]
async fn every_command_and_flag_that_a_page_names_exists() {
    let (folder, in_text) = (Folder::new(), Regex::new(r"(?m)(?:`|^)onceward ([a-z][^`#>\n]*)").unwrap());
    let pages = pages();
    let commands = Vec::from_iter(
        pages
            .iter()
            .flat_map(|(_, page)| in_text.captures_iter(page))
            .map(|it| it[1].replace(['[', ']'], "")),
    );
    assert!(commands.len() > 50);
    for command in std::collections::BTreeSet::from_iter(commands) {
        let words = command.replace("--scheme S", "--scheme stripe") + " --help";
        folder.run(&Vec::from_iter(words.split_whitespace())).await.says(0, "Usage:");
    }
}

#[tokio::test]
async fn every_whole_section_of_a_configuration_is_valid() {
    let ((_closed, url), variables) = (closed_port(), Regex::new("env:([A-Z_]+)").unwrap());
    let (address, mut checked) = (url.replace("http://", "").replace("/hook", ""), 0);
    for (name, page) in pages().iter().filter(|(name, _)| name != "lab-file") {
        let is_whole = |block: &String| block.lines().any(|line| line.starts_with('['));
        for block in blocks(page, "toml").into_iter().filter(is_whole) {
            let source = if name == "brokers" { "[sources.orders]\nscheme = 'none'" } else { "" };
            let folder = Folder::with_config(&(block.replace("one:9092,two:9092", &address) + source));
            let mut check = folder.command(&["check"]);
            for found in variables.captures_iter(&block) {
                let scheme = [("RABBITMQ_URL", "amqp"), ("DATABASE_URL", "postgres"), ("_URL", "http")];
                let scheme = scheme.into_iter().find(|(end, _)| found[1].ends_with(end));
                check.env(
                    &found[1],
                    scheme.map_or(SECRET.into(), |(_, scheme)| format!("{scheme}://app@{address}/app")),
                );
            }
            // 1 is for a database that does not answer.
            let printed = Printed::by(&mut check).await;
            let lacks_kafka = !cfg!(feature = "kafka") && printed.err.contains("--features kafka");
            assert!(printed.status < 2 || lacks_kafka, "{name}: {}", printed.err);
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} were found");
}
