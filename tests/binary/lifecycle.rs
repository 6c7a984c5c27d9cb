//! Starting, reloading, stopping, and running out of disk.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use rustix::process::Signal;
use serde_json::json;
use tokio::sync::Notify;

use crate::support::{
    Answer, Folder, Gateway, Handler, Printed, SHOP, closed_port, destination, order_event,
};

#[tokio::test]
async fn with_no_configuration_it_runs_and_keeps_its_files_private() {
    let folder = Folder::new();
    let gateway = Gateway::spawn(&folder, Gateway::command(&folder).env_remove("ONCEWARD_TOKEN")).await;
    for name in ["onceward.token", "onceward.db", "onceward.db-wal"] {
        assert_eq!(fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    let token = fs::read_to_string(folder.path("onceward.token")).unwrap();
    assert!(!gateway.log().contains(token.trim()));
    Printed::by(folder.command(&["status", "--url", &gateway.url]).env_remove("ONCEWARD_TOKEN"))
        .await
        .says(0, "0 events");

    let folder = gateway.end(Signal::TERM).await;
    let _again = Gateway::spawn(&folder, Gateway::command(&folder).env("ONCEWARD_TOKEN", "")).await;
    assert_eq!(fs::read_to_string(folder.path("onceward.token")).unwrap(), token);
}

#[tokio::test]
async fn port_replaces_the_port_of_the_file() {
    let folder = Folder::with_config("listen = '127.0.0.1:7420'");
    Printed::by(folder.command(&["serve"]).env("PORT", "web")).await.says(2, "PORT");
    let gateway = Gateway::spawn(&folder, folder.command(&["serve"]).env("PORT", "0")).await;
    assert!(gateway.url.starts_with("http://127.0.0.1:") && !gateway.url.ends_with(":7420"));
}

#[tokio::test]
async fn a_second_server_is_refused() {
    let gateway = Gateway::start("").await;
    Printed::by(&mut Gateway::command(&gateway.folder)).await.says(1, "another server is using onceward.db");
    let address = gateway.url.trim_start_matches("http://");
    Folder::new().run(&["serve", "--listen", address]).await.says(1, "cannot listen on");
}

#[tokio::test]
async fn a_reload_takes_a_good_file_and_survives_a_bad_one() {
    let ((_socket, wrong), handler) = (closed_port(), Handler::accepting().await);
    let gateway = Gateway::start(&format!("{SHOP}{}", destination("app", &wrong, "retry = []"))).await;
    gateway.order("e1", "o1", "paid").await;
    gateway.stuck("exhausted").await;

    gateway.folder.write("onceward.toml", "\n[sources.shop]\nschme = 'stripe'");
    gateway.signal(Signal::HUP);
    assert!(
        gateway.logged("not reloaded", 1).await["message"].as_str().unwrap().contains("onceward.toml:3:1")
    );
    gateway.order("e2", "o1", "shipped").await;
    gateway.folder.write("onceward.toml", "store = 'onceward.db'\nnot TOML");
    Printed::by(gateway.folder.command(&["status", "--url", &gateway.url]).env_remove("ONCEWARD_TOKEN"))
        .await
        .says(2, "no admin token");
    gateway.run(&["status"]).await.says(0, "Not reloaded: onceward.toml:3:1");

    gateway.folder.write("onceward.toml", format!("{SHOP}{}", destination("app", &handler.url, "")));
    gateway.signal(Signal::HUP);
    gateway.logged(r#""reloaded""#, 1).await;
    gateway.post("/v1/destinations/app/retry", json!({"all": true})).await.ok();
    assert_eq!(handler.ids(2).await, ["e1", "e2"]);
}

#[tokio::test]
async fn a_removed_destination_carries_on_where_it_was_when_it_returns() {
    let handler = Handler::accepting().await;
    let config = format!("{SHOP}{}", destination("app", &handler.url, ""));
    let gateway = Gateway::start(&config).await;
    gateway.order("e1", "o1", "paid").await;
    handler.received(1).await;
    for (reloads, config, id) in [(1, SHOP, "e2"), (2, &config, "e3")] {
        gateway.folder.write("onceward.toml", config);
        gateway.signal(Signal::HUP);
        gateway.logged(r#""reloaded""#, reloads).await;
        gateway.order(id, "o1", "paid").await;
    }
    assert_eq!(handler.ids(3).await, ["e1", "e2", "e3"]);
}

#[tokio::test]
async fn a_new_destination_must_say_where_it_starts() {
    let (from_beginning, from_now) = (Handler::accepting().await, Handler::accepting().await);
    let gateway = Gateway::start(SHOP).await;
    gateway.order("old", "o1", "paid").await;
    let folder = gateway.end(Signal::TERM).await;

    folder.write("onceward.toml", format!("{SHOP}{}", destination("app", &from_now.url, "")));
    Printed::by(&mut Gateway::command(&folder))
        .await
        .says(2, "onceward.toml:5:15")
        .says(2, r#"start = "beginning""#);
    let both = destination("all", &from_beginning.url, "start = 'beginning'")
        + &destination("app", &from_now.url, "start = 'now'");
    folder.write("onceward.toml", format!("{SHOP}{both}"));
    let gateway = Gateway::start_in(&folder).await;
    gateway.order("new", "o1", "paid").await;
    assert_eq!(from_beginning.ids(2).await, ["old", "new"]);
    assert_eq!(from_now.ids(1).await, ["new"]);
}

#[tokio::test]
async fn a_drain_finishes_what_is_under_way_and_repeats_nothing() {
    let release = Arc::new(Notify::new());
    let released = release.clone();
    let handler = Handler::answering(move |delivery| {
        let released = released.clone();
        async move {
            if delivery.id() == "e1" {
                released.notified().await
            }
        }
    });
    let handler = handler.await;
    let gateway = Gateway::start(&format!("{SHOP}{}", destination("app", &handler.url, ""))).await;
    gateway.order("e1", "o1", "paid").await;
    gateway.order("e2", "o1", "shipped").await;
    handler.received(1).await;

    gateway.signal(Signal::TERM);
    gateway.logged("stopping", 1).await;
    crate::support::eventually("the port to close", async || {
        gateway.http.get(&gateway.url).send().await.err()
    })
    .await;
    release.notify_one();
    let folder = gateway.folder.clone();
    assert!(gateway.ended().await.success());

    Gateway::start_in(&folder).await.settled().await;
    assert_eq!(handler.ids(2).await, ["e1", "e2"]);
}

// A limit on file size fails writes as a full disk does, and can be lifted from outside without being root.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_answered_with_503_and_loses_nothing() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let handler = Handler::accepting().await;
    let gateway = Gateway::start(&format!("{SHOP}{}", destination("app", &handler.url, ""))).await;
    let limit = |bytes| {
        prlimit(Some(gateway.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap()
    };
    let send = async |n: usize| {
        Answer::to(gateway.shop_request(order_event(&n.to_string(), "o1", "paid").to_string())).await
    };

    limit(Some(2 << 20));
    let mut stored = 0;
    let refusal = loop {
        match send(stored).await {
            answer if answer.status == 200 => stored += 1,
            answer => break answer,
        }
    };
    assert!(stored > 0 && refusal.headers.contains_key("retry-after"));
    refusal.problem(503, "store_unavailable");
    limit(Some(1));
    send(stored).await.problem(503, "store_unavailable");
    gateway.get("/readyz").await.problem(503, "store_unavailable");
    gateway.run(&["status"]).await.says(0, "Not storing");
    assert_eq!(gateway.whole_log().await.len(), stored);

    limit(None);
    assert_eq!(gateway.get("/readyz").await.status, 200);
    assert_eq!(send(stored).await.ok()["seq"], stored + 1);
    assert_eq!(handler.ids(stored + 1).await, Vec::from_iter((0..=stored).map(|n| n.to_string())));
    assert_eq!(Gateway::start_in(&gateway.end(Signal::KILL).await).await.whole_log().await.len(), stored + 1);
}

#[tokio::test]
async fn a_wider_filter_does_not_go_back_to_events_that_were_passed_over() {
    let handler = Handler::accepting().await;
    let config = |types| format!("{SHOP}{}", destination("app", &handler.url, types));
    let gateway = Gateway::start(&config("types = 'paid'")).await;
    gateway.order("old", "o1", "shipped").await;
    gateway.settled().await;
    let folder = gateway.end(Signal::TERM).await;
    folder.write("onceward.toml", config(""));
    let gateway = Gateway::start_in(&folder).await;
    gateway.order("new", "o1", "shipped").await;
    assert_eq!(handler.ids(1).await, ["new"]);
}
