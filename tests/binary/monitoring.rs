//! Alerts, metrics and the OpenAPI document.

use std::{collections::BTreeSet, fs};

use onceward_signature::{DEFAULT_TOLERANCE, Keys, Scheme};
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Gateway, Handler, Printed, closed_port, eventually, node};

const GUARD: &str = "[guards.g]\nlisten = '127.0.0.1:0'\nupstream = 'http://127.0.0.1:9'";
const OUTBOX: &str = "[sources.o]\noutbox = 'postgres://app@127.0.0.1:9/shop'\nmode = 'wal'";
const PROJECTION: &str = "[projections.p]\nsources = 'api'\nschema = ''\non.any = 'SELECT 1'";

#[tokio::test]
async fn alerts_tell_of_an_outage_and_its_end_and_are_signed() {
    let ((handler, dial), pager) = (Handler::dialled(503).await, Handler::accepting().await);
    let alerts = format!("[alerts]\nurl = '{}'\nwaiting = '1s'\nfree_megabytes = 1000000000000", pager.url);
    let gateway =
        Gateway::to(&handler.url, &format!("breaker = {{ consecutive = 2, cooldown = '50ms' }}\n{alerts}"))
            .await;
    // PostgreSQL's disk is not ours to see.
    let disks = usize::from(!crate::ON_POSTGRES);
    pager.received(disks).await;
    gateway.order("1", "a", "paid").await;
    gateway.order("2", "b", "paid").await;
    pager.received(2 + disks).await;
    dial.set(200);

    let keys = Keys::new(
        Scheme::STANDARD,
        [fs::read_to_string(gateway.folder.path("onceward.alerts.secret")).unwrap().trim()],
    )
    .unwrap();
    let mut told = Vec::new();
    for alert in pager.received(4 + disks).await {
        keys.verify(&alert.headers, &alert.body, jiff::Timestamp::now().as_second(), DEFAULT_TOLERANCE)
            .unwrap();
        told.push(serde_json::from_slice::<Value>(&alert.body).unwrap());
    }
    told.sort_by_key(|alert| alert["type"].to_string());
    let types: Vec<_> = told.iter().map(|alert| &alert["type"]).collect();
    let mut expected =
        vec!["breaker.closed", "breaker.opened", "disk.low", "waiting.cleared", "waiting.too_long"];
    expected.retain(|kind| disks == 1 || *kind != "disk.low");
    assert_eq!(types, expected);
    assert_eq!(
        told[1]["text"],
        "Onceward: the breaker of app has opened: 2 failed in a row; the last: status 503"
    );
}

#[tokio::test]
async fn metrics_show_the_age_of_the_oldest_waiting_event_and_all_that_the_example_rules_use() {
    let (handler, dial) = Handler::dialled(500).await;
    let gateway = Gateway::to(&handler.url, &format!("retry = []\n{GUARD}\n{PROJECTION}\n{OUTBOX}")).await;
    let metric = async |name: &str| -> f64 {
        let page = gateway.get("/metrics").await.text;
        page.lines()
            .find_map(|line| line.strip_prefix(&format!("onceward_{name} ")))
            .unwrap_or_else(|| panic!("{page}"))
            .parse()
            .unwrap()
    };
    let age = async || metric(r#"oldest_waiting_seconds{destination="app"}"#).await;
    assert_eq!(age().await, 0.0);
    gateway.order("1", "a", "paid").await;
    gateway.stuck("exhausted").await;
    eventually("an age", async || (age().await > 0.0).then_some(())).await;
    assert_eq!(metric(r#"attempt_seconds_bucket{destination="app",le="+Inf"}"#).await, 1.0);
    dial.set(200);
    gateway.run(&["retry", "-d", "app", "--all"]).await.says(0, "1 stream");
    gateway.settled().await;
    gateway.run(&["pause", "-d", "app"]).await.says(0, "is paused");
    assert_eq!(age().await, 0.0);
    gateway.order("2", "b", "paid").await;
    eventually("an age behind a pause", async || (age().await > 0.0).then_some(())).await;

    let page = gateway.get("/metrics").await.text;
    let rules = include_str!("../../examples/prometheus/rules.yml");
    let used: BTreeSet<_> =
        Regex::new(r"onceward_\w+").unwrap().find_iter(rules).map(|name| name.as_str()).collect();
    assert!(
        used.len() > 5
            && used.iter().all(|name| page.contains(&format!("# TYPE {name} "))
                || (crate::ON_POSTGRES && name.contains("disk"))),
        "{used:?}"
    );
}

#[tokio::test]
async fn the_openapi_document_describes_routes_that_exist_and_answers_as_they_are() {
    let (_socket, url) = closed_port();
    let gateway = Gateway::to(&url, "breaker = { consecutive = 1 }").await;
    gateway.order("1", "a", "paid").await;
    gateway.breaker("open").await;
    let replay = gateway.post("/v1/destinations/app/replay", "").await.ok();
    let document = gateway.get("/openapi.json").await.ok();
    let (mut answers, mut operations) = (Vec::new(), 0);
    for (path, methods) in document["paths"].as_object().unwrap() {
        let names = [
            ("{stream}", "shop:a"),
            ("{name}", "app"),
            ("{source}", "shop"),
            ("{position}/body", "2/body"),
            ("{position}", "1"),
            ("{id}", replay["id"].as_str().unwrap()),
            ("attempts", "attempts?event_id=1"),
        ];
        let url = names.iter().fold(path.clone(), |url, (name, value)| url.replace(name, value));
        for method in methods.as_object().unwrap().keys() {
            let answer = if method == "get" { gateway.get(&url).await } else { gateway.post(&url, "").await };
            // Only some schemes take a GET.
            assert!(
                answer.json["code"] != "not_found" && (answer.status != 405 || url == "/in/shop"),
                "{method} {url}"
            );
            operations += 1;
            answers.extend((!answer.json.is_null()).then(
                || json!({"path": path, "method": method, "status": answer.status, "body": answer.json}),
            ));
        }
    }
    assert!(operations > 25 && document["paths"]["/in/{source}"]["post"]["security"] == json!([]));
    gateway.folder.write("api.json", json!({"document": document, "answers": answers}).to_string());
    Printed::by(node("openapi.mjs", &[]).arg(gateway.folder.path("api.json")))
        .await
        .says(0, &format!("{} answers fit", answers.len()));
}
