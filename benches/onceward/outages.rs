//! What a destination that is down costs in memory, and what one that hangs costs the others.

use std::rc::Rc;

use onceward_testkit::free_port;

use crate::{
    Options,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table, against},
    server::{Server, config, destination},
    sink::Sink,
    workload::{self, Streams},
};

const MAX_MEGABYTES: f64 = 150.0;
const SHARE_KEPT: f64 = 0.9;

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Outages, 1 KB events", "Result"]);
    for streams in [Streams::Shared(1024), Streams::OneEach] {
        let events = options.events(1_000_000);
        let title = format!("Peak memory with {events} events waiting, {}", streams.title());
        if options.wants(&format!("outages {title}")) {
            let server = Server::gateway(&config(Some(&format!("http://127.0.0.1:{}", free_port())))).await;
            load::send(server.address, &workload::webhooks(events, 1024, streams).into(), CONNECTIONS).await;
            let megabytes = server.peak_megabytes();
            table.row(&[title, against(format!("{megabytes:.0} MB"), -megabytes, Some(-MAX_MEGABYTES))]);
            server.stop().await;
        }
    }
    let title = "Rate of nine destinations with the tenth hung, against all ten healthy";
    if options.wants(&format!("outages {title}")) {
        let requests = workload::webhooks(options.events(30_000), 1024, Streams::Shared(1024)).into();
        let (mut healthy, mut hung) = <(Series, Series)>::default();
        for _ in 0..options.rounds {
            healthy.push(rate_of_nine(&requests, false).await);
            hung.push(rate_of_nine(&requests, true).await);
        }
        let share = hung.over(&healthy);
        table.row(&[title.into(), against(format!("{:.0}%", share * 100.0), share, Some(SHARE_KEPT))]);
    }
}

async fn rate_of_nine(requests: &Rc<[Request]>, tenth_hangs: bool) -> f64 {
    // The kernel accepts its connections, and nobody reads them.
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut nine, tenth) = (Sink::start().await, Sink::start().await);
    let tenth_url =
        if tenth_hangs { format!("http://{}", deaf.local_addr().unwrap()) } else { tenth.url.clone() };
    let others: String = (1..10).map(|n| destination(&n.to_string(), &nine.url)).collect();
    let server = Server::gateway(&(config(Some(&tenth_url)) + &others)).await;
    let run = load::send(server.address, requests, CONNECTIONS).await;
    nine.received(run.requests * 9).await;
    let rate = (run.requests * 9) as f64 / run.started.elapsed().as_secs_f64();
    server.stop().await;
    rate
}
