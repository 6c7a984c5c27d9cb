//! Appends of 1 KB events beside `durable-streams`, and reading them back.

use std::{net::SocketAddr, rc::Rc, time::Instant};

use bytes::Bytes;
use futures_util::future::join_all;

use crate::{
    Options,
    load::{self, CONNECTIONS, Request},
    peer::DurableStreams,
    report::{Series, Table, against},
    server::{Server, Store, TOKEN},
    workload::{JSON, api_request, members, random_id},
};

const STREAMS: usize = 1024;

pub async fn run(options: &Options) {
    let mut table = Table::new(&["API, 1 KB events", "Onceward", "durable-streams", "Ratio"]);
    for store in Store::BOTH {
        for (title, batch, events, target) in
            [("singly", 1, 300_000, 1.0), ("in batches of 100", 100, 600_000, 0.5)]
        {
            let title = format!("{store}, appends {title}");
            if !options.wants(&format!("api {title}")) {
                continue;
            }
            let events = options.events(store.share_of(events)).next_multiple_of(batch * CONNECTIONS);
            let (to_us, to_peer) = (appends(events, batch, true), appends(events, batch, false));
            let [mut ours, mut theirs, mut by_log, mut by_stream]: [Series; 4] = Default::default();
            for _ in 0..options.rounds {
                if store == Store::Sqlite {
                    let peer = DurableStreams::start().await;
                    let create = |stream| api_request(&format!("PUT /s{stream}"), "", Bytes::new());
                    load::send(peer.address, &(0..STREAMS).map(create).collect(), 8).await;
                    theirs.push(rate(peer.address, &to_peer, events).await);
                }
                let server = Server::on(store, "").await;
                ours.push(rate(server.address, &to_us, events).await);
                if batch == 1 {
                    let read = |path: String| api_request(&format!("GET /v1/{path}"), "", Bytes::new());
                    let pages = (0..events.div_ceil(1000))
                        .map(|page| format!("events?limit=1000&after={}", page * 1000));
                    let streams = (0..STREAMS).map(|stream| format!("streams/s{stream}/events?limit=1000"));
                    by_log.push(rate(server.address, &[pages.map(read).collect()], events).await);
                    by_stream.push(rate(server.address, &[streams.map(read).collect()], events).await);
                }
                server.stop().await;
            }
            if store == Store::Sqlite {
                let ratio = ours.over(&theirs);
                table.row(&[
                    title,
                    ours.rate(),
                    theirs.rate(),
                    against(format!("{ratio:.2}"), ratio, Some(target)),
                ]);
            } else {
                table.row(&[title, ours.rate()]);
            }
            if batch == 1 {
                table.row(&[format!("{store}, one reader, the log from 0"), by_log.rate()]);
                table.row(&[format!("{store}, one reader, stream by stream"), by_stream.rate()]);
            }
        }
    }
}

/// Each list has a connection of its own.
async fn rate(address: SocketAddr, lists: &[Rc<[Request]>], events: usize) -> f64 {
    let began = Instant::now();
    join_all(lists.iter().map(|requests| load::send(address, requests, 1))).await;
    events as f64 / began.elapsed().as_secs_f64()
}

/// Each connection has its own streams, since the peer wants a producer's numbers in order. Both get the same bodies.
fn appends(events: usize, batch: usize, is_ours: bool) -> Vec<Rc<[Request]>> {
    let (mut rng, mut numbers) = (fastrand::Rng::with_seed(1), [0; STREAMS]);
    let data = members(950, &mut rng);
    let mut request = |connection| {
        let event = |_| format!(r#"{{"id":"{}","type":"Moved","data":{{{data}}}}}"#, random_id("", &mut rng));
        let body = format!("[{}]", (0..batch).map(event).collect::<Vec<_>>().join(","));
        let stream = connection + CONNECTIONS * rng.usize(..STREAMS / CONNECTIONS);
        let (path, headers) = if is_ours {
            (format!("v1/streams/s{stream}/events"), format!("authorization: Bearer {TOKEN}"))
        } else {
            (
                format!("s{stream}"),
                format!("producer-id: p\r\nproducer-epoch: 0\r\nproducer-seq: {}", numbers[stream]),
            )
        };
        numbers[stream] += 1;
        Request::new(&format!("POST /{path}"), &format!("{JSON}\r\n{headers}"), &body, Bytes::new())
    };
    (0..CONNECTIONS)
        .map(|connection| (0..events / batch / CONNECTIONS).map(|_| request(connection)).collect())
        .collect()
}
