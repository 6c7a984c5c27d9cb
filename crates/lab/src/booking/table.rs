//! Both consumers after each step, for the terminal.

use crate::report::{
    Outcome, Record, Report, Trial, TrialResult,
    terminal::{BAD, BOLD, FAINT, GOOD, WARN, columns},
};

pub fn side_by_side(report: &Report) -> String {
    if report.trials.is_empty() {
        return String::new();
    }
    let cells = |texts: &[&str]| {
        texts
            .iter()
            .map(|text| if text.is_empty() { String::new() } else { format!("{FAINT}{text}{FAINT:#}") })
            .collect()
    };
    let mut rows: Vec<Vec<_>> =
        vec![cells(&["", "", "naive", "rows", "booking", "mail", "│ inbox", "rows", "booking", "mail"])];
    for (case, pair) in report.trials.chunks(2).enumerate() {
        let verdicts = [0, 1].map(|side| verdict(report, case * 2 + side, &pair[side]));
        rows.push(vec![format!("{BOLD}{}{BOLD:#}: {}", pair[0].scenario, verdicts.join("; "))]);
        let steps = pair[0].steps.iter().zip(&pair[1].steps).take(pair[0].schedule.len());
        rows.extend(steps.map(|(naive, inbox)| {
            let mut right = after(inbox);
            right[0] = format!("{FAINT}│{FAINT:#} {}", right[0]);
            [vec![format!(" {}", naive.step), naive.standing().replace("valid, ", "")], after(naive), right]
                .concat()
        }));
    }
    let rebuilt = report.trials.iter().flat_map(|trial| &trial.effects).filter(|it| it.effect == "rebuilt");
    format!(
        "\nevt-21 confirms a pending booking, evt-22 cancels it, and each sends one mail. One consumer is naive. The other\n\
         writes each id to a uniquely keyed inbox in the same transaction as the effect; a row with * waits its turn.\n\n{}\n\
         Rebuilt from zero out of each consumer's own rows, the booking is the same in {} of {} trials.\n\
         To test your own consumer: onceward lab init\n",
        columns(rows),
        rebuilt.filter(|it| it.expected == it.observed).count(),
        report.trials.len(),
    )
}

fn verdict(report: &Report, index: usize, trial: &Trial) -> String {
    let (consumer, findings) =
        (trial.consumer.unwrap_or_default(), report.findings.iter().filter(|it| it.trial == index));
    match trial.result {
        TrialResult::Fail => {
            let proofs = findings.map(|it| {
                format!("{BAD}{}{BAD:#} ({} {}, not {})", it.kind, it.effect, it.observed, it.expected)
            });
            format!("{consumer} {}", proofs.take(1).collect::<String>().replace('"', ""))
        }
        TrialResult::Warning => format!("{consumer} {WARN}needs a retention policy{WARN:#}"),
        _ => format!("{consumer} {GOOD}ok{GOOD:#}"),
    }
}

fn after(record: &Record) -> Vec<String> {
    let reply = match (record.status, record.result) {
        (Some(status), _) => status.to_string(),
        (None, Outcome::Done) => String::new(),
        (None, _) => "none".into(),
    };
    let Some(state) = &record.state else { return vec![reply] };
    vec![reply, state.rows.join(" ").replace("evt-", ""), state.booking.clone(), state.mail.len().to_string()]
}
