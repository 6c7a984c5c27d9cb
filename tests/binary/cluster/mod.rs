//! Several nodes on one PostgreSQL.

mod faults;
mod migrate;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use onceward_testkit::{PgBouncer, Postgres};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    projections::{self, SUMS, add, rows_at},
    support::{Answer, Folder, Gateway, Handler, Reader, SHOP, TOKEN, destination, eventually, order_event},
};

/// Waits until `count` duties are spread evenly, and gives the index of the node that has `duty`.
async fn holder(nodes: &[Gateway], count: usize, duty: &str) -> usize {
    eventually("an even spread", async || {
        let listed = nodes[0].list("/v1/status", "nodes").await;
        let loads = Vec::from_iter(listed.iter().map(|node| node["duties"].as_array().unwrap().len()));
        let is_even = loads.len() == nodes.len()
            && loads.iter().sum::<usize>() == count
            && loads.iter().all(|load| *load >= count / nodes.len() && *load <= count.div_ceil(nodes.len()));
        let holder = listed
            .iter()
            .find(|node| is_even && node["duties"].as_array().unwrap().contains(&json!(duty)))?;
        nodes.iter().position(|node| node.url.ends_with(holder["address"].as_str().unwrap()))
    })
    .await
}

#[tokio::test]
async fn any_node_takes_writes_subscribers_queries_and_orders() {
    let (postgres, (handler, dial)) = (Postgres::start(), Handler::dialled(500).await);
    let (pooler, projection) =
        (PgBouncer::before(&postgres), projections::config(Some(&postgres), 10).replace("database =", "# "));
    let config = format!(
        "store = '{}'\n{SHOP}{}{projection}",
        pooler.url,
        destination("app", &handler.url, "retry = []")
    );
    let nodes = join_all([(); 3].map(|()| Gateway::start(&config))).await;
    let deliverer = holder(&nodes, 3, "destination app").await;
    let (one, other) = (&nodes[(deliverer + 1) % 3], &nodes[(deliverer + 2) % 3]);

    let ticket = one.ticket("a", "1m").await;
    let mut reader = Reader::open(other.sse(&format!("/v1/streams/a/events?ticket={ticket}"))).await.unwrap();
    for (n, hash) in (0..3).zip([1, 11, 111]) {
        let position = add(&nodes[n], "a", [1]).await;
        assert_eq!(reader.next().await.unwrap()["position"], position);
        for node in &nodes {
            assert_eq!(
                (node.whole_log().await.len(), &rows_at(node, position).await[0]["hash"]),
                (n + 1, &json!(hash))
            );
        }
    }

    assert_eq!(one.stuck("exhausted").await["stream"], "a");
    dial.set(200);
    other.run(&["retry", "-d", "app", "--all"]).await.says(0, "1 stream");
    one.settled().await;
    one.run(&["breaker", "open", "app"]).await.says(0, "open");
    other.breaker("open").await;
    other.run(&["breaker", "close", "app"]).await.says(0, "closed");
    one.run(&["replay", "-d", "app", "--yes"]).await.says(0, "of 3 delivered");
    assert_eq!(handler.received(7).await.len(), 7);
    for node in &nodes {
        node.run(&["rebuild", "sums"]).await.says(0, "sums is live");
        assert_eq!(rows_at(one, 3).await, rows_at(other, 3).await);
    }
    assert_eq!(one.get(SUMS).await.ok()["version"], 4);
    one.run(&["status"]).await.says(0, "(this one)");
}

#[tokio::test]
async fn a_dead_nodes_work_moves_within_ten_seconds_and_a_pause_goes_with_it() {
    let (postgres, handler) = (Postgres::start(), Handler::accepting().await);
    let config = format!("store = '{}'\n{SHOP}{}", postgres.url, destination("app", &handler.url, ""));
    let mut nodes = join_all([(); 2].map(|()| Gateway::start(&config))).await;
    let dying = nodes.remove(holder(&nodes, 2, "destination app").await);
    nodes[0].run(&["pause", "-d", "app"]).await.says(0, "is paused");
    let began = Instant::now();
    dying.end(Signal::KILL).await;
    nodes[0].order("1", "a", "paid").await;
    nodes[0].run(&["stuck"]).await.says(0, "no node answers for the destination app");
    nodes[0].run(&["resume", "-d", "app"]).await.says(0, "is running again");
    assert_eq!(handler.ids(1).await, ["1"]);
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
}

#[tokio::test]
async fn while_the_database_is_down_a_node_answers_503_and_then_recovers() {
    let (postgres, handler) = (Postgres::start(), Handler::accepting().await);
    let node = Gateway::start(&format!(
        "store = '{}'\n{SHOP}{}",
        postgres.url,
        destination("app", &handler.url, "")
    ))
    .await;
    node.order("1", "a", "paid").await;
    node.settled().await;
    postgres.crash();
    let refused = Answer::to(node.shop_request(order_event("2", "a", "paid").to_string())).await;
    assert!(refused.headers.contains_key("retry-after"));
    refused.problem(503, "store_unavailable");
    assert_eq!((node.get("/readyz").await.status, node.get("/healthz").await.status), (503, 200));
    node.run(&["status"]).await.says(0, "Not storing");
    postgres.resume();
    eventually("readiness", async || (node.get("/readyz").await.status == 200).then_some(())).await;
    assert_eq!(node.order("2", "a", "paid").await["seq"], 2);
    eventually("the delivery", async || handler.ids(1).await.contains(&"2".into()).then_some(())).await;
    assert!(!node.log().contains("password-for-the-tests") && !node.log().contains(TOKEN));
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let (postgres, stranger) = (Postgres::start(), Postgres::start());
    let (own, other) = (postgres.authority.display(), stranger.authority.display());
    let config = |host, query: &str| format!("store = '{}?{query}'", postgres.url.replace("127.0.0.1", host));
    for (host, query, status, says) in [
        ("127.0.0.1", "sslmode=require".into(), 0, "is valid"),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={own}"), 0, "is valid"),
        ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={own}"), 1, "not valid for name"),
        ("localhost", format!("sslmode=require&sslrootcert={other}"), 1, "certificate"),
        ("localhost", "sslmode=verify-full".into(), 1, "certificate"),
    ] {
        Folder::with_config(&config(host, &query)).run(&["check"]).await.says(status, says);
    }
    let node = Gateway::start(&config("localhost", &format!("sslmode=verify-full&sslrootcert={own}"))).await;
    node.append("a", "one").await;
    assert_eq!(postgres.sql("SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'onceward'"), "t");
}
