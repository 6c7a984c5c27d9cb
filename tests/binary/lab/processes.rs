//! Consumers that do not start or do not die, and a lab that is interrupted.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::Subject;
use crate::support::{SECRET, eventually};

#[tokio::test]
async fn no_process_outlives_the_lab_however_it_ends() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        // The consumer is a grandchild, as under `npm start`.
        let subject = Subject::styled("inline")
            .with("\"python3 consumer", "\"true; sh -c '\\\"$@\\\"; true' sh python3 consumer");
        let mut lab = subject.command(&[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the consumer", async || subject.is_listening().then_some(())).await;
        kill_process(Pid::from_raw(lab.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
        assert_eq!(lab.wait().await.unwrap().code(), (signal != Signal::KILL).then_some(2));
        eventually("its end", async || (!subject.is_listening()).then_some(())).await;
    }
}

#[tokio::test]
async fn a_kill_that_does_not_kill_leaves_those_scenarios_untested() {
    let subject = Subject::styled("dedupes-in-memory").with_setting("kill = 'true'");
    let ran = subject.run(&["--only", "duplicate", "--only", "restart", "--only", "held-kill"]).await;
    ran.printed.says(0, "the port still answers after a kill");
    assert_eq!(ran.each("untested", "scenario"), ["held-kill", "restart"]);
    subject.run(&["--only", "restart"]).await.printed.says(2, "none of the chosen scenarios could be tested");
}

#[tokio::test]
async fn what_prevents_a_verdict_is_named_with_the_last_output_and_no_secret() {
    let cases = [
        ("consumer.py inline", "absent.py", "the consumer ended (exit status: 2)", "absent.py"),
        (
            "secret = \"env:ONCEWARD_SECRET\"",
            "secret = 'with the secret whsec'",
            "answered 400 (bad signature); check that `secret`",
            "is up",
        ),
        ("/thanks/", "/thank/", "the request \"thanks\" never succeeded: answered 400", "is up"),
        ("FROM credits", "FROM debits", "\"credits\" cannot be read: no such table: debits", "is up"),
        ("FROM log WHERE id = 'or_", "FROM log WHERE id = 'no_", "the effect \"log\" never showed", "is up"),
        ("consumer.py inline", "consumer.py does-nothing", "the clean run showed no effect", "is up"),
        (
            "[mailbox]",
            "[[setup]]\ncommand = 'echo no room >&2; exit 3'\n[mailbox]",
            "setup step 1 failed: it ended with exit status: 3: no room",
            "",
        ),
    ];
    let check = async |(old, new, cause, output): (&str, &str, &str, &str)| {
        let subject = Subject::styled("inline").with(old, new);
        let ran = subject.run(&["--only", "duplicate"]).await;
        ran.printed.says(2, "INCONCLUSIVE").says(2, cause).says(2, output);
        assert_eq!(ran.report["verdict"], "inconclusive");
        assert!(subject.read("out/junit.xml").contains(r#"errors="1""#));
        let reports = ["report.json", "report.html", "junit.xml"]
            .map(|name| subject.read(&format!("out/{name}")))
            .concat();
        assert!(!(reports + &ran.printed.out).contains(SECRET) && !subject.is_listening());
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_consumer_that_runs_already_is_never_mistaken_for_the_one_to_start() {
    let subject = Subject::styled("inline");
    let other = std::net::TcpListener::bind(("127.0.0.1", subject.port)).unwrap();
    subject.run(&[]).await.printed.says(2, "something already listens");
    drop(other);
    subject.with("start =", "# start =").run(&[]).await.printed.says(2, "nothing listens");
}

#[tokio::test]
async fn a_consumer_that_leaves_its_process_group_is_ended_too_and_the_next_seed_finds_its_port_free() {
    let subject =
        Subject::styled("inline").with("\"python3 consumer", "\"true; timeout 300 python3 consumer");
    subject.run(&["--only", "duplicate", "--seeds", "1..3"]).await.printed.says(0, "3 pass");
    assert!(!subject.is_listening());
}
