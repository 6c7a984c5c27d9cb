//! Crashes, rebuilds under traffic, and events that a statement fails on.

use std::{cell::Cell, fs};

use onceward_testkit::Postgres;
use rustix::process::Signal;
use serde_json::json;

use super::{SUMS, add, config, fold, on_both, rows_at, state};
use crate::support::Gateway;

on_both!(
    kills_at_any_moment_leave_the_fold_of_the_log,
    no_read_fails_or_goes_back_during_rebuilds,
    a_bad_event_stops_only_its_version_until_it_is_skipped,
    tables_that_are_ahead_of_a_copied_store_never_pass_for_its_own
);

async fn kills_at_any_moment_leave_the_fold_of_the_log(postgres: Option<&Postgres>) {
    let (mut gateway, mut rng, mut last) =
        (Gateway::start(&config(postgres, 31)).await, fastrand::Rng::with_seed(1), 0);
    let mut killed_in_a_rebuild = false;
    for round in 0..12 {
        last = add(&gateway, &rng.u8(..40).to_string(), (0..2500).map(|_| rng.u16(..))).await;
        // Early, since a rebuild wipes out whatever the kills before it have done.
        if round == 1 || round == 3 {
            gateway.post(&format!("{SUMS}/rebuild"), "").await.ok();
        }
        for _ in 0..rng.usize(1..8) {
            killed_in_a_rebuild |= gateway.get(SUMS).await.ok()["rebuild_position"].is_number();
        }
        let folder = gateway.end(Signal::KILL).await;
        folder.write("onceward.toml", config(postgres, if round < 2 { 31 } else { 37 }));
        gateway = Gateway::start_in(&folder).await;
    }
    state(&gateway, "live").await;
    let whole = fold(&gateway.whole_log().await, last, 37);
    assert_eq!(rows_at(&gateway, last).await, whole, "the projection is not the fold of the log");
    assert!(killed_in_a_rebuild);
}

async fn no_read_fails_or_goes_back_during_rebuilds(postgres: Option<&Postgres>) {
    let (gateway, is_done) = (Gateway::start(&config(postgres, 31)).await, Cell::new(false));
    for stream in ["a", "b", "c"] {
        add(&gateway, stream, 1..3000).await;
    }
    let write = async {
        while !is_done.get() {
            add(&gateway, "a", [7]).await;
        }
    };
    let read = async {
        let mut answers = Vec::new();
        while !is_done.get() {
            answers.push(gateway.get(&format!("{SUMS}/all")).await.ok());
        }
        answers
    };
    let rebuild = async {
        gateway.reload(&config(postgres, 37)).await;
        state(&gateway, "live").await;
        gateway.run(&["rebuild", "sums"]).await.says(0, "sums is live");
        is_done.set(true);
    };
    let ((), answers, ()) = tokio::join!(write, read, rebuild);

    let (log, positions) = (
        gateway.whole_log().await,
        Vec::from_iter(answers.iter().map(|it| it["position"].as_u64().unwrap())),
    );
    assert!(positions.is_sorted());
    let sampled =
        answers.iter().zip(positions).step_by(answers.len() / 60 + 1).filter(|(_, position)| *position > 1);
    let factors = sampled.map(|(answer, position)| {
        [31, 37]
            .into_iter()
            .find(|&factor| answer["rows"] == fold(&log, position, factor))
            .expect("a true state")
    });
    assert!(Vec::from_iter(factors).is_sorted());
    assert_eq!(gateway.get(SUMS).await.ok()["version"], 3);
}

