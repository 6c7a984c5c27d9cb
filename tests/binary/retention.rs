//! Pruning, the trace's expiry, and erasure.

use std::fs;

use http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Answer, Gateway, Handler, Reader, SHOP, TOKEN, destination, eventually};

const COUNTS: &str = "[projections.counts]\nsources = 'api'\nschema = 'CREATE TABLE seen (id TEXT)'\non.note = 'INSERT INTO seen VALUES (:id)'\n";

async fn note(gateway: &Gateway, stream: &str, id: &str, data: impl Into<Value>) -> Value {
    let event = json!({"id": id, "type": "note", "data": data.into()});
    gateway.post(&format!("/v1/streams/{stream}/events"), event).await.ok()["events"][0].take()
}

async fn pruned(gateway: &Gateway, stream: &str, through: u64) {
    let path = format!("/v1/streams/{stream}/events?after={}", through - 1);
    let answer =
        eventually("pruning", async || Some(gateway.get(&path).await).filter(|it| it.status != 200)).await;
    assert_eq!(answer.problem(410, "pruned")["after"], through);
}

#[tokio::test]
async fn pruning_keeps_ids_and_heads_and_refuses_whoever_reads_from_below() {
    let handler = Handler::accepting().await;
    let rules = "[retention.streams]\n'*' = '200ms'\n'kept*' = 'forever'\n";
    let config = format!("{SHOP}{}{COUNTS}{rules}", destination("app", &handler.url, ""));
    let gateway = Gateway::start(&config).await;
    note(&gateway, "kept", "k", 0).await;
    gateway.order("e1", "o1", "paid").await;
    note(&gateway, "kept", "between", 0).await;
    for id in ["1", "2", "3"] {
        note(&gateway, "job", id, id).await;
    }
    pruned(&gateway, "job", 3).await;
    pruned(&gateway, "shop:o1", 1).await;
    assert_eq!(
        handler.received(6).await.iter().filter(|it| it.header("onceward-erased").is_empty()).count(),
        6
    );

    let gateway = gateway.restart(Signal::TERM).await;
    assert_eq!(gateway.get("/v1/streams/job/events").await.problem(410, "pruned")["after"], 3);
    assert_eq!(gateway.get("/v1/events").await.ok()["next"], 1);
    assert_eq!(gateway.get("/v1/events?after=1").await.problem(410, "pruned")["after"], 2);
    assert_eq!(gateway.get("/v1/events?after=3").await.problem(410, "pruned")["after"], 6);
    Answer::to(gateway.sse("/v1/streams/job/events").bearer_auth(TOKEN)).await.problem(410, "pruned");
    assert_eq!(gateway.get("/v1/events?stream_prefix=kept").await.ok()["next"], 6);
    gateway.run(&["tail", "--no-follow"]).await.says(0, "between").says(0, "pruned events, up to 6");
    gateway.run(&["rebuild", "counts"]).await.says(1, "has pruned some of the events");
    gateway.run(&["replay", "-d", "app"]).await.says(1, "has pruned some of the events");

    assert_eq!(gateway.order("e1", "o1", "paid").await["outcome"], "duplicate");
    assert_eq!(note(&gateway, "job", "2", "2").await["outcome"], "duplicate");
    assert_eq!(note(&gateway, "job", "4", "4").await["seq"], 4);
    gateway.folder.write("onceward.toml", config + &destination("late", &handler.url, "start = 'beginning'"));
    gateway.signal(Signal::HUP);
    gateway.logged("late cannot start at the beginning", 1).await;
}

#[tokio::test]
async fn pruning_never_takes_an_undelivered_event() {
    let (handler, dial) = Handler::dialled(422).await;
    let rules = "[sources.other]\nscheme = 'none'\n[retention.streams]\n'*' = '200ms'\n";
    let config = format!("{SHOP}{}{rules}", destination("app", &handler.url, "retry = []"));
    let gateway = Gateway::start(&config).await;
    for (stream, id) in [("dead", "d"), ("failing", "f1"), ("failing", "f2")] {
        note(&gateway, stream, id, id).await;
    }
    gateway.trace("d", 2).await;
    gateway.trace("f1", 2).await;
    gateway.run(&["skip", "-d", "app", "--stream", "dead"]).await.says(0, "");
    gateway.run(&["pause", "-d", "app"]).await.says(0, "");
    note(&gateway, "ahead", "a", "a").await;
    gateway.reload(&format!("{SHOP}{rules}")).await;
    // It is the youngest and nobody wants it, so once it has gone the others have been passed over.
    Answer::to(gateway.webhook("other", Default::default(), "{}").header("webhook-id", "x")).await.ok();
    pruned(&gateway, "other:event:x", 1).await;

    dial.set(200);
    gateway.reload(&config).await;
    for order in [
        &["resume", "-d", "app"][..],
        &["retry", "-d", "app", "--all"],
        &["replay", "-d", "app", "--only-failed"],
    ] {
        gateway.run(order).await.says(0, "");
    }
    for delivery in &handler.received(6).await[2..] {
        assert_eq!(serde_json::from_slice::<Value>(&delivery.body).unwrap()["data"], delivery.id());
    }
    for (stream, through) in [("dead", 1), ("failing", 2), ("ahead", 1)] {
        pruned(&gateway, stream, through).await;
    }
}

