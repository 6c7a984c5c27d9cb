//! What a run found, as data. `report.json` is this, and the other forms are drawn from it.

mod html;
mod junit;
mod record;
mod seeds;
pub mod terminal;

use std::{fmt, fs, io, path::Path};

pub use record::{Actor, Novelty, Outcome, Record, Signature};
pub use seeds::{Occurrence, across_seeds};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: &'static str,
    pub seed: u64,
    pub config: Config,
    pub verdict: Verdict,
    /// Why the verdict is inconclusive.
    pub cause: Option<String>,
    /// The consumer's last lines, when they may explain something.
    pub consumer_output: Vec<String>,
    pub reference: Vec<Reading>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Note>,
    pub untested: Vec<Note>,
    pub trials: Vec<Trial>,
    pub seconds: f64,
}

/// Commands, headers and bodies are left out, since any of them may hold a secret that the lab does not know of.
#[derive(Debug, Default, Serialize)]
pub struct Config {
    /// Absent for the built-in story.
    pub file: Option<String>,
    pub test_data: bool,
    pub consumer: ConsumerConfig,
    pub events: Vec<String>,
    pub effects: Vec<String>,
    pub only: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct ConsumerConfig {
    pub url: String,
    pub scheme: &'static str,
    pub version: Option<String>,
    pub timeout: String,
    pub settle: String,
    pub deadline: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ForgeryAccepted,
    Doubled,
    Lost,
    HiddenFailure,
    WrongOrder,
    StaleAccepted,
    ValidRefused,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Reading {
    pub effect: String,
    pub value: Value,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub scenario: String,
    pub effect: String,
    pub expected: Value,
    pub observed: Value,
    /// As `[[scenarios]]` takes them.
    pub steps: Vec<String>,
    /// The index of the trial that proves it, and of that trial's step where it went wrong.
    pub trial: usize,
    pub wrong_step: Option<usize>,
    /// So many of the trials with these steps showed it.
    pub shown: usize,
    pub tried: usize,
    pub cause: String,
    pub mend: String,
    /// Other scenarios that show it.
    pub also: Vec<String>,
    pub reproduce: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Note {
    pub scenario: String,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Trial {
    pub scenario: String,
    /// Which of the built-in story's two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<&'static str>,
    pub key: String,
    pub schedule: Vec<String>,
    pub result: TrialResult,
    pub effects: Vec<Comparison>,
    pub steps: Vec<Record>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialResult {
    Reference,
    Pass,
    Warning,
    Fail,
    /// Its fault never came about.
    Untested,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub effect: String,
    pub expected: Value,
    pub observed: Value,
}

impl Report {
    pub(crate) fn new(seed: u64, config: Config) -> Self {
        let (consumer_output, reference, findings, warnings, untested, trials) = Default::default();
        let (version, verdict) = (env!("CARGO_PKG_VERSION"), Verdict::Inconclusive);
        Self {
            version,
            seed,
            config,
            verdict,
            cause: None,
            consumer_output,
            reference,
            findings,
            warnings,
            untested,
            trials,
            seconds: 0.0,
        }
    }

    /// Findings that one trial proves for several effects, together.
    pub fn proofs(&self) -> impl Iterator<Item = &[Finding]> {
        self.findings.chunk_by(|one, other| (one.kind, one.trial) == (other.kind, other.trial))
    }

    fn write_to(&self, folder: &Path, seeds: Option<&[Self]>) -> io::Result<()> {
        #[derive(Serialize)]
        struct WithSeeds<'a> {
            #[serde(flatten)]
            report: &'a Report,
            #[serde(skip_serializing_if = "Option::is_none")]
            across_seeds: Option<&'a [Occurrence]>,
        }
        let occurrences = seeds.map(across_seeds);
        let json =
            serde_json::to_string_pretty(&WithSeeds { report: self, across_seeds: occurrences.as_deref() })?;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("report.json"), json + "\n")?;
        fs::write(folder.join("junit.xml"), junit::render(seeds.unwrap_or(std::slice::from_ref(self)))?)?;
        fs::write(folder.join("report.html"), html::render(self, occurrences.as_deref().unwrap_or_default())?)
    }
}

/// Of several seeds, the first with the worst verdict is at the top, and each has a folder of its own.
pub fn write(reports: &[Report], folder: &Path) -> io::Result<()> {
    let seeds = (reports.len() > 1).then_some(reports);
    for report in seeds.unwrap_or_default() {
        report.write_to(&folder.join(format!("seed-{}", report.seed)), None)?;
    }
    reports
        .iter()
        .rev()
        .max_by_key(|report| report.verdict)
        .map_or(Ok(()), |worst| worst.write_to(folder, seeds))
}

impl Finding {
    /// `also`, with the mixtures counted and not named.
    pub fn also_in(&self) -> String {
        let (mixtures, mut names): (Vec<_>, Vec<_>) =
            self.also.iter().cloned().partition(|name| name.starts_with("mixture-"));
        names.extend(if mixtures.len() > 1 {
            vec![format!("{} mixtures", mixtures.len())]
        } else {
            mixtures
        });
        names.join(", ")
    }

    /// A block to paste into the lab file.
    pub fn as_scenario(&self) -> String {
        let steps: Vec<_> = self.steps.iter().map(|step| Value::from(step.as_str()).to_string()).collect();
        let name = Value::from(format!("{}: {}", self.kind, self.effect));
        format!("[[scenarios]]\nname = {name}\nsteps = [{}]", steps.join(", "))
    }
}

impl Note {
    pub(crate) fn new(scenario: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { scenario: scenario.into(), reason: reason.into() }
    }
}

/// These are shown by the names that they have in JSON.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}
display_as_serialized!(Verdict, Kind, TrialResult, Actor, Signature, Novelty, Outcome);
