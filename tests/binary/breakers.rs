//! A destination's breaker and rate limit.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::{Folder, Gateway, Handler, SHOP, destination, eventually};

const QUICK: &str = "retry = ['100ms']\nbreaker = { consecutive = 3, cooldown = '50ms' }";

#[tokio::test]
async fn an_outage_gets_only_probes_exhausts_nothing_and_drains_in_order_after_a_restart() {
    let (handler, dial) = Handler::dialled(503).await;
    let gateway = Gateway::to(&handler.url, QUICK).await;
    for seq in 1..=4 {
        join_all(
            ["a", "b", "c", "d", "e"]
                .map(async |order| gateway.order(&format!("{order}{seq}"), order, "paid").await),
        )
        .await;
    }
    gateway.breaker("open").await;
    handler.received(14).await;
    let stuck = gateway.stuck("breaker").await;
    assert_eq!(
        (stuck["backlog"].as_u64(), stuck["mend"].as_str()),
        (Some(20), Some("onceward breaker close app"))
    );
    gateway.run(&["stuck"]).await.says(0, "the probe failed: status 503").says(0, "use up no retries");
    gateway.run(&["breakers"]).await.says(0, "3 failed in a row; the last: status 503");
    gateway.logged("the breaker has opened", 1).await;

    let folder = gateway.end(Signal::KILL).await;
    let failed = handler.received(0).await.len();
    dial.set(200);
    let gateway = Gateway::start_in(&folder).await;
    gateway.settled().await;
    let taken = handler.ids(failed + 20).await.split_off(failed);
    for order in ["a", "b", "c", "d", "e"] {
        let mut seqs: Vec<_> = taken.iter().filter_map(|id| id.strip_prefix(order)).collect();
        seqs.dedup();
        assert_eq!(seqs, ["1", "2", "3", "4"]);
    }
    assert_eq!(gateway.breaker("closed").await["outages"], 1);
}

#[tokio::test]
async fn neither_a_poison_event_nor_refusals_of_the_content_open_it() {
    for (status, orders) in [(500, 1), (422, 6)] {
        let (handler, _) = Handler::dialled(status).await;
        let gateway =
            Gateway::to(&handler.url, &QUICK.replace("['100ms']", "['1ms', '1ms', '1ms', '1ms']")).await;
        for order in 0..orders {
            gateway.order(&order.to_string(), &order.to_string(), "paid").await;
        }
        let exhausted = async || gateway.list("/v1/status", "destinations").await[0]["exhausted"] == orders;
        eventually("exhaustion", async || exhausted().await.then_some(())).await;
        assert_eq!(gateway.breaker("closed").await["outages"], 0);
    }
}

#[tokio::test]
async fn a_breaker_opened_by_hand_holds_across_a_crash_until_it_is_closed() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, QUICK).await;
    gateway.run(&["breaker", "open", "app"]).await.says(0, "held so until `onceward breaker close app`");
    gateway.run(&["breaker", "open", "ap"]).await.says(1, r#"use one of ["app"]"#);
    gateway.order("one", "a", "paid").await;
    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    gateway.run(&["retry", "-d", "app", "--all"]).await.says(0, "");
    gateway.run(&["status"]).await.says(0, "breaker open");
    assert_eq!(
        (gateway.breaker("open").await["held"].as_bool(), handler.ids(0).await.len()),
        (Some(true), 0)
    );
    gateway.run(&["breaker", "close", "app", "--json"]).await.says(0, r#""cause":"closed by an operator""#);
    assert_eq!(handler.ids(1).await, ["one"]);
}

#[tokio::test]
async fn a_rate_limit_holds_across_streams() {
    let handler = Handler::accepting().await;
    let (gateway, began) = (Gateway::to(&handler.url, "rate_limit = '5/100ms'").await, Instant::now());
    join_all((0..21).map(async |n| gateway.order(&n.to_string(), &n.to_string(), "paid").await)).await;
    handler.received(21).await;
    assert!(began.elapsed() >= Duration::from_millis(390));
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_mend() {
    let guard = "[guards.g]\nlisten = '127.0.0.1:7431'\nupstream = 'http://127.0.0.1:9000'\n";
    for (settings, mend) in [
        ("breaker = { ratio = 50 }".to_owned(), "from 0 to 1"),
        ("breaker = { consecutive = 0 }".into(), "0 is out of range"),
        ("breaker = { cooldown = '1m', max_cooldown = '1s' }".into(), "as long at least"),
        ("breaker = { cooldwn = '1s' }".into(), "did you mean `cooldown`?"),
        ("rate_limit = 100".into(), r#"as in "100/s""#),
        ("rate_limit = '0/s'".into(), r#"as in "100/s""#),
        (format!("{guard}fallback = 'lastgood'"), r#"write "last-good""#),
        (format!("{guard}fallback = {{ file = 'absent.json' }}"), "absent.json cannot be read"),
        (format!("{guard}max_age = '1h'"), "this belongs to fallback"),
        (guard.replace("9000", "7431"), "would call itself"),
        (guard.replace("7431", "7420"), "a port of its own"),
        (guard.replace("guards.g", "guards.app"), "rename the guard"),
        ("[alerts]\nurl = 'slack'".into(), "write it in full"),
    ] {
        let config = format!("{SHOP}{}", destination("app", "http://127.0.0.1:3000", &settings));
        Folder::with_config(&config).run(&["check"]).await.says(2, mend).says(2, "onceward.toml:");
    }
}
