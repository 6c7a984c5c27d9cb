//! Rebuilding a projection beside the textbook reader, and how soon a live one shows an event.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use onceward_core::wire::{ProjectionState, ProjectionStatus};
use onceward_testkit::Postgres;
use serde_json::{Value, json};

use crate::{
    Options,
    calls::Api,
    load,
    report::{Series, Table, against},
    server::{self, Server},
    textbook,
    workload::{api_request, members, random_id},
};

const LIVE_EVENTS: usize = 2000;
const MAX_TIMES_THE_APPEND: f64 = 3.0;

impl Api {
    async fn until_live(&self) {
        while !matches!(
            self.get("projections/wallet").await,
            ProjectionStatus { state: ProjectionState::Live, lag: 0, .. }
        ) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub async fn run(options: &Options) {
    let mut table = Table::new(&[
        "Projection",
        "Rebuild",
        "Textbook",
        "Times the textbook",
        "Peak memory",
        "p99 append",
        "p99 visible",
        "Times the append",
    ]);
    for (title, target) in [("SQLite", 20.0), ("PostgreSQL", 5.0)] {
        if !options.wants(&format!("projections {title}")) {
            continue;
        }
        let (postgres, events) = ((title == "PostgreSQL").then(server::postgres), options.events(1_000_000));
        let server = Server::gateway(&config(postgres.as_ref())).await;
        let api = Api::of(&server);
        load::send(server.address, &deposits(events), 4).await;
        api.until_live().await;
        let [mut ours, mut theirs, mut appended, mut visible]: [Series; 4] = Default::default();
        for _ in 0..options.rounds {
            theirs.push(textbook::rate(&api, postgres.as_ref()).await);
            let began = Instant::now();
            api.post::<Value>("projections/wallet/rebuild", Value::Null).await;
            api.until_live().await;
            ours.push(events as f64 / began.elapsed().as_secs_f64());
            let [append, seen] = live_p99_ms(&api).await;
            appended.push(append);
            visible.push(seen);
        }
        let (times, delay) = (ours.over(&theirs), visible.over(&appended));
        table.row(&[
            title.into(),
            ours.rate(),
            theirs.rate(),
            against(format!("{times:.0}"), times, Some(target)),
            format!("{:.0} MB", server.peak_megabytes()),
            format!("{:.1} ms", appended.median()),
            format!("{:.1} ms", visible.median()),
            against(format!("{delay:.1}"), -delay, Some(-MAX_TIMES_THE_APPEND)),
        ]);
        server.stop().await;
    }
}

fn config(postgres: Option<&Postgres>) -> String {
    format!(
        r#"[projections.wallet]
        sources = "api"
        {}
        schema = "CREATE TABLE balances (wallet TEXT PRIMARY KEY, piastres BIGINT NOT NULL)"
        on.Deposited = """INSERT INTO balances VALUES (:stream, CAST(:data ->> 'amount' AS BIGINT))
                          ON CONFLICT (wallet) DO UPDATE SET piastres = balances.piastres + excluded.piastres"""
        queries.balance = "SELECT piastres FROM balances WHERE wallet = :wallet""#,
        postgres.map(|postgres| format!("database = '{}'", server::plain_url(postgres))).unwrap_or_default()
    )
}

/// Events of about 200 bytes, over 10,000 wallets.
fn deposits(events: usize) -> Rc<[load::Request]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let rest = members(150, &mut rng);
    let request = |_| {
        let first = rng.usize(..10_000);
        let stream = |n| {
            let event = format!(
                r#"{{"id":"{}","type":"Deposited","data":{{"amount":{},{rest}}}}}"#,
                random_id("", &mut rng),
                rng.u16(..)
            );
            format!(r#"{{"stream":"wallet:{}","events":[{event}]}}"#, (first + n) % 10_000)
        };
        api_request(
            "POST /v1/append",
            &format!(r#"{{"streams":[{}]}}"#, (0..100).map(stream).collect::<Vec<_>>().join(",")),
            Bytes::new(),
        )
    };
    (0..events / 100).map(request).collect()
}

/// From the start of an append to its answer, and to that of a query that shows it.
async fn live_p99_ms(api: &Api) -> [f64; 2] {
    let mut waits = [Vec::new(), Vec::new()];
    for _ in 0..LIVE_EVENTS {
        let (began, event) =
            (Instant::now(), json!({"id": fastrand::u64(..), "type": "Deposited", "data": {"amount": 1}}));
        let appended: Value = api.post("streams/wallet:1/events", event).await;
        waits[0].push(began.elapsed());
        api.get::<Value>(&format!(
            "projections/wallet/balance?wallet=wallet:1&min_position={}",
            appended["events"][0]["position"]
        ))
        .await;
        waits[1].push(began.elapsed());
    }
    waits.map(|mut waits| waits.select_nth_unstable(LIVE_EVENTS * 99 / 100).1.as_secs_f64() * 1000.0)
}