#[tokio::test]
async fn the_trace_expires_and_leaves_the_event() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "[retention]\ntrace = '2s'").await;
    gateway.order("e1", "o1", "paid").await;
    gateway.trace("e1", 2).await;
    eventually("expiry", async || (gateway.trace("e1", 1).await.len() == 1).then_some(())).await;
    assert_eq!(gateway.whole_log().await[0]["data"]["id"], "e1");
}

#[tokio::test]
async fn after_an_erasure_no_reader_handler_or_file_has_the_text() {
    let private = "zoë@example.com";
    let handler = Handler::answering(|it| async move {
        if it.id() == "quoted" && it.header("onceward-erased").is_empty() {
            (StatusCode::BAD_REQUEST, it.body)
        } else {
            (StatusCode::OK, Default::default())
        }
    })
    .await;
    let gateway = Gateway::start(&format!(
        "{SHOP}sequence = '/n'\n{}{COUNTS}",
        destination("app", &handler.url, "retry = []")
    ))
    .await;
    let held = format!(
        r#"{{"id":"held","n":2,"to":"{}","data":{{"object":{{"id":"o"}}}}}}"#,
        private.replace('ë', r"\u00eb")
    );
    Answer::to(gateway.shop_request(held)).await.ok();
    note(&gateway, "a", "large", format!("{}{private}", " ".repeat(30_000))).await;
    note(&gateway, "a", "other", "stays").await;
    gateway
        .post("/v1/streams/b/events", format!(r#"{{"id":"quoted","type":"{}","data":"{private}"}}"#, "t"))
        .await
        .ok();
    gateway.stuck("exhausted").await;
    gateway.run(&["pause", "-d", "app"]).await.says(0, "");
    note(&gateway, "c", "waiting", private).await;
    let first_live = async || {
        Reader::open(gateway.sse("/v1/events").bearer_auth(TOKEN)).await.unwrap().next().await.unwrap()
    };
    assert!(first_live().await.to_string().contains(private));

    gateway.run(&["erase", "--containing", private]).await.says(2, "Add --yes");
    gateway.run(&["erase", "--containing", private, "--dry-run"]).await.says(0, "Would erase 4 events");
    gateway
        .run(&["erase", "--containing", private, "--yes"])
        .await
        .says(0, "Erased 4 events")
        .says(0, "onceward rebuild counts");
    for file in fs::read_dir(gateway.folder.path("")).unwrap().flatten().filter(|it| it.path().is_file()) {
        assert!(
            !String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("@example.com"),
            "{file:?}"
        );
    }
    let log = gateway.whole_log().await;
    assert_eq!(
        [&log[0]["erased"], &log[0]["seq"], &log[1]["data"]],
        [&json!(true), &json!(1), &json!("stays")]
    );
    let story = gateway.get("/v1/events/1").await.ok();
    assert_eq!([&story["erased"], &story["headers"]], [&json!(true), &json!({})]);
    assert!(
        !format!("{log:?}{}{}", first_live().await, gateway.get("/v1/stuck").await.text).contains("@example")
    );
    assert_eq!(note(&gateway, "c", "waiting", private).await["outcome"], "duplicate");

    Answer::to(gateway.shop_request(r#"{"id":"first","n":1,"data":{"object":{"id":"o"}}}"#)).await.ok();
    gateway.run(&["resume", "-d", "app"]).await.says(0, "");
    gateway.run(&["retry", "-d", "app", "--all"]).await.says(0, "");
    for delivery in &handler.received(7).await[3..] {
        assert_eq!(delivery.header("onceward-erased").is_empty(), delivery.id() == "first");
        assert!(!String::from_utf8_lossy(&delivery.body).contains("@example"));
    }
    gateway.run(&["erase", "--stream", "a", "--yes"]).await.says(0, "Erased 1 event.");
    gateway.run(&["erase", "--stream", "a", "--yes"]).await.says(0, "Erased 0").says(0, "rebuild counts");
}
