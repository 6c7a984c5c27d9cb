//! Server-sent events.

use std::process::Stdio;

use futures_util::future::join_all;
use onceward_testkit::Nginx;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Answer, Gateway, Handler, Reader, SHOP, TOKEN, eventually, in_time, node};

const JOB: &str = "/v1/streams/job:1/events";

async fn open(gateway: &Gateway, path: &str) -> Reader {
    Reader::open(gateway.sse(path).bearer_auth(TOKEN)).await.unwrap()
}

#[tokio::test]
async fn a_reader_catches_up_stays_live_and_is_let_go_after_the_terminal_event() {
    let gateway = Gateway::start("").await;
    gateway.append("job:1", "a snapshot b snapshot c").await;
    let (mut reader, from_snapshot) =
        (open(&gateway, JOB).await, open(&gateway, &format!("{JOB}?after=snapshot")).await);
    assert_eq!(reader.next().await.unwrap()["type"], "a");
    let resume =
        |id: &str| gateway.sse(&format!("{JOB}?after=3")).bearer_auth(TOKEN).header("last-event-id", id);
    let (first, epoch) = (reader.id.clone(), reader.id.replace(":1", ""));
    let resumed = Reader::open(resume(&first)).await.unwrap();
    gateway.post(JOB, "{\"type\":\"end\",\"id\":1,\"terminal\":true,\"data\":{\r\n\"a\":\n\n1}}").await.ok();
    assert_eq!(
        (reader.seqs().await, from_snapshot.seqs().await, resumed.seqs().await),
        (vec![2, 3, 4, 5, 6], vec![4, 5, 6], vec![2, 3, 4, 5, 6])
    );

    assert_eq!(Answer::to(resume(&format!("{epoch}:6"))).await.status, 204);
    Answer::to(resume(&format!("{epoch}:7"))).await.problem(409, "cursor_ahead");
    Answer::to(resume("0123456789ab:1")).await.problem(410, "wrong_epoch");
    Answer::to(resume("soon")).await.problem(400, "invalid_query");
}

#[tokio::test]
async fn the_log_is_followed_through_a_filter_and_a_reader_that_leaves_is_noticed_at_once() {
    let gateway = Gateway::start(SHOP).await;
    let mut reader = open(&gateway, "/v1/events?type=paid").await;
    for (id, kind) in [("1", "other"), ("2", "paid")] {
        gateway.order(id, "a", kind).await;
    }
    assert_eq!(reader.next().await.unwrap()["position"], 2);
    assert!(
        reader.id.ends_with(":2") && gateway.get("/metrics").await.text.contains("onceward_subscriptions 1")
    );
    drop(reader);
    eventually("its leaving", async || {
        gateway.get("/metrics").await.text.contains("onceward_subscriptions 0").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_stalls_delays_nobody_and_misses_nothing() {
    let gateway = Gateway::start("").await;
    let (stalled, quick) = (open(&gateway, JOB).await, tokio::spawn(open(&gateway, JOB).await.seqs()));
    // More than the sockets and every cache hold.
    let data = "x".repeat(1 << 20);
    for id in 1..=60 {
        gateway
            .post(JOB, format!(r#"{{"id":{id},"type":"large","data":"{data}","terminal":{}}}"#, id == 60))
            .await
            .ok();
    }
    assert_eq!(quick.await.unwrap(), Vec::from_iter(1..=60));
    assert_eq!(stalled.seqs().await, Vec::from_iter(1..=60));
}

/// Drops its connection every few events, and resumes as an EventSource would.
async fn flaky_reader(url: String, seed: u64, last: usize) -> Vec<u64> {
    let (http, mut rng) = (
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    let (mut id, mut seqs) = (String::new(), Vec::new());
    while seqs.len() < last {
        let request = || {
            http.get(&url)
                .bearer_auth(TOKEN)
                .header("accept", "text/event-stream")
                .header("last-event-id", &id)
        };
        let mut reader = eventually("a connection", async || Reader::open(request()).await).await;
        for _ in 0..rng.usize(1..40).min(last - seqs.len()) {
            let Some(event) = reader.next().await else { break };
            seqs.push(event["seq"].as_u64().unwrap());
            id.clone_from(&reader.id);
        }
    }
    seqs
}

#[tokio::test]
async fn readers_that_keep_dropping_see_exactly_one_to_n_across_restarts_and_behind_nginx() {
    let mut gateway = Gateway::restartable("").await;
    let nginx = Nginx::proxy(gateway.url.replace("http://", "").parse().unwrap(), "", "");
    let urls = [format!("{}{JOB}", gateway.url), format!("http://{}{JOB}", nginx.address)];
    let readers =
        async { join_all((0..12).map(|seed| flaky_reader(urls[seed % 2].clone(), seed as u64, 600))).await };
    let writer = async {
        for signal in [Some(Signal::KILL), Some(Signal::TERM), None] {
            for _ in 0..100 {
                gateway.append("job:1", "a b").await;
            }
            if let Some(signal) = signal {
                gateway = gateway.restart(signal).await;
            }
        }
        // The stream stays open, so nginx must not be keeping the last events in its buffer.
        gateway
    };
    let (seen, _gateway) = tokio::join!(readers, writer);
    assert!(seen.iter().all(|seqs| *seqs == Vec::from_iter(1..=600)));
}

#[tokio::test]
async fn a_plain_event_source_in_chromium_sees_exactly_one_to_n_across_restarts_and_then_stops() {
    let page = Handler::answering(async |_| axum::response::Html("<p>a page")).await;
    let mut gateway =
        Gateway::restartable(&format!("cors_origins = {}", json!([page.url.replace("/hook", "")]))).await;
    let stream = format!("{}{JOB}?ticket={}", gateway.url, gateway.ticket("job:1", "1h").await);
    let mut browser = node("event-source.mjs", &[&page.url, &stream]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(browser.stdout.take().unwrap()).lines();
    let mut line = async || in_time("the browser", lines.next_line()).await.unwrap().unwrap();
    for signal in [Signal::KILL, Signal::TERM] {
        assert_eq!(line().await, "open");
        for _ in 0..20 {
            gateway.append("job:1", "a").await;
        }
        gateway = gateway.restart(signal).await;
        gateway.append("job:1", "a b c d e").await;
    }
    assert_eq!(line().await, "open");
    gateway.append("job:1", "end").await;
    assert_eq!(line().await, json!(Vec::from_iter(1..=51)).to_string());
    assert!(browser.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_reader_that_joins_while_snapshots_commit_starts_on_one() {
    let gateway = Gateway::start("").await;
    let append = async |n: u32| {
        let events = json!([{"id": format!("a{n}"), "type": "a"}, {"id": n, "type": "s", "snapshot": true}]);
        gateway.post(JOB, events).await.ok();
    };
    append(0).await;
    for n in 1..150 {
        let join = async |_| gateway.get(&format!("{JOB}?after=snapshot")).await.ok();
        let ((), pages) = tokio::join!(append(n), join_all((0..4).map(join)));
        assert!(pages.iter().all(|page| page["events"][0]["snapshot"] == true));
    }
}

#[tokio::test]
async fn a_crowd_whose_events_are_gathered_misses_none() {
    let gateway = Gateway::start("").await;
    let readers = join_all((0..300).map(|_| open(&gateway, JOB))).await;
    for id in 1..=30 {
        gateway.post(JOB, json!({"id": id, "type": "a", "terminal": id == 30})).await.ok();
    }
    let all = Vec::from_iter(1..=30);
    assert!(join_all(readers.into_iter().map(Reader::seqs)).await.iter().all(|seqs| *seqs == all));
}
