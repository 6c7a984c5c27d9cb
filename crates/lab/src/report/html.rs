//! `report.html`: one file, with no script and no outside request.

use std::io;

use askama::Template;

use super::{Occurrence, Record, Report, Trial, TrialResult, terminal};

/// An idle stretch is drawn no longer than this, so that a 2 ms attempt stays visible beside a restart.
const MAX_GAP_MS: f64 = 40.0;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    occurrences: &'a [Occurrence],
}

struct Row<'a> {
    record: &'a Record,
    at_ms: f64,
    /// Percent of the timeline.
    left: f64,
    width: f64,
}

pub fn render(report: &Report, occurrences: &[Occurrence]) -> io::Result<String> {
    Page { report, occurrences }.render().map_err(io::Error::other)
}

impl Page<'_> {
    fn counts(&self) -> Vec<(TrialResult, usize)> {
        use TrialResult::*;
        let count =
            |result| (result, self.report.trials.iter().filter(|trial| trial.result == result).count());
        [Fail, Warning, Untested, Pass, Reference]
            .map(count)
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .collect()
    }

    fn title(&self, proof: &[super::Finding]) -> String {
        terminal::title(proof)
    }

    fn rows<'a>(&self, trial: &'a Trial) -> Vec<Row<'a>> {
        let start = |record: &Record| record.time.duration_since(trial.steps[0].time).as_secs_f64() * 1e3;
        let mut moments: Vec<_> =
            trial.steps.iter().flat_map(|it| [start(it), start(it) + it.took_ms]).collect();
        moments.sort_by(f64::total_cmp);
        let drawn = |time: f64| {
            moments
                .windows(2)
                .filter(|gap| gap[1] <= time)
                .map(|gap| (gap[1] - gap[0]).min(MAX_GAP_MS))
                .sum::<f64>()
                .abs()
        };
        let percent = |time| 100.0 * drawn(time) / drawn(f64::MAX).max(0.1);
        let row = |record| {
            let (at_ms, left) = (start(record), percent(start(record)));
            Row { record, at_ms, left, width: percent(at_ms + record.took_ms) - left }
        };
        trial.steps.iter().map(row).collect()
    }
}
