//! What a page costs as the log grows, and what an open console takes off ingest.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use crate::{
    Options,
    load::{self, CONNECTIONS},
    report::{Series, Table, against},
    server::{Server, TOKEN, config},
    sink::Sink,
    workload::{self, Streams, api_request},
};

const PAGES: [(&str, &str); 12] = [
    ("Overview", ""),
    ("Events", "console/events"),
    ("By id", "console/events?id=e7"),
    ("By stream", "console/events?stream=s7"),
    ("By a common type", "console/events?type=t7"),
    ("By a type that only the oldest have", "console/events?type=old"),
    ("One event", "console/events/7"),
    ("One stream", "console/stream?name=s7"),
    ("Stuck", "console/stuck"),
    ("One destination", "console/destinations/app"),
    ("Sources", "console/sources"),
    ("Projections", "console/projections"),
];
const MAX_GROWTH: f64 = 2.0;
const MIN_SHARE_OF_INGEST: f64 = 0.95;

struct Browser(reqwest::Client, String, String);

impl Browser {
    async fn log_in(server: &Server) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let url = format!("http://{}/", server.address);
        let answer =
            http.post(format!("{url}console/login")).body(format!("token={TOKEN}")).send().await.unwrap();
        Self(http, url, answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into())
    }

    async fn milliseconds(&self, path: &str) -> f64 {
        let (began, answer) = (
            Instant::now(),
            self.0.get(format!("{}{path}", self.1)).header("cookie", &self.2).send().await.unwrap(),
        );
        assert_eq!(answer.status(), 200, "{path}");
        answer.bytes().await.map(|_| began.elapsed().as_secs_f64() * 1000.0).unwrap()
    }
}

pub async fn run(options: &Options) {
    if options.wants("console pages") {
        pages(options).await;
    }
    if options.wants("console open during ingest") {
        ingest(options).await;
    }
}

async fn pages(options: &Options) {
    let (sink, mut servers) = (Sink::start().await, Vec::new());
    for events in [50_000, options.events(5_000_000)] {
        let server = Server::gateway(&config(Some(&sink.url))).await;
        let request = |batch: usize| {
            let kind = |n| if batch == 0 { "old".into() } else { format!("t{}", n % 20) };
            let events = Vec::from_iter(
                (batch * 100..batch * 100 + 100)
                    .map(|n| format!(r#"{{"id":"e{n}","type":"{}","data":{{"n":{n}}}}}"#, kind(n))),
            );
            api_request(
                &format!("POST /v1/streams/s{}/events", batch % 500),
                &format!("[{}]", events.join(",")),
                Bytes::new(),
            )
        };
        load::send(server.address, &(0..events / 100).map(request).collect(), 4).await;
        servers.push((Browser::log_in(&server).await, server));
    }
    let mut table = Table::new(&["Console page", "50,000 events", "5,000,000 events", "Ratio"]);
    for (title, path) in PAGES {
        let [mut small, mut large]: [Series; 2] = Default::default();
        for _ in 0..100 {
            small.push(servers[0].0.milliseconds(path).await);
            large.push(servers[1].0.milliseconds(path).await);
        }
        let (ratio, cell) = (large.over(&small), |series: &Series| format!("{:.2} ms", series.median()));
        table.row(&[
            title.into(),
            cell(&small),
            cell(&large),
            against(format!("{ratio:.1}"), -ratio, Some(-MAX_GROWTH)),
        ]);
    }
}

async fn ingest(options: &Options) {
    let (requests, mut rates): (Rc<[_]>, [Series; 2]) =
        (workload::webhooks(options.events(300_000), 1024, Streams::Shared(1024)).into(), Default::default());
    for is_open in (0..options.rounds).flat_map(|round| [round % 2 == 0, round % 2 == 1]) {
        let server = Server::gateway(&config(None)).await;
        let browser = Browser::log_in(&server).await;
        let watch = async {
            for (_, path) in PAGES[..2].iter().cycle().take_while(|_| is_open) {
                browser.milliseconds(path).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            std::future::pending().await
        };
        let run = tokio::select!(run = load::send(server.address, &requests, CONNECTIONS) => run, never = watch => never);
        rates[usize::from(is_open)].push(run.requests as f64 / run.started.elapsed().as_secs_f64());
        server.stop().await;
    }
    let share = rates[1].over(&rates[0]);
    let cells = [
        "1 KB webhooks stored".into(),
        rates[0].rate(),
        rates[1].rate(),
        against(format!("{:.0}%", share * 100.0), share, Some(MIN_SHARE_OF_INGEST)),
    ];
    Table::new(&["Console", "Closed", "Overview and Events open", "Share"]).row(&cells);
}
