//! Projections, on SQLite and on PostgreSQL.

mod faults;
mod postgres;
mod queries;

use std::collections::BTreeMap;

use onceward_testkit::Postgres;
use serde_json::{Value, json};

use crate::support::{Gateway, eventually};

pub const SUMS: &str = "/v1/projections/sums";

/// Each stream's events are folded in a way that shows any that is missed, doubled or out of order.
pub fn config(postgres: Option<&Postgres>, factor: i64) -> String {
    let (database, strict, amount) = match postgres {
        Some(postgres) => (format!("database = '{}'", postgres.url), "", "(:data ->> 'n')::bigint"),
        None => (String::new(), "STRICT", ":data -> 'n'"),
    };
    format!(
        r#"[projections.sums]
        sources = "api"
        {database}
        schema = "CREATE TABLE sums (stream TEXT PRIMARY KEY, hash INTEGER NOT NULL, events INTEGER NOT NULL) {strict}"
        on.add = """INSERT INTO sums VALUES (:stream, {amount}, 1) ON CONFLICT (stream) DO UPDATE
                    SET hash = (sums.hash * {factor} + excluded.hash) % 1000003, events = sums.events + 1"""
        queries.all = "SELECT * FROM sums ORDER BY stream"
        queries.one = "SELECT hash FROM sums WHERE stream = :stream AND events >= :least"
        "#
    )
}

/// What `all` must give at `position`.
pub fn fold(log: &[Value], position: u64, factor: i64) -> Value {
    let mut sums = BTreeMap::<_, (i64, i64)>::new();
    for event in &log[..position as usize] {
        let (hash, events) = sums.entry(event["stream"].as_str().unwrap()).or_default();
        (*hash, *events) = ((*hash * factor + event["data"]["n"].as_i64().unwrap()) % 1_000_003, *events + 1);
    }
    sums.into_iter()
        .map(|(stream, (hash, events))| json!({"stream": stream, "hash": hash, "events": events}))
        .collect()
}

/// Gives the last one's position.
pub async fn add(
    gateway: &Gateway,
    stream: &str,
    amounts: impl IntoIterator<Item = impl Into<Value>>,
) -> u64 {
    let events =
        amounts.into_iter().map(|n| json!({"id": fastrand::u64(..), "type": "add", "data": {"n": n.into()}}));
    let answer = gateway.post(&format!("/v1/streams/{stream}/events"), Value::from_iter(events)).await.ok();
    answer["events"].as_array().unwrap().last().unwrap()["position"].as_u64().unwrap()
}

pub async fn rows_at(gateway: &Gateway, position: u64) -> Value {
    gateway.get(&format!("{SUMS}/all?min_position={position}&wait=60s")).await.ok()["rows"].take()
}

pub async fn state(gateway: &Gateway, state: &str) -> Value {
    eventually(state, async || Some(gateway.get(SUMS).await.ok()).filter(|status| status["state"] == state))
        .await
}

/// Makes two tests of an `async fn(Option<&Postgres>)`.
macro_rules! on_both {
    ($($name:ident),*) => {$(
        mod $name {
            #[tokio::test]
            async fn on_sqlite() {
                super::$name(None).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$name(Some(&onceward_testkit::Postgres::start())).await;
            }
        }
    )*};
}
use on_both;
