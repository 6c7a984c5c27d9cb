//! Whether an outbox keeps up with pgbench inserting flat out, and how soon a commit is delivered.

use std::time::{Duration, Instant};

use onceward_core::wire::Status;
use onceward_postgres::Address;
use tokio::{process::Command, time::sleep};

use crate::{
    Options,
    calls::Api,
    report::{Series, Table, against},
    server::{self, Server},
    sink::Sink,
};

const SECONDS: &str = "10";
const LATENCY_ROWS: usize = 300;
/// Keeping up: the last row is in the log this soon after pgbench ends.
const MAX_BEHIND_MS: f64 = 1000.0;
const TABLE: &str = "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), n bigserial UNIQUE, aggregatetype text, aggregateid text, type text, payload jsonb)";
const INSERT: &str = "INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
    VALUES ('order', (random() * 1024)::int, 'placed', jsonb_build_object('text', repeat(md5(random()::text), 31)))";

pub async fn run(options: &Options) {
    let mut table = Table::new(&[
        "Outbox, 1 KB rows",
        "pgbench inserts",
        "Behind at its end",
        "Commit to delivery, median",
        "p99",
    ]);
    for mode in ["wal", "poll"].into_iter().filter(|mode| options.wants(&format!("outbox {mode}"))) {
        let mut all: [Series; 4] = Default::default();
        for _ in 0..options.rounds {
            all.iter_mut().zip(measure(mode).await).for_each(|(series, value)| series.push(value));
        }
        let [rate, behind, median, p99] = &all;
        let milliseconds = |series: &Series| format!("{:.1} ms", series.median());
        let behind =
            against(milliseconds(behind), -behind.median(), (mode == "wal").then_some(-MAX_BEHIND_MS));
        table.row(&[mode.into(), rate.rate(), behind, milliseconds(median), milliseconds(p99)]);
    }
}

async fn measure(mode: &str) -> [f64; 4] {
    let (postgres, mut sink, mut rng) =
        (server::postgres(), Sink::start().await, fastrand::Rng::with_seed(1));
    let url = server::plain_url(&postgres);
    let client = Address::parse(&url).unwrap().connect().await.unwrap();
    client.batch_execute(TABLE).await.unwrap();
    let source = format!("[sources.billing]\noutbox = '{url}'\nmode = '{mode}'\norder_by = 'n'\n");
    let gateway = Server::gateway(&(source + &server::destination("app", &sink.url))).await;
    let mut waits = Vec::new();
    for row in 1..=LATENCY_ROWS {
        let began = Instant::now();
        client.batch_execute(INSERT).await.unwrap();
        sink.received(row).await;
        waits.push(began.elapsed().as_secs_f64() * 1000.0);
        // So that rows fall anywhere between two polls.
        sleep(Duration::from_millis(rng.u64(..if mode == "poll" { 100 } else { 5 }))).await;
    }
    waits.sort_by(f64::total_cmp);

    let folder = server::scratch_folder();
    std::fs::write(folder.path().join("insert.sql"), INSERT).unwrap();
    let (mut pgbench, began) = (Command::from(postgres.pgbench()), Instant::now());
    let ran = pgbench
        .args(["-n", "-M", "prepared", "-c", "16", "-T", SECONDS, "-f", "insert.sql"])
        .current_dir(&folder)
        .output()
        .await
        .unwrap();
    let (ended, api) = (Instant::now(), Api::of(&gateway));
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let rows = client
        .query_one("SELECT last_value FROM outbox_n_seq", &[])
        .await
        .unwrap()
        .get::<_, i64>(0)
        .cast_unsigned();
    while api.get::<Status>("status").await.position < rows {
        sleep(Duration::from_millis(5)).await;
    }
    let behind = ended.elapsed().as_secs_f64() * 1000.0;
    gateway.stop().await;
    [
        (rows as usize - LATENCY_ROWS) as f64 / (ended - began).as_secs_f64(),
        behind,
        waits[LATENCY_ROWS / 2],
        waits[LATENCY_ROWS * 99 / 100],
    ]
}
