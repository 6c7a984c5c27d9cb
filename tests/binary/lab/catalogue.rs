//! Each known bug is caught for the right reason, and no right consumer is blamed.
//!
//! The consumers run side by side, which also makes the machine busy. `ONCEWARD_TEST_SEEDS` sets how many seeds.

use futures_util::{StreamExt, stream};

use super::{Ran, Subject};

const AT_ONCE: usize = 8;

/// The style, a setting that it needs, and the finding: its kind, a part of its steps and a part of its cause.
const BUGS: [(&str, &str, &str, &str, &str); 15] = [
    ("no-dedupe", "", "doubled", "paid, paid", "Nothing stops a second copy"),
    ("checks-then-inserts", "", "doubled", "", "records the id last"),
    ("marks-first", "", "lost", "fail{paid}", "marked as handled before"),
    ("swallows-failure", "", "hidden_failure", "fail{paid}", "answered 2xx though"),
    ("works-from-memory", "", "lost", "kill", "works from memory"),
    ("last-write-wins", "", "wrong_order", "completed, paid", "order of arrival"),
    ("dedupes-on-object", "", "lost", "paid, completed", "deduplicates on the object"),
    ("two-events", "", "doubled", "paid, completed", "Two events tell of one fact"),
    ("races-own-route", "", "doubled", "thanks", "app's own route"),
    ("dedupes-in-memory", "", "doubled", "paid, restart, paid", "kept in memory"),
    ("expires", "dedupe_wait = '5s'", "doubled", "paid, wait 5s, paid", "expires while a copy"),
    ("slow-handler", "timeout = '1s'", "doubled", "", "records the id last"),
    ("reserialises", "", "valid_refused", "respaced paid", "parsed and written again"),
    ("accepts-forgeries", "", "forgery_accepted", "unsigned paid", "signature is not checked"),
    ("no-freshness", "", "stale_accepted", "stale paid", "signed time is not checked"),
];

fn seeds() -> impl Iterator<Item = String> + Clone {
    let count: u64 = std::env::var("ONCEWARD_TEST_SEEDS").map_or(1, |text| text.parse().unwrap());
    (1..=count).map(|seed| seed.to_string())
}

/// Tells of every case that went wrong, not only the first.
async fn check_all<Case>(cases: impl Iterator<Item = Case>, check: impl AsyncFn(Case) -> Result<(), String>) {
    let results: Vec<_> =
        stream::iter(cases).map(|case| check(case)).buffer_unordered(AT_ONCE).collect().await;
    let (all, wrong) = (results.len(), results.into_iter().filter_map(Result::err).collect::<Vec<_>>());
    assert!(wrong.is_empty(), "{} of {all} went wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[tokio::test]
async fn each_bug_of_the_catalogue_is_caught_for_its_own_reason_and_no_other() {
    let cases = seeds().flat_map(|seed| BUGS.map(|bug| (bug, seed.clone())));
    check_all(cases, async |((style, setting, kind, steps, cause), seed)| {
        let ran = Subject::styled(style).with_setting(setting).run(&["--seed", &seed]).await;
        let is_the_bug = |finding: &serde_json::Value| {
            let shown: Vec<_> =
                finding["steps"].as_array().unwrap().iter().map(|step| step.as_str().unwrap()).collect();
            shown.len() <= 3
                && shown.join(", ").contains(steps)
                && finding["cause"].as_str().unwrap().contains(cause)
        };
        let is_right = ran.printed.status == 1
            && ran.each("findings", "kind") == [kind]
            && ran.list("findings").iter().any(is_the_bug);
        is_right.ok_or(format!("{style}, seed {seed}:\n{}", ran.printed.out))
    })
    .await;
}

#[tokio::test]
async fn right_consumers_of_every_style_pass_with_everything_tested() {
    let styles = [
        ("outbox", ""),
        ("worker", ""),
        ("inline", ""),
        ("refuses-early", ""),
        ("leases", ""),
        ("keyless-outbox", "held-kill"),
        ("dies-on-failure", "consumer"),
    ];
    check_all(
        seeds().flat_map(|seed| styles.map(|style| (style, seed.clone()))),
        async |((style, warning), seed)| {
            let ran = Subject::copy_of("tests/consumers").with("STYLE", style).run(&["--seed", &seed]).await;
            let is_right = ran.printed.status == 0
                && ran.each("untested", "scenario") == ["expiry"]
                && is_only_warned_of(&ran, warning);
            is_right.ok_or(format!("{style}, seed {seed}:\n{}", ran.printed.out))
        },
    )
    .await;
}

fn is_only_warned_of(ran: &Ran, scenario: &str) -> bool {
    match scenario {
        // Whichever kill comes first may show it.
        "held-kill" => {
            matches!(ran.each("warnings", "reason")[..], [reason] if reason.contains("Idempotency-Key"))
        }
        _ => ran.each("warnings", "scenario").concat() == scenario,
    }
}

#[tokio::test]
async fn a_long_scenario_shrinks_and_its_printed_reproducer_shows_the_same() {
    let scenario = "[[scenarios]]\nname = 'a bad day'\nsteps = ['unsigned paid', 'paid || paid', 'lost-reply refunded', 'completed', 'paid']";
    let subject = Subject::styled("last-write-wins").with_section(scenario);
    let ran = subject.run(&["--only", "a bad day"]).await;
    ran.printed.says(1, "onceward lab lab.toml --seed 1 --only 'a bad day'");
    assert_eq!(ran.list("findings")[0]["steps"], serde_json::json!(["refunded", "completed"]));

    let printed = ran.printed.out.lines().skip_while(|line| !line.contains("[[scenarios]]")).take(3);
    let again = subject
        .with_section(&printed.collect::<Vec<_>>().join("\n"))
        .run(&["--only", "wrong_order: status"])
        .await;
    again.printed.says(1, r#"status: expected "refunded", observed "completed""#).says(1, "shown 3 of 3");
}

#[tokio::test]
async fn an_effect_may_be_excused_from_order() {
    let subject =
        Subject::styled("last-write-wins").with("name = \"status\"", "name = 'status'\norder = 'any'");
    subject.run(&["--only", "reorder", "--only", "race-events"]).await.printed.says(0, "PASS");
}
