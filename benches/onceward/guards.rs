//! A closed guard beside nginx, and the breaker's layer beside the `failsafe` crate.

use std::{
    convert::Infallible,
    future::ready,
    hint::black_box,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use failsafe::futures::CircuitBreaker as _;
use onceward_sdk::breaker::{BreakerLayer, CircuitBreaker, Policy};
use onceward_testkit::{Nginx, free_port};
use tower::{Layer, Service, service_fn};

use crate::{
    Options,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table, against},
    server::Server,
    sink::Sink,
};

const SHARE_OF_NGINX: f64 = 0.8;
const TIME: Duration = Duration::from_secs(3);
const CALLS: u32 = 5_000_000;

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Guard, closed", "Onceward", "nginx", "Of nginx"]);
    for (kilobytes, fallback) in [(1, ""), (1, "last-good"), (64, "")] {
        let title =
            format!("{kilobytes} KB answers{}", if fallback.is_empty() { "" } else { ", kept as last-good" });
        if !options.wants(&format!("guards {title}")) {
            continue;
        }
        let request =
            |n| Request::new(&format!("GET /products/{}", n % 1000), "accept: */*", "", Bytes::new());
        let (requests, upstream): (Rc<[_]>, _) =
            ((0..600_000).map(request).collect(), Sink::answering(kilobytes << 10).await);
        let rate = async |address| {
            let run = load::send_for(address, &requests, CONNECTIONS, TIME).await;
            run.requests as f64 / run.elapsed.as_secs_f64()
        };
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let fallback = if fallback.is_empty() { String::new() } else { format!("fallback = '{fallback}'") };
        let guard = Server::gateway(&format!(
            "[guards.g]\nlisten = '{address}'\nupstream = '{}'\n{fallback}",
            upstream.url
        ))
        .await;
        let keep_alive = r#"proxy_http_version 1.1; proxy_set_header Connection "";"#;
        let nginx =
            Nginx::proxy(upstream.address, "keepalive 128; keepalive_requests 100000000;", keep_alive);
        let (mut ours, mut theirs) = <(Series, Series)>::default();
        for _ in 0..options.rounds {
            theirs.push(rate(nginx.address).await);
            ours.push(rate(address).await);
        }
        let share = ours.over(&theirs);
        table.row(&[
            title,
            ours.rate(),
            theirs.rate(),
            against(format!("{:.0}%", share * 100.0), share, Some(SHARE_OF_NGINX)),
        ]);
        guard.stop().await;
    }
    if options.wants("guards layer") {
        layer(options).await;
    }
}

async fn layer(options: &Options) {
    let answer = |n: u32| ready(Ok::<_, Infallible>(black_box(n)));
    let mut layered = BreakerLayer::new(CircuitBreaker::new(Policy::default())).layer(service_fn(answer));
    let failsafe = failsafe::Config::new().build();
    let (mut ours, mut theirs) = <(Series, Series)>::default();
    for _ in 0..options.rounds {
        ours.push(nanoseconds(async |n| layered.call(n).await.is_ok()).await);
        theirs.push(nanoseconds(async |n| failsafe.call(answer(n)).await.is_ok()).await);
    }
    let cell = |series: &Series| format!("{:.0} ns", series.median());
    Table::new(&["Breaker, closed", "The SDK's layer", "`failsafe`"]).row(&[
        "A call that is ready at once".into(),
        cell(&ours),
        cell(&theirs),
    ]);
}

async fn nanoseconds(mut call: impl AsyncFnMut(u32) -> bool) -> f64 {
    let began = Instant::now();
    for n in 0..CALLS {
        assert!(call(n).await);
    }
    began.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}
