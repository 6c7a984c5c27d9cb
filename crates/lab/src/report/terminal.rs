//! The report as a person reads it in a terminal. Passing trials stay out of sight.

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::{Finding, Note, Outcome, Record, Report, TrialResult, Verdict, across_seeds};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const WARN: Style = AnsiColor::Yellow.on_default().bold();
const WIDTH: usize = 110;
const MAX_VALUE_CHARS: usize = 200;

pub fn render(report: &Report) -> String {
    let mut out = format!("{BOLD}Onceward lab{BOLD:#} · {}\n", printable(&subject(report)));
    if report.config.test_data {
        out += &crate::booking::side_by_side(report);
    } else {
        if !report.reference.is_empty() {
            out += &format!(
                "\n{BOLD}Reference{BOLD:#}: {}, delivered cleanly\n",
                report.config.events.join(", ")
            );
            out +=
                &columns(report.reference.iter().map(|it| vec![printable(&it.effect), shortened(&it.value)]));
        }
        out.extend(report.proofs().map(|findings| proof(report, findings)));
    }
    out += &notes("Warnings", WARN, &report.warnings);
    out += &notes("Untested", BOLD, &report.untested);
    if !report.consumer_output.is_empty() {
        out += &format!("\n{BOLD}The consumer's last output{BOLD:#}\n");
        out.extend(
            report.consumer_output.iter().map(|line| format!("  {FAINT}│{FAINT:#} {}\n", printable(line))),
        );
    }
    out + "\n" + &verdict(report)
}

pub fn verdict(report: &Report) -> String {
    let style = match report.verdict {
        Verdict::Pass => GOOD,
        Verdict::Inconclusive => WARN,
        Verdict::Fail => BAD,
    };
    let word = report.verdict.to_string().to_uppercase();
    let cause = report.cause.iter().map(|cause| format!("  {}\n", printable(cause)));
    cause.fold(format!("{style}{word}{style:#} {}\n", printable(&summary(report))), |out, cause| out + &cause)
}

pub fn seeds(reports: &[Report]) -> String {
    let rows = across_seeds(reports).into_iter().map(|it| {
        let varies = if it.varies { format!("{WARN}varies{WARN:#}") } else { String::new() };
        let (title, observed) =
            (format!("{}: {}", it.kind, it.effect), format!("observed {}", it.observed.join(" or ")));
        vec![
            printable(&title),
            printable(&it.scenario),
            format!("{} of {} seeds", it.seeds.len(), it.of),
            printable(&observed),
            varies,
        ]
    });
    let count = |verdict| reports.iter().filter(|report| report.verdict == verdict).count();
    let [pass, fail, inconclusive] = [Verdict::Pass, Verdict::Fail, Verdict::Inconclusive].map(count);
    format!(
        "\n{BOLD}Across {} seeds{BOLD:#}: {pass} pass, {fail} fail, {inconclusive} inconclusive\n{}",
        reports.len(),
        columns(rows)
    )
}

pub(super) fn subject(report: &Report) -> String {
    let consumer = &report.config.consumer;
    match &report.config.file {
        None => format!("the built-in booking story (test data) · seed {}", report.seed),
        Some(file) => {
            let version = consumer.version.as_ref().map(|version| format!(" · version {version}"));
            format!(
                "{file} · seed {} · {} to {}{}",
                report.seed,
                consumer.scheme,
                consumer.url,
                version.unwrap_or_default()
            )
        }
    }
}

pub(super) fn summary(report: &Report) -> String {
    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let ran = report.trials.iter().filter(|trial| trial.result != TrialResult::Untested).count();
    let scale = format!("{} in {:.1} s", count(ran, "trial"), report.seconds);
    let findings = count(report.proofs().count(), "finding");
    match report.verdict {
        Verdict::Pass if report.config.test_data => {
            format!("The naive consumer is caught ({findings}), and the one with an inbox is clean. {scale}.")
        }
        _ => {
            let mut titles: Vec<_> = report.findings.iter().map(|finding| finding.kind.to_string()).collect();
            titles.dedup();
            let titles = if titles.is_empty() { String::new() } else { format!(" ({})", titles.join(", ")) };
            format!(
                "{findings}{titles}, {}, {} untested; {scale}",
                count(report.warnings.len(), "warning"),
                report.untested.len()
            )
        }
    }
}

