//! The built-in story: `evt-21` confirms a pending booking and `evt-22` cancels it, for two consumers side by side.

mod cases;
mod shop;
mod stage;
mod table;

use std::{fmt, time::Instant};

use cases::{Case, EXPIRED};
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::Value;
use shop::Style;
pub(crate) use table::side_by_side;

use crate::{
    Inconclusive,
    report::{
        Comparison, Config, ConsumerConfig, Finding, Note, Reading, Record, Report, Trial, TrialResult,
        Verdict,
    },
    run::diagnosis::wrong_step,
};

pub(crate) const NAIVE: &str = "naive";
const INBOX: &str = "inbox";
const BOOKING: &str = "bk-7";

/// All that a consumer holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct State {
    /// The ids in its table of events. One that waits for its turn has a `*`.
    pub rows: Vec<String>,
    pub booking: String,
    pub mail: Vec<String>,
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "rows [{}] · booking {} · mail [{}]",
            self.rows.join(", "),
            self.booking,
            self.mail.join(", ")
        )
    }
}

/// It passes when the naive consumer is caught and the other is clean.
pub async fn run(seed: u64, only: &[String]) -> Report {
    let config = Config {
        test_data: true,
        consumer: ConsumerConfig { scheme: "standard", ..ConsumerConfig::default() },
        events: cases::EVENTS.map(|event| event.id.to_owned()).to_vec(),
        effects: vec!["booking".into(), "mail".into()],
        only: only.to_vec(),
        file: None,
    };
    let (began, mut report) = (Instant::now(), Report::new(seed, config));
    report.cause = play(&mut report, only).await.err().map(|error| error.0);
    report.seconds = (began.elapsed().as_secs_f64() * 100.0).round() / 100.0;
    report
}

async fn play(report: &mut Report, only: &[String]) -> Result<(), Inconclusive> {
    let mut cases = cases::all(report.seed);
    if let Some(unknown) = only.iter().find(|name| cases.iter().all(|case| case.name != *name)) {
        let names: Vec<_> = cases.iter().map(|case| case.name).collect();
        return Err(Inconclusive(format!(
            "the built-in story has no case {unknown:?}; use one of: {}",
            names.join(", ")
        )));
    }
    cases.retain(|case| only.is_empty() || only.iter().any(|name| name == case.name));
    let pairs: Vec<_> = cases.iter().flat_map(|case| [(case, Style::Naive), (case, Style::Inbox)]).collect();
    let played = try_join_all(pairs.iter().map(|&(case, style)| stage::play(case, style))).await;
    let played = played.map_err(|error| {
        Inconclusive(format!(
            "the built-in story cannot run: {error}; it needs loopback and a writable temporary folder"
        ))
    })?;
    for ((case, style), steps) in pairs.into_iter().zip(played) {
        judge(report, case, if style == Style::Naive { NAIVE } else { INBOX }, steps);
    }
    report.reference =
        effects("cancelled", 2).map(|(effect, value)| Reading { effect: effect.into(), value }).to_vec();
    let is_caught =
        |consumer| report.findings.iter().any(|it| report.trials[it.trial].consumer == Some(consumer));
    let is_as_told = (is_caught(NAIVE) || !only.is_empty()) && !is_caught(INBOX);
    report.verdict = if is_as_told { Verdict::Pass } else { Verdict::Fail };
    Ok(())
}

fn effects(booking: &str, mail: usize) -> [(&'static str, Value); 2] {
    [("booking", booking.into()), ("mail", mail.into())]
}

/// The last step is the rebuild.
fn judge(report: &mut Report, case: &Case, consumer: &'static str, steps: Vec<Record>) {
    let states: Vec<_> = steps.iter().filter_map(|step| step.state.as_ref()).collect();
    let [.., live, rebuilt] = states[..] else { unreachable!("every case has a step and a rebuild") };
    let compare = |((effect, expected), (_, observed)): ((&str, _), (&str, _))| Comparison {
        effect: effect.into(),
        expected,
        observed,
    };
    let pairs = effects(case.booking, case.mail).into_iter().zip(effects(&live.booking, live.mail.len()));
    let rebuild = (("rebuilt", live.booking.as_str().into()), ("rebuilt", rebuilt.booking.as_str().into()));
    let effects: Vec<_> = pairs.chain([rebuild]).map(compare).collect();
    let schedule: Vec<_> = steps[..steps.len() - 1].iter().map(|step| step.step.clone()).collect();

    let mut result = TrialResult::Pass;
    for Comparison { effect, expected, observed } in effects.iter().filter(|it| it.expected != it.observed) {
        if (case.name, consumer) == (EXPIRED, INBOX) {
            result = TrialResult::Warning;
            report.warnings.push(Note::new(EXPIRED, "Even the inbox takes a copy for new once its row is gone. This needs a retention policy: keep ids for as long as a copy may come."));
            continue;
        }
        result = TrialResult::Fail;
        let (kind, advice) = case.diagnosis(effect);
        report.findings.push(Finding {
            kind,
            scenario: case.name.into(),
            effect: effect.clone(),
            expected: expected.clone(),
            observed: observed.clone(),
            steps: schedule.clone(),
            trial: report.trials.len(),
            wrong_step: wrong_step(kind, &steps),
            shown: 1,
            tried: 1,
            cause: advice.cause.into(),
            mend: advice.mend.into(),
            also: Vec::new(),
            reproduce: format!("onceward lab --seed {} --only {}", report.seed, case.name),
        });
    }
    report.trials.push(Trial {
        scenario: case.name.into(),
        consumer: Some(consumer),
        key: BOOKING.into(),
        schedule,
        result,
        effects,
        steps,
    });
}
