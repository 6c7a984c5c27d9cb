//! Three nodes, racing copies of every event, and all that can happen to a node or its database.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use onceward_signature::Message;
use onceward_testkit::Postgres;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::holder;
use crate::{
    projections::{self, fold, rows_at},
    support::{Answer, Gateway, Handler, SECRET, SHOP, TOKEN, destination, eventually, sign},
};

const STREAMS: u64 = 8;

/// Goes round the nodes, by ports that outlast their processes.
struct Traffic {
    urls: Vec<String>,
    http: reqwest::Client,
    is_done: Cell<bool>,
    /// Each id, with the position that every answer gave it.
    acknowledged: RefCell<BTreeMap<String, u64>>,
}

impl Traffic {
    /// Each event goes to every node at once, until one of them takes it.
    async fn write(&self, stream: u64) {
        for n in (0..).take_while(|_| !self.is_done.get()) {
            let id = format!("{stream}-{n}");
            let body =
                json!({"id": id, "type": "add", "n": n, "data": {"object": {"id": stream}}}).to_string();
            eventually("an acknowledgement", async || {
                let headers = sign(
                    "stripe",
                    SECRET,
                    &Message {
                        id: "",
                        kind: "",
                        timestamp: jiff::Timestamp::now().as_second(),
                        body: body.as_bytes(),
                    },
                );
                let copies = self.urls.iter().map(|url| {
                    Answer::try_to(
                        self.http.post(format!("{url}/in/shop")).headers(headers.clone()).body(body.clone()),
                    )
                });
                let mut is_taken = false;
                for answer in
                    join_all(copies).await.into_iter().flatten().filter(|answer| answer.status != 503)
                {
                    let position = answer.ok()["position"].as_u64().unwrap();
                    assert_eq!(
                        *self.acknowledged.borrow_mut().entry(id.clone()).or_insert(position),
                        position
                    );
                    is_taken = true;
                }
                is_taken.then_some(())
            })
            .await;
        }
    }

    /// Each page is from another node.
    async fn read(&self) -> Vec<Value> {
        let mut seen = Vec::new();
        for url in self.urls.iter().cycle().take_while(|_| !self.is_done.get()) {
            let request =
                self.http.get(format!("{url}/v1/events?wait=100ms&after={}", seen.len())).bearer_auth(TOKEN);
            if let Some(answer) = Answer::try_to(request).await.ok().filter(|answer| answer.status != 503) {
                seen.extend(answer.ok()["events"].as_array().unwrap().clone());
            }
        }
        seen
    }

    /// Waits until more events have been acknowledged, and one of them delivered.
    async fn goes_on(&self, handler: &Handler) {
        let before = self.acknowledged.borrow().values().copied().max().unwrap_or(0);
        eventually("progress", async || {
            // The very last are often delivered before a frozen node's copy has timed out.
            let (latest, acknowledged) =
                (handler.latest_ids(3 * STREAMS as usize), self.acknowledged.borrow());
            latest
                .iter()
                .filter_map(|id| acknowledged.get(id))
                .any(|&position| position > before + 30)
                .then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn the_promises_hold_while_nodes_die_and_freeze_and_the_database_restarts() {
    let (postgres, handler) = (Postgres::start(), Handler::accepting().await);
    let projection = projections::config(Some(&postgres), 31).replace("\"api\"", "'shop'");
    let config =
        format!("store = '{}'\n{SHOP}{}{projection}", postgres.url, destination("app", &handler.url, ""));
    let mut nodes = join_all([(); 3].map(|()| Gateway::restartable(&config))).await;
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_millis(400))
        .build()
        .unwrap();
    let traffic = Traffic {
        urls: nodes.iter().map(|node| node.url.clone()).collect(),
        http,
        is_done: false.into(),
        acknowledged: Default::default(),
    };
    let faults = async {
        for duty in ["destination app", "projection sums"] {
            traffic.goes_on(&handler).await;
            let frozen = holder(&nodes, 3, duty).await;
            nodes[frozen].signal(Signal::STOP);
            let moved = format!(
                "SELECT FROM onceward.leases WHERE duty = '{duty}' HAVING count(*) = 1 AND (SELECT count(*) FROM onceward.nodes) = 2"
            );
            eventually("the takeover", async || {
                (postgres.sql(&format!("SELECT EXISTS ({moved})")) == "t").then_some(())
            })
            .await;
            traffic.goes_on(&handler).await;
            nodes[frozen].signal(Signal::CONT);

            traffic.goes_on(&handler).await;
            let killed = nodes.remove(holder(&nodes, 3, duty).await);
            nodes.push(killed.restart(Signal::KILL).await);
            traffic.goes_on(&handler).await;
            postgres.resume();
        }
        traffic.goes_on(&handler).await;
        traffic.is_done.set(true);
    };
    let (_, seen, ()) =
        tokio::join!(join_all((0..STREAMS).map(|stream| traffic.write(stream))), traffic.read(), faults);

    let (log, acknowledged) = (nodes[0].whole_log().await, traffic.acknowledged.take());
    let stored = BTreeMap::from_iter(
        log.iter().zip(1..).map(|(event, position)| (event["id"].as_str().unwrap().to_owned(), position)),
    );
    assert_eq!((stored.len(), &stored), (log.len(), &acknowledged));
    assert!(log.iter().zip(1..).all(|(event, position)| event["position"] == position
        && event["seq"] == event["data"]["n"].as_u64().unwrap() + 1));
    assert!(seen.len() > log.len() / 2 && log.starts_with(&seen));
    assert_eq!(rows_at(&nodes[1], log.len() as u64).await, fold(&log, log.len() as u64, 31));

    let all = async || {
        Some(handler.received(1).await)
            .filter(|all| BTreeSet::from_iter(all.iter().map(|it| it.id())).len() == log.len())
    };
    let mut reached = BTreeMap::new();
    for delivery in eventually("every delivery", all).await {
        let (last, seq) = (
            reached.entry(delivery.header("onceward-stream").to_owned()).or_insert(0),
            delivery.header("onceward-seq").parse().unwrap(),
        );
        assert!(seq <= *last + 1, "{} came before its turn", delivery.id());
        *last = u64::max(*last, seq);
    }
}
