//! Appends of 1 KB events, and reading them back.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;

use crate::{
    Options,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table},
    server::Server,
    workload::{Streams, api_request, members, random_id},
};

const STREAMS: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(900);

pub async fn run(options: &Options) {
    if !options.wants("api appends reads") {
        return;
    }
    let events = options.events(200_000);
    let read = |path: String| api_request(&format!("GET /v1/{path}"), "", Bytes::new());
    let log_pages = (0..events / 1000).map(|page| read(format!("events?limit=1000&after={}", page * 1000)));
    let streams = (0..STREAMS).map(|stream| read(format!("streams/in_{stream:024}/events?limit=1000")));
    let (batches, singles) = (appends(events, 100), appends(events, 1));
    let (log_pages, streams) = (log_pages.collect(), streams.collect());
    let mut rates: [Series; 4] = Default::default();
    let mut measure = async |index: usize, server: &Server, requests, connections| {
        let run = load::send(server.address, requests, connections, PATIENCE).await;
        rates[index].push(events as f64 / run.elapsed.as_secs_f64());
    };
    for _ in 0..options.rounds {
        let server = Server::gateway("").await;
        measure(0, &server, &batches, CONNECTIONS).await;
        server.stop().await;
        let server = Server::gateway("").await;
        measure(1, &server, &singles, CONNECTIONS).await;
        measure(2, &server, &log_pages, 1).await;
        measure(3, &server, &streams, 1).await;
        server.stop().await;
    }
    let mut table = Table::new(&["API, 1 KB events", "Onceward"]);
    let titles = [
        "Appends, in batches of 100",
        "Appends, singly",
        "One reader, the log from 0",
        "One reader, stream by stream",
    ];
    for (title, rate) in titles.into_iter().zip(rates) {
        table.row(&[title.to_owned(), rate.rate()]);
    }
}

fn appends(events: usize, batch: usize) -> Rc<[Request]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let data = members(950, &mut rng);
    let request = |_| {
        let event = |_| format!(r#"{{"id":"{}","type":"Moved","data":{{{data}}}}}"#, random_id("", &mut rng));
        let body = format!("[{}]", (0..batch).map(event).collect::<Vec<_>>().join(","));
        api_request(
            &format!("POST /v1/streams/{}/events", Streams::Shared(STREAMS).name(&mut rng)),
            &body,
            Bytes::new(),
        )
    };
    (0..events / batch).map(request).collect()
}