pub(super) fn title(findings: &[Finding]) -> String {
    format!(
        "{}: {}",
        findings[0].kind,
        findings.iter().map(|it| it.effect.as_str()).collect::<Vec<_>>().join(", ")
    )
}

pub(super) fn proof(report: &Report, findings: &[Finding]) -> String {
    let first = &findings[0];
    let flaky = if first.shown < first.tried { ", so it depends on timing" } else { "" };
    let context = printable(&format!("{}; shown {} of {}{flaky}", first.scenario, first.shown, first.tried));
    let mut out = format!("\n{BAD}{}{BAD:#}  {FAINT}{context}{FAINT:#}\n", printable(&title(findings)));
    let steps: Vec<_> = report.trials[first.trial].steps.iter().enumerate().collect();
    let alike = |(_, one): &(_, &Record), (_, other): &(_, &Record)| {
        one.result == Outcome::NotAcknowledged
            && (&one.step, one.novelty, one.status) == (&other.step, other.novelty, other.status)
    };
    out += &columns(steps.chunk_by(alike).map(|run| {
        let (index, record) = run[0];
        let mark = if run.iter().any(|it| first.wrong_step == Some(it.0)) {
            format!("{BAD}→{BAD:#}")
        } else {
            " ".into()
        };
        let lasted = run[run.len() - 1].1.time.duration_since(record.time).as_secs();
        let repeats =
            if run.len() > 1 { format!(", {} times in {lasted} s", run.len()) } else { String::new() };
        let cause: String = record.cause.iter().flat_map(|cause| cause.chars()).take(60).collect();
        let cause = format!("{FAINT}{}{FAINT:#}", printable(&cause));
        vec![
            format!("{mark} {:>2}.", index + 1),
            printable(&record.step),
            record.standing(),
            record.outcome() + &repeats,
            cause,
        ]
    }));
    for Finding { effect, expected, observed, .. } in findings {
        let (expected, observed) = (shortened(expected), shortened(observed));
        out += &format!(
            "  {BOLD}{}{BOLD:#}: expected {expected}, observed {BAD}{observed}{BAD:#}\n",
            printable(effect)
        );
    }
    out += &paragraph("Likely cause", 12, &first.cause);
    out += &paragraph("Mend", 12, &first.mend);
    if !first.also.is_empty() {
        out += &paragraph("Also in", 12, &first.also_in());
    }
    out += &format!("  Reproduce     {}\n", printable(&first.reproduce));
    out.extend(
        first
            .as_scenario()
            .lines()
            .map(|line| format!("                {FAINT}{}{FAINT:#}\n", printable(line))),
    );
    out
}

fn notes(heading: &str, style: Style, notes: &[Note]) -> String {
    let groups = notes.chunk_by(|one, other| one.reason == other.reason);
    let named =
        |group: &[Note]| group.iter().map(|note| note.scenario.as_str()).collect::<Vec<_>>().join(", ");
    let lines: String = groups.map(|group| paragraph(&named(group), 12, &group[0].reason)).collect();
    if notes.is_empty() { lines } else { format!("\n{style}{heading}{style:#}\n{lines}") }
}

fn paragraph(label: &str, label_width: usize, text: &str) -> String {
    let (first, rest) = (format!("  {:label_width$}  ", printable(label)), " ".repeat(label_width + 4));
    let options =
        textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&rest).break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

/// Cells may be styled.
pub(crate) fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    // A row's last cell may run on past the column.
    let padded = |column: usize| rows.iter().filter(move |row| column + 1 < row.len());
    let width = |column| padded(column).map(|row| display_width(&row[column])).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().filter(|(_, cell)| display_width(cell) > 0 || cell.is_empty());
        let cells = cells.map(|(column, cell)| {
            format!("  {cell}{}", " ".repeat(width(column).saturating_sub(display_width(cell))))
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn shortened(value: &serde_json::Value) -> String {
    let text = printable(&value.to_string());
    text.char_indices()
        .nth(MAX_VALUE_CHARS)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// The consumer's text must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
