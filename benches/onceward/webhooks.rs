//! Signed webhooks, stored and delivered, beside the ceiling and the usual inbox.

use std::{rc::Rc, time::Duration};

use crate::{
    Options,
    baselines::Baseline,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table, against},
    server::{Server, config, postgres, store},
    sink::Sink,
    workload::{self, Streams},
};

/// With 1 KB events: times the usual inbox when storing, and the share of the ceiling when delivering.
const SQLITE_TARGETS: (f64, f64) = (3.0, 0.30);
const POSTGRES_TARGETS: (f64, f64) = (1.5, 0.30);

#[derive(Default)]
struct Measured {
    rate: Series,
    p99_ms: Series,
    megabytes: Series,
}

pub async fn run(options: &Options) {
    for on_postgres in [false, true] {
        run_on(options, on_postgres).await;
    }
}

async fn run_on(options: &Options, on_postgres: bool) {
    let (store, targets) =
        if on_postgres { ("PostgreSQL", POSTGRES_TARGETS) } else { ("SQLite", SQLITE_TARGETS) };
    let mut table = Table::new(&[
        "Webhooks",
        "Onceward",
        "Ceiling",
        "Of the ceiling",
        "Usual inbox",
        "Times the inbox",
        "p99 answer",
        "Peak memory",
    ]);
    for (kilobytes, events) in [(1, 300_000), (8, 100_000)] {
        for streams in [Streams::Shared(1024), Streams::OneEach] {
            for (work, delivers) in [("stored", false), ("delivered", true)] {
                let title = format!("{store}, {kilobytes} KB {work}, {}", streams.title());
                if !options.wants(&format!("webhooks {title}")) {
                    continue;
                }
                let requests = workload::webhooks(options.events(events), kilobytes << 10, streams).into();
                let (mut ours, mut ceiling, mut inbox) = <(Measured, Measured, Measured)>::default();
                for _ in 0..options.rounds {
                    ceiling.measure(Some(Baseline::Ceiling), &requests, delivers, false).await;
                    ours.measure(None, &requests, delivers, on_postgres).await;
                    if !delivers {
                        inbox.measure(Some(Baseline::UsualInbox), &requests, false, on_postgres).await;
                    }
                }
                let (share, times) = (ours.rate.over(&ceiling.rate), ours.rate.over(&inbox.rate));
                let target = |applies: bool, target| (applies && kilobytes == 1).then_some(target);
                let if_stored = |cell: String| if delivers { String::new() } else { cell };
                table.row(&[
                    title,
                    ours.rate.rate(),
                    ceiling.rate.rate(),
                    against(format!("{:.0}%", share * 100.0), share, target(delivers, targets.1)),
                    if_stored(inbox.rate.rate()),
                    if_stored(against(format!("{times:.1}"), times, target(true, targets.0))),
                    format!("{:.1} ms", ours.p99_ms.median()),
                    format!("{:.0} MB", ours.megabytes.median()),
                ]);
            }
        }
    }
}

impl Measured {
    /// The gateway takes every request, so that its index sweeps and checkpoints are in the figure.
    async fn measure(
        &mut self,
        baseline: Option<Baseline>,
        requests: &Rc<[Request]>,
        delivers: bool,
        on_postgres: bool,
    ) {
        let mut sink = Sink::start().await;
        let postgres = on_postgres.then(postgres);
        let config = store(postgres.as_ref()) + &config(delivers.then_some(&sink.url));
        let (server, seconds) = match baseline {
            Some(baseline) => (Server::baseline(baseline, &config).await, 3),
            None => (Server::gateway(&config).await, 900),
        };
        let run = load::send(server.address, requests, CONNECTIONS, Duration::from_secs(seconds)).await;
        sink.received(if delivers { run.requests } else { 0 }).await;
        self.rate.push(run.requests as f64 / run.started.elapsed().as_secs_f64());
        self.p99_ms.push(run.p99.as_secs_f64() * 1000.0);
        self.megabytes.push(server.peak_megabytes().unwrap_or(f64::NAN));
        server.stop().await;
    }
}
