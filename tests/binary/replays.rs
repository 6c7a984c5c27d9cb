//! Replays, dead letters, and destinations that have left the configuration.

use std::future;

use http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Delivery, Gateway, Handler, SHOP, eventually};

async fn replay(gateway: &Gateway, order: Value) -> Value {
    gateway.post("/v1/destinations/app/replay", order).await.ok()
}

async fn ended(gateway: &Gateway, replay: &Value) -> Value {
    let path = format!("/v1/replays/{}", replay["id"].as_str().unwrap());
    eventually("the replay's end", async || {
        Some(gateway.get(&path).await.ok()).filter(|it| it["state"] != "running")
    })
    .await
}

#[tokio::test]
async fn a_replay_sends_what_its_preview_counts_marked_and_in_order() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "").await;
    for (id, kind) in [("1", "paid"), ("2", "shipped"), ("3", "paid"), ("4", "paid")] {
        gateway.order(id, "a", kind).await;
    }
    gateway.settled().await;
    let command = ["replay", "-d", "app", "--since", "1h", "--type", "paid"];
    gateway
        .run(&[&command[..], &["--dry-run"]].concat())
        .await
        .says(0, "3 events would be sent to app again");
    gateway
        .run(&["replay", "-d", "app", "--until", "2020-01-01", "--dry-run"])
        .await
        .says(0, "No event matches");
    gateway
        .run(&["replay", "-d", "app", "--since", "2020-01-01 08:00"])
        .await
        .says(2, "a time with its offset");
    gateway.run(&[&command[..], &["--wait"]].concat()).await.says(0, "done, 3 of 3 delivered");
    let fresh = replay(&gateway, json!({"types": ["ship*"], "new_ids": true})).await;

    let all = handler.received(8).await;
    assert_eq!(handler.ids(8).await[4..], ["1", "3", "4", "2"]);
    assert_eq!(
        [all[0].header("onceward-replay"), all[7].header("onceward-replay")],
        ["", fresh["id"].as_str().unwrap()]
    );
    assert!(
        all[4].header("webhook-id") == all[0].header("webhook-id")
            && all[7].header("webhook-id") != all[1].header("webhook-id")
    );
    assert_eq!(gateway.trace("2", 3).await[2]["replay"], fresh["id"]);
    let backwards = json!({"since": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"});
    gateway.post("/v1/destinations/app/replay", backwards).await.problem(400, "invalid_range");
}

#[tokio::test]
async fn dead_letters_are_listed_until_a_replay_has_delivered_them() {
    let (handler, dial) = Handler::dialled(422).await;
    let gateway = Gateway::to(&handler.url, "retry = []\non_exhausted = 'skip'").await;
    gateway.order("dead", "a", "paid").await;
    gateway.trace("dead", 3).await;
    gateway
        .run(&["replay", "-d", "app", "--only-failed", "--wait"])
        .await
        .says(1, "0 of 1 delivered, 1 given up");
    dial.set(200);
    gateway.order("fine", "a", "paid").await;
    gateway.settled().await;
    gateway.run(&["dead-letters", "-d", "app"]).await.says(0, "dead   paid  status 422").says(0, "1 of 1.");
    gateway.run(&["replay", "-d", "app", "--only-failed", "--wait"]).await.says(0, "1 of 1 delivered");
    gateway.run(&["dead-letters", "-d", "app", "--json"]).await.says(0, r#"{"dead_letters":[],"total":0}"#);
    assert_eq!(handler.ids(4).await, ["dead", "dead", "fine", "dead"]);
}

#[tokio::test]
async fn a_replay_never_overtakes_what_is_still_to_be_delivered() {
    let refuse = |delivery: Delivery| {
        future::ready(if delivery.id() == "2" { StatusCode::CONFLICT } else { StatusCode::OK })
    };
    let handler = Handler::answering(refuse).await;
    let gateway = Gateway::to(&handler.url, "retry = []").await;
    for id in ["1", "2", "3"] {
        gateway.order(id, "a", "paid").await;
    }
    gateway.stuck("exhausted").await;
    assert_eq!(ended(&gateway, &replay(&gateway, json!({})).await).await["delivered"], 1);
    assert_eq!(handler.ids(3).await, ["1", "2", "1"]);
}

#[tokio::test]
async fn a_hung_replay_leaves_room_for_live_events_outlives_a_crash_and_can_be_cancelled() {
    let hang_on_replays = async |delivery: Delivery| {
        if !delivery.header("onceward-replay").is_empty() {
            future::pending::<()>().await;
        }
    };
    let handler = Handler::answering(hang_on_replays).await;
    let gateway = Gateway::to(&handler.url, "concurrency = 4\ntimeout = '10m'").await;
    for n in 0..10 {
        gateway.order(&n.to_string(), &n.to_string(), "paid").await;
    }
    gateway.settled().await;
    let id = replay(&gateway, json!({})).await["id"].as_str().unwrap().to_owned();
    handler.received(11).await;
    gateway.order("live", "new", "paid").await;
    assert_eq!(handler.ids(12).await[10..], ["0", "live"]);
    gateway.trace("live", 2).await;

    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    assert_eq!(handler.received(13).await[12].header("onceward-replay"), id);
    gateway.run(&["replays", "--cancel", &id]).await.says(0, "cancelled, 0 of 10 delivered");
    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    gateway.run(&["replays"]).await.says(0, "cancelled");
    gateway.get("/v1/replays/rp_0").await.problem(404, "unknown_replay");
}

#[tokio::test]
async fn a_removed_destinations_backlog_is_listed_until_it_is_forgotten() {
    let (handler, _) = Handler::dialled(422).await;
    let gateway = Gateway::to(&handler.url, "retry = []").await;
    gateway.order("1", "a", "paid").await;
    gateway.stuck("exhausted").await;
    gateway.run(&["forget", "-d", "app", "--yes"]).await.says(1, "remove it and reload first");
    let folder = gateway.end(Signal::TERM).await;
    folder.write("onceward.toml", SHOP);
    let gateway = Gateway::start_in(&folder).await;
    gateway.order("2", "a", "paid").await;
    assert_eq!(gateway.stuck("orphaned").await["backlog"], 2);
    gateway.run(&["forget", "-d", "app"]).await.says(2, "Add --yes");
    gateway.run(&["forget", "-d", "app", "--yes"]).await.says(0, "app is forgotten");
    gateway.run(&["stuck"]).await.says(0, "Nothing is stuck");
}

#[tokio::test]
async fn a_replay_keeps_to_what_the_destination_began_with_and_one_that_is_held_shows() {
    let ((handler, dial), gateway) = (Handler::dialled(200).await, Gateway::start(SHOP).await);
    gateway.order("before", "a", "paid").await;
    let folder = gateway.end(Signal::TERM).await;
    folder.write(
        "onceward.toml",
        SHOP.to_owned() + &crate::support::destination("app", &handler.url, "start = 'now'\nretry = []"),
    );
    let gateway = Gateway::start_in(&folder).await;
    gateway.order("since", "a", "paid").await;
    gateway.settled().await;
    assert_eq!(
        replay(&gateway, json!({"since": "2020-01-01T00:00:00Z", "dry_run": true})).await["events"],
        2
    );
    dial.set(422);
    gateway.run(&["replay", "-d", "app", "--wait"]).await.says(1, "0 of 1 delivered. 1 stream failing");
    assert_eq!(gateway.list("/v1/status", "destinations").await[0]["exhausted"], 1);
}