async fn a_bad_event_stops_only_its_version_until_it_is_skipped(postgres: Option<&Postgres>) {
    let gateway = Gateway::start(&config(postgres, 10)).await;
    state(&gateway, "live").await;
    let last = add(&gateway, "a", [json!(1), json!(2), json!(12.5), json!("abc"), json!(3)]).await;
    assert_eq!(state(&gateway, "failed").await["position"], 2);
    gateway.get(&format!("{SUMS}/all?min_position={last}")).await.problem(409, "projection_failed");
    assert_eq!(rows_at(&gateway, 2).await[0]["hash"], 12);
    for seq in [3, 4] {
        crate::support::eventually("the failure", async || {
            (gateway.stuck("projection").await["seq"] == seq).then_some(())
        })
        .await;
        gateway.run(&["stuck"]).await.says(0, &format!("projection stopped: sums, a at seq {seq}"));
        gateway.run(&["skip", "--projection", "sums"]).await.says(0, "trying to go on");
    }
    state(&gateway, "live").await;
    assert_eq!(rows_at(&gateway, last).await[0]["hash"], 123);
    gateway.run(&["rebuild", "sums"]).await.says(0, "sums is live");

    // A new version that fails never takes over, and the old one goes on by its own definition, after a restart too.
    gateway
        .reload(
            &config(postgres, 2).replace("hash INTEGER NOT NULL", "hash INTEGER NOT NULL CHECK (hash < 5)"),
        )
        .await;
    state(&gateway, "failed").await;
    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    let last = add(&gateway, "a", [4]).await;
    assert_eq!(rows_at(&gateway, last).await[0]["hash"], 1234);
    gateway.run(&["rebuild", "sums"]).await.says(1, "it has stopped at the event");
    gateway.reload(&config(postgres, 10)).await;
    assert_eq!(state(&gateway, "live").await["version"], 2);
}

async fn tables_that_are_ahead_of_a_copied_store_never_pass_for_its_own(postgres: Option<&Postgres>) {
    let gateway = Gateway::start(&config(postgres, 10)).await;
    add(&gateway, "a", [1]).await;
    let folder = gateway.end(Signal::TERM).await;
    let copy = fs::read(folder.path("onceward.db")).unwrap();
    let gateway = Gateway::start_in(&folder).await;
    rows_at(&gateway, add(&gateway, "a", [2]).await).await;
    gateway.end(Signal::TERM).await.write("onceward.db", copy);

    // The log grows past the checkpoint while the projection is not looking.
    folder.write("onceward.toml", "");
    let gateway = Gateway::start_in(&folder).await;
    let last = add(&gateway, "a", [3, 4]).await;
    gateway.reload(&config(postgres, 10)).await;
    if let Some(postgres) = postgres {
        gateway.run(&["stuck"]).await.says(0, "position 2 of another history");
        assert_eq!(postgres.sql("SELECT hash FROM sums.sums"), "12");
        gateway.run(&["rebuild", "sums"]).await.says(0, "sums is live");
    }
    assert_eq!(rows_at(&gateway, last).await[0]["hash"], 134);
}

#[tokio::test]
async fn a_damaged_file_is_built_again() {
    let gateway = Gateway::start(&config(None, 10)).await;
    rows_at(&gateway, add(&gateway, "a", [1, 2]).await).await;
    let folder = gateway.end(Signal::TERM).await;
    _ = fs::remove_file(folder.path("onceward.projections/sums.1.db-wal"));
    folder.write("onceward.projections/sums.1.db", [7; 8192]);
    assert_eq!(rows_at(&Gateway::start_in(&folder).await, 2).await[0]["hash"], 12);
}

#[tokio::test]
async fn a_skip_does_not_guess_between_two_stopped_versions() {
    let gateway = Gateway::start(&config(None, 10)).await;
    rows_at(&gateway, add(&gateway, "a", [9]).await).await;
    gateway.reload(&config(None, 10).replace("hash INTEGER", "hash INTEGER CHECK (hash < 5)")).await;
    let last = add(&gateway, "a", [json!("abc"), json!(1)]).await;
    crate::support::eventually("both", async || {
        (gateway.list("/v1/stuck", "stuck").await.len() == 2).then_some(())
    })
    .await;
    gateway
        .run(&["stuck"])
        .await
        .says(0, "the old one still answers")
        .says(0, "--projection sums --position 2");
    gateway.run(&["skip", "--projection", "sums"]).await.says(1, "say which");
    gateway.run(&["skip", "--projection", "sums", "--position", "2"]).await.says(0, "passes over");
    crate::support::eventually("the rest", async || {
        (gateway.get(SUMS).await.ok()["position"] == last).then_some(())
    })
    .await;
}
