//! The consumers in `examples/consumers`, as the manual tells of them.

use std::{os::unix::fs::symlink, path::Path};

use onceward_testkit::Postgres;

use super::Subject;
use crate::support::Folder;

async fn python() -> Subject {
    let subject = Subject::in_folder(Folder::new());
    subject.folder.run(&["lab", "init", "--example", "booking"]).await.says(0, "Wrote correct.py");
    for file in ["naive.toml", "correct.toml"] {
        subject.write(file, &subject.read(file));
    }
    subject
}

#[tokio::test]
async fn in_python_the_naive_one_fails_and_the_correct_one_passes() {
    let (naive, correct) = (python().await, python().await);
    let (naive, correct) = tokio::join!(naive.run(&["naive.toml"]), correct.run(&["correct.toml"]));
    naive.printed.says(1, "FAIL");
    assert_eq!(
        naive.each("findings", "kind"),
        ["doubled", "forgery_accepted", "stale_accepted", "wrong_order"]
    );
    correct.printed.says(0, "0 warnings");
}

#[tokio::test]
async fn in_typescript_on_postgres_and_smtp_the_naive_one_fails_and_the_correct_one_passes() {
    let postgres = Postgres::start();
    let run = async |file| {
        let subject = Subject::copy_of("examples/consumers/typescript");
        symlink(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("node_modules"),
            subject.folder.path("node_modules"),
        )
        .unwrap();
        subject.ran(subject.command(&[file]).env("DATABASE_URL", &postgres.url)).await
    };
    let (naive, correct) = tokio::join!(run("naive.toml"), run("correct.toml"));
    naive.printed.says(1, "FAIL");
    assert_eq!(
        naive.each("findings", "kind"),
        ["doubled", "hidden_failure", "lost"],
        "{}",
        naive.printed.out
    );
    correct.printed.says(0, "0 warnings");
    assert_eq!(
        postgres
            .sql("SELECT max(n) FROM (SELECT count(*) AS n FROM correct_credits GROUP BY payment) AS each"),
        "1"
    );
}

#[tokio::test]
async fn behind_the_gateway_the_naive_one_keeps_only_the_findings_that_need_an_inbox() {
    let subject = python().await;
    let (gateway, port) = (env!("CARGO_BIN_EXE_onceward"), onceward_testkit::free_port());
    let secret = "whsec_b25seSBmb3IgdGhpcyBleGFtcGxl";
    let source =
        format!("listen = '127.0.0.1:{port}'\n[sources.shop]\nscheme = 'standard'\nsecrets = '{secret}'");
    let destination =
        format!("[destinations.app]\nurl = 'http://127.0.0.1:3000'\nsources = 'shop'\nsecrets = '{secret}'");
    subject.write("onceward.toml", &format!("{source}\n{destination}\nretry = {:?}", ["200ms"; 50]));
    let lab =
        subject.read("naive.toml").replace(&format!("{}/webhook", subject.port), &format!("{port}/in/shop"));
    subject
        .write("lab.toml", &lab.replace("python3 naive.py", &format!("python3 naive.py & {gateway} serve")));

    let ran = subject.run(&[]).await;
    assert_eq!(ran.each("findings", "kind"), ["doubled", "wrong_order"], "{}", ran.printed.out);
    let mut failed: Vec<_> = ran
        .list("trials")
        .iter()
        .filter(|it| it["result"] == "fail")
        .map(|it| it["scenario"].as_str().unwrap())
        .collect();
    failed.retain(|name| !name.starts_with("mixture") && !["race-events", "kill", "restart"].contains(name));
    failed.sort_unstable();
    failed.dedup();
    assert_eq!(failed, ["held-kill", "mail-fails", "reorder"]);
}

#[tokio::test]
async fn stripe_to_postgres_passes_through_the_gateway() {
    let (postgres, subject) = (Postgres::start(), Subject::copy_of("examples/stripe-to-postgres"));
    let subject = subject.with("\"onceward serve", &format!("\"{} serve", env!("CARGO_BIN_EXE_onceward")));
    let ran = subject
        .ran(subject.command(&[]).env("DATABASE_URL", &postgres.url).env("STRIPE_SECRET", "whsec_test"))
        .await;
    ran.printed.says(0, "0 findings, 0 warnings");
}
