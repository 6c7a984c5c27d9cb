//! What a longer log costs in rate, memory and the time to start, and what an idle gateway costs.

use std::time::Duration;

use rustix::process::Signal;

use crate::{
    Options,
    load::{self, CONNECTIONS},
    report::{Series, Table, against},
    server::{Server, config},
    sink::Sink,
    workload::{self, Streams},
};

const SHARE_KEPT: f64 = 0.75;
const MAX_MEGABYTES: f64 = 150.0;
const MAX_IDLE_MEGABYTES: f64 = 25.0;
const IDLE_TIME: Duration = Duration::from_secs(20);
/// Requests are signed so many at a time, while the clock stands.
const PIECE: usize = 500_000;

pub async fn run(options: &Options) {
    if options.wants("growth") {
        growth(options).await;
    }
    if options.wants("resting") {
        idle().await;
    }
}

/// One round, since the largest takes minutes. Each event is a stream of its own, which costs the index most.
async fn growth(options: &Options) {
    let mut table = Table::new(&[
        "1 KB webhooks into an empty SQLite store",
        "Onceward",
        "Of the row above",
        "Peak memory",
        "Start after a kill",
        "After a stop",
    ]);
    let mut rate_before = None;
    for events in [100_000, 1_000_000, 10_000_000].map(|events| options.events(events)) {
        let (mut server, mut time) = (Server::gateway(&config(None)).await, Duration::ZERO);
        for sent in (0..events).step_by(PIECE) {
            let requests =
                workload::seeded_webhooks(sent as u64, PIECE.min(events - sent), 1024, Streams::OneEach);
            time += load::send(server.address, &requests.into(), CONNECTIONS).await.elapsed;
        }
        let (rate, megabytes) = (events as f64 / time.as_secs_f64(), server.peak_megabytes());
        let share = rate_before.replace(rate).map(|before| rate / before);
        table.row(&[
            format!("{} events", Series::of(events as f64).rate()),
            Series::of(rate).rate(),
            share
                .map(|share| against(format!("{:.0}%", share * 100.0), share, Some(SHARE_KEPT)))
                .unwrap_or_default(),
            against(format!("{megabytes:.0} MB"), -megabytes, Some(-MAX_MEGABYTES)),
            format!("{} ms", server.restart(Signal::KILL).await.as_millis()),
            format!("{} ms", server.restart(Signal::TERM).await.as_millis()),
        ]);
        server.stop().await;
    }
}

async fn idle() {
    let mut sink = Sink::start().await;
    let server = Server::gateway(&config(Some(&sink.url))).await;
    load::send(server.address, &workload::webhooks(100, 1024, Streams::OneEach).into(), 1).await;
    sink.received(100).await;
    let before = server.processor_time();
    tokio::time::sleep(IDLE_TIME).await;
    let (share, megabytes) =
        ((server.processor_time() - before).div_duration_f64(IDLE_TIME), server.peak_megabytes());
    Table::new(&["Resting", "Peak memory", "Of a core"]).row(&[
        "A source and a destination, after 100 events".into(),
        against(format!("{megabytes:.0} MB"), -megabytes, Some(-MAX_IDLE_MEGABYTES)),
        format!("{:.2}%", share * 100.0),
    ]);
    server.stop().await;
}
