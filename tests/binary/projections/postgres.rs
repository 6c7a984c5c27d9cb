//! What is particular to the user's own database.

use onceward_testkit::Postgres;

use super::{add, config, rows_at, state};
use crate::support::{Folder, Gateway, eventually};

#[tokio::test]
async fn views_follow_the_switch_and_nothing_of_the_users_is_dropped() {
    let postgres = Postgres::start();
    let gateway = Gateway::start(&config(Some(&postgres), 10)).await;
    rows_at(&gateway, add(&gateway, "a", [1, 2]).await).await;
    postgres.sql("CREATE VIEW mine AS SELECT hash FROM sums.sums; CREATE TABLE sums.notes (n int); CREATE TABLE onceward_sums_1.notes (n int)");
    assert_eq!(postgres.sql("TABLE mine"), "12");
    for factor in [100, 1000] {
        gateway.reload(&config(Some(&postgres), factor)).await;
        state(&gateway, "live").await;
        assert_eq!(postgres.sql("TABLE mine"), (factor + 2).to_string());
    }
    let tables =
        "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname LIKE '%sums%' ORDER BY 1";
    let left = "onceward_sums_1.notes\nonceward_sums_3.sums\nsums.notes";
    eventually("the drop", async || (postgres.sql(tables) == left).then_some(())).await;
}

#[tokio::test]
async fn a_lost_connection_is_made_again() {
    let postgres = Postgres::start();
    let gateway = Gateway::start(&config(Some(&postgres), 31)).await;
    let mut last = 0;
    for _ in 0..6 {
        last = add(&gateway, "a", 0..2000).await;
        postgres.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'onceward'",
        );
    }
    eventually("the end", async || (gateway.get(super::SUMS).await.ok()["position"] == last).then_some(()))
        .await;
    assert_eq!(rows_at(&gateway, last).await, super::fold(&gateway.whole_log().await, last, 31));
    assert!(!gateway.log().contains("password-for-the-tests"));
}

#[tokio::test]
async fn a_users_partition_stays_and_a_users_table_is_never_written() {
    let postgres = Postgres::start();
    let parted = "CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE sums";
    let config = config(Some(&postgres), 10).replace("CREATE TABLE sums", parted);
    let gateway = Gateway::start(&config).await;
    state(&gateway, "live").await;
    postgres.sql("CREATE TABLE mine PARTITION OF onceward_sums_1.parted FOR VALUES IN (1); INSERT INTO mine VALUES (1)");
    gateway.run(&["rebuild", "sums"]).await.says(0, "sums is live");
    eventually("the drop", async || {
        postgres.sql("SELECT to_regnamespace('onceward_sums_1')").is_empty().then_some(())
    })
    .await;
    assert_eq!(postgres.sql("TABLE mine"), "1");
    let outside = Folder::with_config(&config.replace("events + 1", "events + 1; DELETE FROM public.mine"));
    outside.run(&["check"]).await.says(2, "it writes to public.mine");
}

#[tokio::test]
async fn a_rebuild_mends_lost_records_and_a_nul_stops_nothing() {
    let postgres = Postgres::start();
    let gateway = Gateway::start(&config(Some(&postgres), 10)).await;
    gateway
        .post("/v1/streams/a/events", r#"{"id":1,"type":"add","data":{"n":1,"a":"\u0000 \\u0000 \\\u0000"}}"#)
        .await
        .ok();
    rows_at(&gateway, 1).await;
    postgres.sql("DROP SCHEMA onceward CASCADE");
    gateway.run(&["rebuild", "sums"]).await.says(0, "sums is live");
    rows_at(&gateway, add(&gateway, "a", [2]).await).await;
    assert_eq!(postgres.sql("SELECT hash FROM sums.sums"), "12");
}

#[tokio::test]
async fn a_view_that_changes_shape_keeps_its_readers_and_takes_no_writes() {
    let postgres = Postgres::start();
    let gateway = Gateway::start(&config(Some(&postgres), 10)).await;
    rows_at(&gateway, add(&gateway, "a", [1]).await).await;
    postgres
        .sql("CREATE ROLE reader; GRANT USAGE ON SCHEMA sums TO reader; GRANT SELECT ON sums.sums TO reader");
    gateway.reload(&config(Some(&postgres), 10).replace("hash INTEGER", "hash NUMERIC")).await;
    assert_eq!(state(&gateway, "live").await["version"], 2);
    assert_eq!(
        postgres
            .sql("SET ROLE reader; SELECT hash, pg_relation_is_updatable('sums.sums', false) FROM sums.sums"),
        "1|0"
    );
}
