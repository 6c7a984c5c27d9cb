//! Backups, restores, the space that pruning frees, and stores that earlier releases wrote.

use std::{fs, io::Read, path::Path};

use flate2::read::GzDecoder;
use onceward_testkit::Postgres;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    projections::{self, add, rows_at},
    support::{Answer, Folder, Gateway, Handler, SHOP, destination, eventually},
};

#[tokio::test]
async fn a_restore_refuses_old_cursors_and_outside_tables_and_pauses_destinations() {
    let (handler, postgres) = (Handler::accepting().await, Postgres::start());
    let config =
        format!("{SHOP}{}{}", destination("app", &handler.url, ""), projections::config(Some(&postgres), 10));
    let gateway = Gateway::start(&config).await;
    gateway.order("e1", "o1", "paid").await;
    add(&gateway, "a", [1]).await;
    gateway.run(&["backup", "copy.db"]).await.says(0, "Wrote copy.db");
    gateway.run(&["backup", "copy.db"]).await.says(2, "exists");
    rows_at(&gateway, add(&gateway, "a", [2]).await).await;
    let epoch = gateway.get("/v1/events").await.ok()["epoch"].as_str().unwrap().to_owned();
    gateway.run(&["restore", "copy.db"]).await.says(1, "another server is using");

    let folder = gateway.end(Signal::KILL).await;
    folder.write("cut.db", &fs::read(folder.path("copy.db")).unwrap()[..20_000]);
    folder.write("empty.db", "");
    for unfit in ["cut.db", "empty.db", "onceward.toml", "absent.db"] {
        folder.run(&["restore", unfit]).await.says(1, "is no whole backup");
    }
    folder.run(&["restore"]).await.says(2, "Add --yes");
    let printed = folder.run(&["restore", "copy.db"]).await;
    printed.says(0, "Restored 2 events").says(0, "app is paused");

    let gateway = Gateway::start_in(&folder).await;
    gateway.get(&format!("/v1/events?after={epoch}:2")).await.problem(410, "wrong_epoch");
    gateway.get("/v1/events?after=3").await.problem(409, "cursor_ahead");
    assert!(gateway.stuck("paused").await["cause"].to_string().contains("restored"));
    assert!(gateway.stuck("projection").await["cause"].to_string().contains("another history"));
    assert_eq!(gateway.order("e1", "o1", "paid").await["outcome"], "duplicate");

    let kept = printed.out.lines().find_map(|line| line.strip_circumfix("The store from before is in ", '.'));
    let before = Gateway::start(&format!("store = '{}'", kept.unwrap())).await;
    assert_eq!(before.whole_log().await.len(), 3);
}

#[tokio::test]
async fn pruned_space_is_used_again() {
    let gateway = Gateway::start("[retention.streams]\n'*' = '100ms'").await;
    for round in 1..=20 {
        let event = |id| json!({"id": round * 100 + id, "type": "t", "data": "x".repeat(3000)});
        gateway.post("/v1/streams/a/events", Value::from_iter((0..100).map(event))).await.ok();
        let last = format!("/v1/streams/a/events?after={}", round * 100 - 1);
        eventually("pruning", async || (gateway.get(&last).await.status == 410).then_some(())).await;
    }
    let size = fs::metadata(gateway.end(Signal::TERM).await.path("onceward.db")).unwrap().len();
    assert!(size < 1_200_000, "{size} bytes are left of 6 MB");
}

fn fixture(name: &str) -> Vec<u8> {
    let (file, mut bytes) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/{name}.gz")), Vec::new());
    GzDecoder::new(fs::File::open(file).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn fixture_config(url: &str) -> String {
    format!(
        "[sources.shop]\nscheme = 'none'\nid = '/id'\nstream = '/order'\nsequence = '/n'\n{}",
        destination("app", url, "retry = []")
    )
}

/// What `tests/stores/fill` put there.
async fn is_whole(gateway: &Gateway, handler: &Handler) {
    let log = gateway.whole_log().await;
    let places = log.iter().map(|it| {
        format!("{} {} {} {}", it["stream"], it["seq"], it["id"], it["data"]["n"]).replace('"', "")
    });
    assert_eq!(
        Vec::from_iter(places),
        ["shop:a 1 a1 1", "shop:a 2 a3 3", "dead 1 d 7", "failing 1 f1 8", "failing 2 f2 9"]
    );
    assert_eq!(gateway.trace("a1", 3).await.iter().filter(|it| it["result"] == "duplicate").count(), 1);
    assert_eq!(gateway.list("/v1/arrivals?source=shop&result=new", "arrivals").await.len(), 2);
    assert_eq!(gateway.list("/v1/destinations/app/dead-letters", "dead_letters").await[0]["event_id"], "d");
    assert_eq!(gateway.stuck("exhausted").await["event_id"], "f1");
    for (id, n, outcome) in [("a1", 1, "duplicate"), ("a5", 5, "duplicate"), ("a4", 4, "new")] {
        let body = json!({"id": id, "order": "a", "n": n}).to_string();
        assert_eq!(
            Answer::to(gateway.webhook("shop", Default::default(), body)).await.ok()["outcome"],
            outcome
        );
    }
    gateway.run(&["resume", "-d", "app"]).await.says(0, "");
    assert_eq!(handler.ids(2).await, ["a4", "a5"]);
    gateway.run(&["retry", "-d", "app", "--all"]).await.says(0, "");
    assert_eq!(handler.ids(4).await[2..], ["f1", "f2"]);
}

#[tokio::test]
async fn a_sqlite_store_of_each_format_opens_whole() {
    for name in ["sqlite-1.db", "sqlite-2.db", "sqlite-3.db"] {
        let handler = Handler::accepting().await;
        let folder = Folder::with_config(&fixture_config(&handler.url));
        folder.write("onceward.db", fixture(name));
        is_whole(&Gateway::start_in(&folder).await, &handler).await;
    }
}

#[tokio::test]
async fn a_postgres_dump_opens_whole_after_its_one_extra_step() {
    let (handler, postgres) = (Handler::accepting().await, Postgres::start());
    let folder =
        Folder::with_config(&format!("store = '{}'\n{}", postgres.url, fixture_config(&handler.url)));
    folder.run(&["restore"]).await.says(1, "there is no store in");
    postgres.sql(&String::from_utf8(fixture("postgres-1.sql")).unwrap());
    let epoch = postgres.sql("SELECT epoch FROM onceward.log");
    folder.run(&["restore"]).await.says(0, "keeps its 5 events").says(0, "app is paused");
    let gateway = Gateway::start_in(&folder).await;
    gateway.get(&format!("/v1/events?after={epoch}:2")).await.problem(410, "wrong_epoch");
    gateway.run(&["backup", "copy.db"]).await.says(1, "pg_dump");
    is_whole(&gateway, &handler).await;
}
