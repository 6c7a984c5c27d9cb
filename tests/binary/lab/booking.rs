//! The built-in story.

use serde_json::{Value, json};

use super::Subject;
use crate::support::Folder;

fn without_times(report: &mut Value) {
    match report {
        Value::Array(items) => items.iter_mut().for_each(without_times),
        Value::Object(members) => {
            members.retain(|name, _| !["time", "took_ms", "seconds"].contains(&name.as_str()));
            members.values_mut().for_each(without_times);
        }
        _ => {}
    }
}

#[tokio::test]
async fn the_naive_consumer_is_caught_and_the_inbox_is_clean() {
    let ran = Subject::in_folder(Folder::new()).run(&[]).await;
    ran.printed
        .says(0, "test data")
        .says(0, "needs a retention policy")
        .says(0, "the same in 24 of 24 trials");
    assert_eq!(
        ran.each("findings", "kind"),
        ["doubled", "forgery_accepted", "stale_accepted", "wrong_order"]
    );
    let trial = |case: &str, consumer: &str| {
        ran.list("trials")
            .iter()
            .find(|trial| trial["scenario"] == case && trial["consumer"] == consumer)
            .unwrap()
    };
    for case in ["duplicate", "unsigned", "stale", "reorder", "failure", "stop", "timeout"] {
        assert_eq!(
            [&trial(case, "naive")["result"], &trial(case, "inbox")["result"]],
            ["fail", "pass"],
            "{case}"
        );
    }
    assert_eq!(trial("expired", "inbox")["result"], "warning");
    assert_eq!(
        trial("reorder", "inbox")["steps"][0]["state"],
        json!({"rows": ["evt-22*"], "booking": "pending", "mail": []})
    );
    assert_eq!(trial("rotation", "inbox")["steps"][3]["status"], 401);

    // A lost connection is no refused signature.
    let stopped = &trial("stop", "inbox")["steps"];
    assert_eq!(
        [&stopped[0]["signature"], &stopped[0]["result"], &stopped[1]["novelty"]],
        ["valid", "connection_lost", "duplicate"]
    );
}

#[tokio::test]
async fn a_seed_gives_the_same_report_and_what_varies_across_seeds_is_shown_so() {
    let subject = Subject::in_folder(Folder::new());
    let [mut one, mut other] =
        [subject.run(&["--seed", "5"]).await.report, subject.run(&["--seed", "5"]).await.report];
    without_times(&mut one);
    without_times(&mut other);
    assert_eq!(one, other);

    let ran = subject.run(&["--seeds", "1..8"]).await;
    ran.printed.says(0, "Across 8 seeds").says(0, "varies");
    assert!(ran.list("across_seeds").iter().all(|it| it["varies"] == (it["scenario"] == "mixture")));
    assert!(subject.folder.path("out/seed-8/report.html").exists());
    assert!(subject.read("out/junit.xml").contains(r#"failures="0""#));
}
