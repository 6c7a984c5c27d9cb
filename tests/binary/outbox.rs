//! Outbox sources, in both modes.

use onceward_postgres::Address;
use onceward_testkit::Postgres;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Folder, Gateway, Printed, eventually};

const TABLE: &str = "CREATE TABLE outbox (id text PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb, n bigserial)";

fn config(url: &str, mode: &str) -> String {
    format!("[sources.orders]\noutbox = '{url}'\nmode = '{mode}'\norder_by = 'n'\n")
}

fn insert(id: &str) -> String {
    format!(r#"INSERT INTO outbox VALUES ('{id}', 'order', '7', 'placed', '{{"of": "{id}"}}');"#)
}

async fn ids_through(gateway: &Gateway, last: &str) -> Vec<String> {
    let ids = async || {
        Vec::from_iter(gateway.whole_log().await.iter().map(|event| event["id"].as_str().unwrap().to_owned()))
    };
    eventually(last, async || Some(ids().await).filter(|ids| ids.iter().any(|id| id == last))).await
}

async fn stopped(gateway: &Gateway, cause: &str) {
    eventually(cause, async || {
        gateway.stuck("outbox").await["cause"].as_str().unwrap().contains(cause).then_some(())
    })
    .await;
}

async fn every_committed_row_arrives_once(mode: &str) {
    let postgres = Postgres::start();
    postgres.sql(&format!(
        "{TABLE}; {}{} UPDATE outbox SET type = 'placed' WHERE id = 'old'",
        insert("old"),
        insert("less old")
    ));
    let (gateway, slow) = (
        Gateway::start(&config(&postgres.url, mode)).await,
        Address::parse(&postgres.url).unwrap().connect().await.unwrap(),
    );
    ids_through(&gateway, "less old").await;
    slow.batch_execute(&format!("BEGIN; {}", insert("lower, and late"))).await.unwrap();
    postgres.sql(&format!("BEGIN; {} ROLLBACK; {}", insert("rolled back"), insert("higher")));
    ids_through(&gateway, "higher").await;
    slow.batch_execute("COMMIT").await.unwrap();
    ids_through(&gateway, "lower, and late").await;

    let mut gateway = gateway;
    for round in 0..4 {
        let folder = gateway.end(Signal::KILL).await;
        postgres.sql(&format!("INSERT INTO outbox SELECT n, 'bulk', n % 3, 'made', to_jsonb(n) FROM generate_series({round} * 1500 + 1, {round} * 1500 + 1500) n"));
        gateway = Gateway::start_in(&folder).await;
        ids_through(&gateway, &(round * 1500 + 1).to_string()).await;
    }
    postgres.resume();
    postgres.sql(&insert("last"));
    let named = ["old", "less old", "higher", "lower, and late"].map(String::from);
    assert_eq!(
        ids_through(&gateway, "last").await,
        Vec::from_iter(named.into_iter().chain((1..=6000).map(|n| n.to_string())).chain(["last".into()]))
    );
    let first = &gateway.list("/v1/streams/orders:order:7/events", "events").await[0];
    assert_eq!(
        (&first["type"], &first["data"], &first["source"]),
        (&json!("placed"), &json!({"of": "old"}), &json!("orders"))
    );
    gateway
        .post("/v1/streams/orders:order:7/events", json!({"id": 1, "type": "t"}))
        .await
        .problem(403, "stream_owned");
    eventually("the table", async || {
        (postgres.sql("SELECT count(*) FROM outbox") == if mode == "poll" { "0" } else { "6005" })
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn by_replication_every_committed_row_arrives_once() {
    every_committed_row_arrives_once("wal").await;
}

#[tokio::test]
async fn by_polling_every_committed_row_arrives_once() {
    every_committed_row_arrives_once("poll").await;
}

#[tokio::test]
async fn other_columns_types_and_the_producers_own_numbers_give_the_same_in_both_modes() {
    let postgres = Postgres::start();
    postgres.sql(r#"CREATE SCHEMA app; CREATE TABLE app."Events" ("Key" uuid PRIMARY KEY DEFAULT gen_random_uuid(), thing bigint, kind text, body bytea, version int, sent timestamptz)"#);
    let columns = "table = 'app.Events'\norder_by = 'Key'\nsequence = 'version'\ncolumns = { id = 'Key', aggregatetype = '', aggregateid = 'thing', type = 'kind', payload = 'body' }";
    let url = format!(
        "{}?sslmode=verify-full&sslrootcert={}",
        postgres.url.replace("127.0.0.1", "localhost"),
        postgres.authority.display()
    );
    let section =
        |mode, more| format!("[sources.{mode}]\noutbox = '{url}'\nmode = '{mode}'\n{columns}\n{more}\n");
    let gateway = Gateway::start(&format!(
        "store = '{url}'\n{}{}",
        section("wal", ""),
        section("poll", "mark = 'sent'")
    ))
    .await;
    for version in [3, 1, 2] {
        postgres.sql(&format!(r#"INSERT INTO app."Events" (thing, kind, body, version) VALUES (9, 'v{version}', '\x00ff', {version})"#));
    }
    for mode in ["wal", "poll"] {
        let events = eventually(mode, async || {
            Some(gateway.list(&format!("/v1/streams/{mode}:9/events"), "events").await)
                .filter(|all| all.len() == 3)
        })
        .await;
        assert_eq!(
            json!(Vec::from_iter(events.iter().map(|it| [&it["type"], &it["data_base64"]]))),
            json!([["v1", "AP8="], ["v2", "AP8="], ["v3", "AP8="]])
        );
    }
    eventually("the marks", async || {
        (postgres.sql(r#"SELECT count(sent) FROM app."Events""#) == "3").then_some(())
    })
    .await;
}

#[tokio::test]
async fn each_error_gives_the_statement_that_mends_it() {
    let postgres = Postgres::start();
    postgres.run_with("wal_level=replica");
    postgres.sql("CREATE ROLE app LOGIN");
    let mut mends = Vec::new();
    for mode in ["wal", "poll"] {
        let folder = Folder::with_config(&config(&postgres.url.replace("//postgres:", "//app:"), mode));
        while let Printed { status: 1.., err, .. } = folder.run(&["check"]).await {
            let statement = &err[err.rfind("run ").expect(&err) + 4..=err.rfind(';').unwrap()];
            postgres.sql(statement);
            mends.push(Vec::from_iter(statement.split(' ').take(2)).join(" "));
            match &*mends[mends.len() - 1] {
                "ALTER SYSTEM" => postgres.run_with("fsync=on"),
                "CREATE TABLE" => {
                    _ = postgres.sql("ALTER TABLE outbox DROP payload, ENABLE ROW LEVEL SECURITY")
                }
                _ => assert!(mends.len() < 10, "{err}"),
            }
        }
    }
    assert_eq!(
        mends,
        [
            "ALTER SYSTEM",
            "ALTER ROLE",
            "CREATE TABLE",
            "GRANT SELECT",
            "ALTER ROLE",
            "ALTER TABLE",
            "DROP PUBLICATION",
            "GRANT DELETE"
        ]
    );
    let gateway = Gateway::start(&config(&postgres.url.replace("//postgres:", "//app:"), "wal")).await;
    postgres.sql("INSERT INTO outbox (id) VALUES ('00000000-0000-0000-0000-000000000001')");
    ids_through(&gateway, "00000000-0000-0000-0000-000000000001").await;
}

#[tokio::test]
async fn a_quiet_outbox_beside_a_busy_table_keeps_no_wal() {
    let postgres = Postgres::start();
    postgres.sql(&format!("{TABLE}; CREATE TABLE busy (text text); {}", insert("only")));
    let gateway = Gateway::start(&config(&postgres.url, "wal")).await;
    ids_through(&gateway, "only").await;
    let retained = async || -> u64 {
        let page = gateway.get("/metrics").await.text;
        page.lines()
            .find_map(|line| line.strip_prefix(r#"onceward_outbox_retained_wal_bytes{source="orders"} "#))
            .unwrap()
            .parse()
            .unwrap()
    };
    postgres.sql("INSERT INTO busy SELECT repeat(md5(n::text), 30) FROM generate_series(1, 20000) n");
    eventually("the pile", async || (retained().await > 10 << 20).then_some(())).await;
    // PostgreSQL moves a slot's start only at a checkpoint, or at a record that it writes every 15 s.
    eventually("its end", async || {
        postgres.sql("INSERT INTO busy SELECT md5(n::text) FROM generate_series(1, 100) n; CHECKPOINT");
        (retained().await < 1 << 20).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_slot_that_is_lost_or_not_this_stores_stops_it_until_a_person_agrees() {
    let postgres = Postgres::start();
    postgres.sql(&format!("{TABLE}; {}", insert("first")));
    let (config, slots) =
        (config(&postgres.url, "wal"), || postgres.sql("SELECT count(*) FROM pg_replication_slots"));
    let gateway = Gateway::start(&config).await;
    postgres.sql(&insert("second"));
    ids_through(&gateway, "second").await;
    eventually("its start", async || {
        (postgres.sql("SELECT state FROM pg_stat_replication") == "streaming").then_some(())
    })
    .await;
    postgres.sql("SELECT pg_terminate_backend(active_pid, 5000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    postgres.sql(&insert("meanwhile"));
    stopped(&gateway, "is lost").await;
    gateway.run(&["retry", "--outbox", "orders"]).await.says(0, "trying to go on");
    assert_eq!(ids_through(&gateway, "meanwhile").await.len(), 3);
    gateway.end(Signal::TERM).await;

    let fresh = Gateway::start(&config).await;
    stopped(&fresh, "made by another store").await;
    fresh.run(&["retry", "--outbox", "orders"]).await.says(0, "trying to go on");
    ids_through(&fresh, "meanwhile").await;
    fresh.reload("").await;
    stopped(&fresh, "pg_drop_replication_slot").await;
    fresh.reload(&config).await;
    fresh.run(&["drop-slot", "orders"]).await.says(2, "--yes");
    fresh.run(&["drop-slot", "orders", "--yes"]).await.says(0, "The slot is gone");
    stopped(&fresh, "dropped by an operator").await;
    fresh.reload("").await;
    fresh.run(&["stuck"]).await.says(0, "Nothing is stuck");
    assert_eq!(slots(), "0");
}

#[tokio::test]
async fn the_example_tells_its_story() {
    let (postgres, mut run) = (Postgres::start(), tokio::process::Command::new("node"));
    run.args(["run.ts", env!("CARGO_BIN_EXE_onceward")])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/outbox"));
    Printed::by(run.env("DATABASE_URL", &postgres.url).kill_on_drop(true))
        .await
        .says(0, "1 OrderPlaced, 2 OrderPaid, 3 OrderShipped");
    assert_eq!(postgres.sql("SELECT count(*) FROM pg_replication_slots"), "0");
}

#[tokio::test]
async fn a_partition_with_its_own_order_and_padded_columns_read_as_the_older_rows_do() {
    let postgres = Postgres::start();
    postgres.sql(&format!(
        "CREATE TABLE outbox (id text NOT NULL, aggregatetype text, aggregateid char(3), type text, payload jsonb, n bigserial) PARTITION BY LIST (type);
         CREATE TABLE part (type text, n bigint NOT NULL, payload jsonb, aggregateid char(3), id text NOT NULL, aggregatetype text);
         ALTER TABLE outbox ATTACH PARTITION part DEFAULT; {}",
        insert("old")
    ));
    let gateway = Gateway::start(&config(&postgres.url, "wal")).await;
    ids_through(&gateway, "old").await;
    postgres.sql(&insert("new"));
    ids_through(&gateway, "new").await;
    assert_eq!(gateway.whole_log().await[1]["seq"], 2);
}
