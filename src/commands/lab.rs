//! `onceward lab`

use std::{
    io::Write,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use onceward_lab::{
    Options, Progress, booking,
    report::{self, Report, Verdict, terminal},
};

use super::lab_init::Init;
use crate::{
    exit::{Status, Usage},
    output::FAINT,
    signals::Signals,
};

const DEFAULT_FILE: &str = "lab.toml";
const MAX_SEEDS: u64 = 1000;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Lab {
    #[command(subcommand)]
    command: Option<Command>,
    /// The lab file [default: lab.toml, or else the built-in booking story]
    file: Option<PathBuf>,
    /// Chooses the mixtures of faults
    #[arg(long, default_value = "1", value_name = "N")]
    seed: u64,
    /// A whole run for each seed from A to B, both included
    #[arg(long, value_name = "A..B", value_parser = seeds, conflicts_with = "seed")]
    seeds: Option<RangeInclusive<u64>>,
    /// Run only this scenario; may be repeated
    #[arg(long, value_name = "SCENARIO")]
    only: Vec<String>,
    /// Write report.html, report.json and junit.xml there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Allow addresses that are not on loopback. The lab forges requests and writes rows: use it only on a test system of your own
    #[arg(long)]
    allow_remote: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a lab file, or a whole example
    Init(Init),
}

impl Lab {
    pub async fn run(self) -> Result<()> {
        if let Some(Command::Init(init)) = self.command {
            return init.run();
        }
        let file = self.file.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()));
        let lab = file.map(|file| onceward_lab::Lab::load(file, self.allow_remote)).transpose()?;
        let unwritable = |out: &Path, error| {
            Usage(format!("{} cannot be written: {error}; choose another --out", out.display()))
        };
        if let Some(out) = &self.out {
            std::fs::create_dir_all(out).map_err(|error| unwritable(out, error))?;
        }
        let mut signals = Signals::listen()?;
        let reports = tokio::select! {
            reports = self.run_seeds(lab.as_ref()) => reports,
            _ = signals.next() => bail!(Usage("interrupted, so there is no verdict".into())),
        };
        if let Some(out) = &self.out {
            report::write(&reports, out).map_err(|error| unwritable(out, error))?;
            print(&format!("{FAINT}Reports are in {}{FAINT:#}\n", out.display()));
        }
        match reports.iter().map(|report| report.verdict).max() {
            Some(Verdict::Pass) => Ok(()),
            Some(Verdict::Fail) => bail!(Status(1)),
            _ => bail!(Status(2)),
        }
    }

    async fn run_seeds(&self, lab: Option<&onceward_lab::Lab>) -> Vec<Report> {
        let mut reports: Vec<Report> = Vec::new();
        for seed in self.seeds.clone().unwrap_or(self.seed..=self.seed) {
            let report = match lab {
                Some(lab) => {
                    onceward_lab::run(lab, &Options { seed, only: &self.only, progress: &progress() }).await
                }
                None => booking::run(seed, &self.only).await,
            };
            let is_known = |new: &report::Finding| {
                reports
                    .iter()
                    .flat_map(|it| &it.findings)
                    .any(|old| (old.kind, &old.effect) == (new.kind, &new.effect))
            };
            let is_inconclusive = report.verdict == Verdict::Inconclusive;
            if reports.is_empty() || is_inconclusive || !report.findings.iter().all(is_known) {
                print(&terminal::render(&report));
            } else {
                print(&format!("seed {seed}: {}", terminal::verdict(&report)));
            }
            reports.push(report);
            // No other seed would fare better.
            if is_inconclusive {
                break;
            }
        }
        if reports.len() > 1 {
            print(&terminal::seeds(&reports));
        }
        reports
    }
}

/// A closed pipe must not turn the verdict into a success.
fn print(text: &str) {
    _ = anstream::stdout().write_all(text.as_bytes());
}

/// A bar in a terminal, and a plain counter in a pipe.
fn progress() -> impl Fn(Progress) {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} trials  {msg:.dim}").expect("a fixed template");
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    move |progress| match progress {
        Progress::Planned(trials) => bar.inc_length(trials as u64),
        Progress::Played => bar.inc(1),
        Progress::Stage(stage) if bar.is_hidden() => {
            _ = writeln!(std::io::stderr(), "[{}/{}] {stage}", bar.position(), bar.length().unwrap_or(0));
        }
        Progress::Stage(stage) => bar.set_message(stage),
    }
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let bounds = text
        .split_once("..")
        .and_then(|(first, last)| Some(first.parse().ok()?..=last.trim_start_matches('=').parse().ok()?));
    bounds
        .filter(|seeds: &RangeInclusive<u64>| !seeds.is_empty() && seeds.end() - seeds.start() < MAX_SEEDS)
        .ok_or(format!("write the first and the last, as in 1..20; at most {MAX_SEEDS}"))
}
