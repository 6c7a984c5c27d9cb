//! `junit.xml`: a suite for each seed, and a case for each scenario.

use std::io;

use askama::Template;

use super::{Report, TrialResult, terminal};

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit {
    suites: Vec<Suite>,
}

struct Suite {
    name: String,
    seconds: f64,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    /// `failure`, `error` or `skipped`, with a message and its details.
    trouble: Option<(&'static str, String, String)>,
}

impl Suite {
    fn count(&self, element: &str) -> usize {
        self.cases
            .iter()
            .filter(|case| case.trouble.as_ref().is_some_and(|trouble| trouble.0 == element))
            .count()
    }
}

pub fn render(reports: &[Report]) -> io::Result<String> {
    let xml = Junit { suites: reports.iter().map(suite).collect() }.render().map_err(io::Error::other)?;
    // XML has no way to write these.
    Ok(xml.replace(|c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}'), " "))
}

fn suite(report: &Report) -> Suite {
    let mut names: Vec<&str> = Vec::new();
    for trial in report.trials.iter().filter(|trial| trial.result != TrialResult::Untested) {
        if !names.contains(&trial.scenario.as_str()) {
            names.push(&trial.scenario);
        }
    }
    let ran = names.into_iter().map(|name| Case { name: name.to_owned(), trouble: failure(report, name) });
    let skipped = report.untested.iter().map(|note| Case {
        name: format!("{} (untested)", note.scenario),
        trouble: Some(("skipped", note.reason.clone(), String::new())),
    });
    let error = report.cause.iter().map(|cause| Case {
        name: "verdict".into(),
        trouble: Some(("error", cause.clone(), report.consumer_output.join("\n"))),
    });
    let name = format!(
        "{}, seed {}",
        report.config.file.as_deref().unwrap_or("built-in booking story"),
        report.seed
    );
    Suite { name, seconds: report.seconds, cases: ran.chain(skipped).chain(error).collect() }
}

fn failure(report: &Report, scenario: &str) -> Option<(&'static str, String, String)> {
    // The built-in story's naive consumer is meant to be caught.
    let counts = |trial: usize| report.trials[trial].consumer != Some(crate::booking::NAIVE);
    let shows = |finding: &super::Finding| {
        finding.scenario == scenario || finding.also.iter().any(|also| also == scenario)
    };
    let proofs: Vec<_> =
        report.proofs().filter(|proof| counts(proof[0].trial) && proof.iter().any(shows)).collect();
    let titles: Vec<_> = proofs.iter().map(|proof| terminal::title(proof)).collect();
    let details: String = proofs.iter().map(|proof| terminal::proof(report, proof)).collect();
    (!proofs.is_empty())
        .then(|| ("failure", titles.join("; "), anstream::adapter::strip_str(&details).to_string()))
}
