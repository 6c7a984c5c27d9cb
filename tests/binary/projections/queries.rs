//! Queries, `check`, and the wallet example.

use onceward_sdk::client::Client;
use onceward_testkit::Postgres;
use serde_json::{Value, json};

use super::{SUMS, add, config, on_both, state};
use crate::support::{Answer, Folder, Gateway, Printed};

on_both!(
    a_query_takes_its_parameters_as_values_and_keeps_to_its_scope,
    check_points_at_the_statement_that_is_wrong
);

async fn a_query_takes_its_parameters_as_values_and_keeps_to_its_scope(postgres: Option<&Postgres>) {
    let config = config(postgres, 10)
        + "max_rows = 1\n[tokens.app]\nsecret = 'the-apps-own-secret'\nquery = 'sums/one'";
    let gateway = Gateway::start(&config).await;
    add(&gateway, "b", [5]).await;
    let (last, app) =
        (add(&gateway, "it's", [1, 2]).await, Client::new(&gateway.url, "the-apps-own-secret").unwrap());
    let one = async |stream| {
        app.query::<Value>("sums", "one", &[("stream", stream), ("least", "2")], last).await.unwrap().rows
    };
    assert_eq!((one("it's").await, one("' OR ''='").await), (vec![json!({"hash": 12})], vec![]));
    Answer::to(gateway.http.get(format!("{}{SUMS}/all", gateway.url)).bearer_auth("the-apps-own-secret"))
        .await
        .problem(403, "forbidden");
    for (path, status, code) in [
        ("one?stream=a", 400, "invalid_query"),
        ("one?stream=a&least=1&other=1", 400, "invalid_query"),
        ("all?min_position=99", 409, "cursor_ahead"),
        ("all", 422, "over_limit"),
        ("none", 404, "unknown_query"),
    ] {
        gateway.get(&format!("{SUMS}/{path}")).await.problem(status, code);
    }
    // A new query needs no rebuild.
    gateway
        .reload(&config.replace("max_rows", "queries.count = 'SELECT count(*) AS n FROM sums'\nmax_rows"))
        .await;
    assert_eq!(
        (
            gateway.get(&format!("{SUMS}/count")).await.ok()["rows"][0]["n"].take(),
            state(&gateway, "live").await["version"].take()
        ),
        (json!(2), json!(1))
    );
}

async fn check_points_at_the_statement_that_is_wrong(postgres: Option<&Postgres>) {
    let good = config(postgres, 10);
    Folder::with_config(&good).run(&["check"]).await.says(0, "projects  sums");
    for (old, new, line, error) in [
        ("CREATE TABLE", "CREATE TABEL", 4, "refuses the schema"),
        ("events + 1", "events + 1; DELETE FROM absent", 5, "refuses statement 2 for add"),
        ("events + 1", "events + 1; COMMIT", 5, "starts with COMMIT"),
        ("CREATE TABLE", "END; CREATE TABLE", 4, "remove END"),
        ("CREATE TABLE", "CREATE EXTENSION citext; CREATE TABLE", 4, "remove CREATE EXTENSION"),
        ("SELECT hash", "SELECT hash, hash", 8, "two columns are called hash"),
        ("SELECT hash", r#"SELECT \"hasj\""#, 8, "refuses the query one"),
        ("ON CONFLICT (stream)", "ON CONFLICT (hash)", 5, "refuses statement 1 for add"),
        ("= :stream AND", "= $1 AND", 8, "not with $"),
        ("(:stream,", "(:wallet,", 5, "there is no :wallet"),
        ("SELECT hash", "SELECT hasj", 8, "refuses the query one"),
        (
            "SELECT * FROM sums ORDER BY stream",
            "WITH a AS (SELECT 1) DELETE FROM sums",
            7,
            "refuses the query all",
        ),
    ] {
        Folder::with_config(&good.replace(old, new))
            .run(&["check"])
            .await
            .says(2, error)
            .says(2, &format!("onceward.toml:{line}:"));
    }
    assert!(postgres.is_none_or(|postgres| {
        postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname LIKE 'onceward%'").is_empty()
    }));
}

#[tokio::test]
async fn the_wallet_example_tells_its_story() {
    let mut run = tokio::process::Command::new("node");
    run.args(["run.ts", env!("CARGO_BIN_EXE_onceward")])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wallet"));
    let printed = Printed::by(run.kill_on_drop(true)).await;
    for line in [
        "200 left wallet:1",
        "1000, -300, -200 leave 500",
        "3 went through, and 0 is left",
        "reads 40.",
        "meanwhile 0 went missing",
    ] {
        printed.says(0, line);
    }
}

#[tokio::test]
async fn in_the_wallet_example_no_amount_of_the_wrong_type_becomes_a_balance() {
    let gateway = Gateway::start(
        &include_str!("../../../examples/wallet/onceward.toml")
            .replace("env:APP_TOKEN", "the-apps-own-secret"),
    )
    .await;
    let mut seq = 0;
    for kind in ["MoneyDeposited", "MoneyTransferred", "MerchantPaid"] {
        for amount in [json!(12.5), json!("abc"), json!("12"), json!(true), json!(null), json!(-1)] {
            seq += 1;
            gateway
                .post(
                    "/v1/streams/w/events",
                    json!({"id": seq, "type": kind, "data": {"amount": amount, "to": "w", "merchant": "m"}}),
                )
                .await
                .ok();
            crate::support::eventually("its failure", async || {
                (gateway.stuck("projection").await["seq"] == seq).then_some(())
            })
            .await;
            gateway.post("/v1/projections/wallet/skip", "").await.ok();
        }
    }
}
