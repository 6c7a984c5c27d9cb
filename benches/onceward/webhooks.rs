//! Signed webhooks, stored and delivered, beside the ceiling and the usual inbox.

use std::{rc::Rc, time::Duration};

use crate::{
    Options,
    baselines::Baseline,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table, against},
    server::{Server, Store, config, destination},
    sink::Sink,
    workload::{self, Streams},
};

const BASELINE_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Measured {
    pub rate: Series,
    p99_ms: Series,
    megabytes: Series,
}

/// The share of the ceiling, and times the usual inbox.
fn targets(store: Store, kilobytes: usize, destinations: usize) -> (Option<f64>, Option<f64>) {
    match (store, kilobytes, destinations) {
        (Store::Sqlite, 1, 0) => (Some(0.50), Some(3.0)),
        (Store::Sqlite, 1, 1) => (Some(0.55), None),
        (Store::Sqlite, 8, 1) => (Some(0.40), None),
        (Store::Postgres, 1, 0) => (None, Some(1.5)),
        (Store::Postgres, 1, 1) => (Some(0.30), None),
        _ => (None, None),
    }
}

pub async fn run(options: &Options) {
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
    let (few, many) = (Streams::Shared(1024), Streams::OneEach);
    for store in Store::BOTH {
        for (kilobytes, destinations, streams, events) in [
            (1, 0, few, 300_000),
            (1, 0, many, 300_000),
            (1, 1, few, 300_000),
            (1, 1, many, 300_000),
            (1, 1, Streams::Shared(4), 60_000),
            (1, 100, few, 3000),
            (8, 0, few, 100_000),
            (8, 1, few, 100_000),
        ] {
            let work = match destinations {
                0 => "stored".into(),
                1 => "delivered".into(),
                _ => format!("to {destinations} destinations"),
            };
            let title = format!("{store}, {kilobytes} KB {work}, {}", streams.title());
            if !options.wants(&format!("webhooks {title}")) {
                continue;
            }
            let requests =
                workload::webhooks(options.events(store.share_of(events)), kilobytes << 10, streams).into();
            let (config, has_inbox) = (config(None), destinations == 0 && streams == few);
            let (mut ours, mut ceiling, mut inbox) = <(Measured, Measured, Measured)>::default();
            for _ in 0..options.rounds {
                ceiling
                    .measure(Some(Baseline::Ceiling), Store::Sqlite, &config, &requests, destinations)
                    .await;
                ours.measure(None, store, &config, &requests, destinations).await;
                if has_inbox {
                    inbox.measure(Some(Baseline::UsualInbox), store, &config, &requests, 0).await;
                }
            }
            let (share, times) = (ours.rate.over(&ceiling.rate), ours.rate.over(&inbox.rate));
            let (least_share, least_times) = targets(store, kilobytes, destinations);
            // Four streams have four deliveries under way, and the ceiling keeps no order.
            let least_share = least_share.filter(|_| streams == few || streams == many);
            let if_inbox = |cell: String| if has_inbox { cell } else { String::new() };
            table.row(&[
                title,
                ours.rate.rate(),
                ceiling.rate.rate(),
                against(format!("{:.0}%", share * 100.0), share, least_share),
                if_inbox(inbox.rate.rate()),
                if_inbox(against(format!("{times:.1}"), times, least_times)),
                format!("{:.1} ms", ours.p99_ms.median()),
                format!("{:.0} MB", ours.megabytes.median()),
            ]);
        }
    }
}

impl Measured {
    /// With destinations, it counts deliveries. The gateway takes every request, so that its upkeep is in the figure.
    pub async fn measure(
        &mut self,
        baseline: Option<Baseline>,
        store: Store,
        source: &str,
        requests: &Rc<[Request]>,
        destinations: usize,
    ) {
        let mut sink = Sink::start().await;
        let config = (0..destinations)
            .fold(format!("{source}\n"), |config, n| config + &destination(&n.to_string(), &sink.url));
        let (server, time) = match baseline {
            Some(baseline) => (Server::baseline(baseline, store, &config).await, BASELINE_TIME),
            None => (Server::on(store, &config).await, Duration::MAX),
        };
        let run = load::send_for(server.address, requests, CONNECTIONS, time).await;
        sink.received(run.requests * destinations).await;
        self.rate.push((run.requests * destinations.max(1)) as f64 / run.started.elapsed().as_secs_f64());
        self.p99_ms.push(run.p99.as_secs_f64() * 1000.0);
        self.megabytes.push(server.peak_megabytes());
        server.stop().await;
    }
}
