//! Subscribers, beside the `durable-streams` server.

use std::{
    cell::RefCell,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet, time::interval};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{client::IntoClientRequest, protocol::WebSocketConfig},
};

use crate::{
    Options,
    load::read_message,
    peer::DurableStreams,
    report::{Series, Table, against},
    server::{Server, Store, TOKEN},
    workload::members,
};

/// Each event's data has exactly one, and nothing else that either server sends has any.
const MARK: u8 = b'~';
const READERS: usize = 1000;
const SINGLE_APPENDS: usize = 1000;
const IDLE_SUBSCRIBERS: usize = 10_000;
const MAX_IDLE_MEGABYTES: f64 = 200.0;

/// One stream on either server.
struct Stream {
    address: SocketAddr,
    is_ours: bool,
    writer: TcpStream,
    appended: usize,
    data: String,
}

#[derive(Clone, Copy)]
enum Work {
    /// In batches of so many, as fast as they are taken.
    FanOut(usize),
    /// The peer has only SSE.
    WebSocket,
    Latency,
    CatchUp,
}

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Live, 1 KB events", "Onceward", "durable-streams", "Ratio"]);
    for (store, title, work, target) in [
        (Store::Sqlite, "SSE to 1,000 readers, appended singly", Work::FanOut(1), Some(1.5)),
        (Store::Sqlite, "SSE to 1,000 readers, appended by 100", Work::FanOut(100), Some(1.5)),
        (Store::Sqlite, "WebSocket to 1,000 readers, appended singly", Work::WebSocket, None),
        (Store::Sqlite, "p99 to 1,000 readers at 50 events a second", Work::Latency, Some(1.0)),
        (Store::Sqlite, "one reader catching up", Work::CatchUp, Some(0.3)),
        (Store::Postgres, "SSE to 1,000 readers, appended singly", Work::FanOut(1), None),
        (Store::Postgres, "one reader catching up", Work::CatchUp, None),
    ] {
        let title = format!("{store}, {title}");
        if !options.wants(&format!("live {title}")) {
            continue;
        }
        let (mut ours, mut theirs) = <(Series, Series)>::default();
        for _ in 0..options.rounds {
            let peer = DurableStreams::start().await;
            theirs.push(Stream::new(peer.address, false).await.measure(work, options).await);
            drop(peer);
            let server = Server::on(store, "").await;
            ours.push(Stream::new(server.address, true).await.measure(work, options).await);
            server.stop().await;
        }
        let (cell, ratio): (fn(&Series) -> String, _) = match work {
            Work::Latency => (|series| format!("{:.1} ms", series.median()), theirs.over(&ours)),
            _ => (Series::rate, ours.over(&theirs)),
        };
        table.row(&[title, cell(&ours), cell(&theirs), against(format!("{ratio:.2}"), ratio, target)]);
    }
    let title = "Peak memory with 10,000 idle subscribers, a stream each";
    if options.wants(&format!("live {title}")) {
        let (server, mut subscribers) = (Server::gateway("").await, Vec::new());
        for n in 0..options.events(IDLE_SUBSCRIBERS) {
            subscribers.push(get(server.address, &format!("/v1/streams/job:{n}/events")).await);
            subscribers[n].readable().await.unwrap();
        }
        let megabytes = server.peak_megabytes();
        table.row(&[
            title.into(),
            against(format!("{megabytes:.0} MB"), -megabytes, Some(-MAX_IDLE_MEGABYTES)),
        ]);
        server.stop().await;
    }
}

async fn get(address: SocketAddr, path: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let request = format!(
        "GET {path} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {TOKEN}\r\naccept: text/event-stream\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

/// Subscribed to the stream.
async fn websocket(address: SocketAddr) -> WebSocketStream<TcpStream> {
    let (socket, url) = (TcpStream::connect(address).await.unwrap(), format!("ws://{address}/v1/ws"));
    let mut request = url.into_client_request().unwrap();
    request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
    // It clears its whole buffer for each read.
    let config = WebSocketConfig::default().read_buffer_size(16 << 10);
    let (mut frames, _) = client_async_with_config(request, socket, Some(config)).await.unwrap();
    frames.send(r#"{"op":"subscribe","id":"a","stream":"job"}"#.into()).await.unwrap();
    frames.next().await.unwrap().unwrap();
    frames
}

async fn follow_frames(mut frames: WebSocketStream<TcpStream>, mut events: usize) {
    while events > 0 {
        events -= memchr::memchr_iter(MARK, &frames.next().await.unwrap().unwrap().into_data()).count();
    }
}

/// Reads until `events` have come, and tells `arrived` the index of each.
async fn count(socket: TcpStream, events: usize, mut arrived: impl FnMut(std::ops::Range<usize>)) {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]));
    let mut seen = 0;
    while seen < events {
        socket.readable().await.unwrap();
        let read = BUFFER.with_borrow_mut(|buffer| {
            socket.try_read(buffer).map(|read| (read, memchr::memchr_iter(MARK, &buffer[..read]).count()))
        });
        if let Ok((read, marks)) = read {
            assert!(read > 0, "the server hung up after {seen} of {events} events");
            arrived(seen..seen + marks);
            seen += marks;
        }
    }
}

impl Stream {
    async fn new(address: SocketAddr, is_ours: bool) -> Self {
        let writer = TcpStream::connect(address).await.unwrap();
        writer.set_nodelay(true).unwrap();
        let data =
            format!(r#"{{"mark":"{}",{}}}"#, MARK as char, members(950, &mut fastrand::Rng::with_seed(1)));
        let mut stream = Self { address, is_ours, writer, appended: 0, data };
        if !is_ours {
            stream.request("PUT /job", "").await;
        }
        stream
    }

    async fn request(&mut self, line: &str, body: &str) {
        let head = format!(
            "host: bench\r\nauthorization: Bearer {TOKEN}\r\ncontent-type: application/json\r\ncontent-length: {}",
            body.len()
        );
        self.writer.write_all(format!("{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        let answer = read_message(&mut self.writer, &mut BytesMut::new()).await.unwrap();
        assert!(answer.starts_with(b"HTTP/1.1 20"), "{}", String::from_utf8_lossy(&answer));
    }

    /// Both get the same bytes.
    async fn append(&mut self, events: usize) {
        let event = |n| format!(r#"{{"id":"e{n}","type":"progressed","data":{}}}"#, self.data);
        let body =
            format!("[{}]", (self.appended..self.appended + events).map(event).collect::<Vec<_>>().join(","));
        self.appended += events;
        self.request(if self.is_ours { "POST /v1/streams/job/events" } else { "POST /job" }, &body).await;
    }

    async fn readers(
        &self,
        events: usize,
        arrived: impl Fn(std::ops::Range<usize>) + Clone + 'static,
    ) -> JoinSet<()> {
        let mut readers = JoinSet::new();
        for _ in 0..READERS {
            let socket = get(
                self.address,
                if self.is_ours { "/v1/streams/job/events" } else { "/job?offset=-1&live=sse" },
            )
            .await;
            socket.readable().await.unwrap();
            readers.spawn_local(count(socket, events, arrived.clone()));
        }
        readers
    }

    async fn measure(mut self, work: Work, options: &Options) -> f64 {
        match work {
            Work::WebSocket if self.is_ours => {
                let (events, mut readers) = (options.events(SINGLE_APPENDS), JoinSet::new());
                for _ in 0..READERS {
                    readers.spawn_local(follow_frames(websocket(self.address).await, events));
                }
                self.fan_out(readers, events, 1).await
            }
            Work::FanOut(1) | Work::WebSocket => {
                let events = options.events(SINGLE_APPENDS);
                self.fan_out(self.readers(events, drop).await, events, 1).await
            }
            Work::FanOut(batch) => {
                let batches = options.events(30).max(1);
                self.fan_out(self.readers(batches * batch, drop).await, batches, batch).await
            }
            Work::Latency => self.p99_ms(options.events(250).max(1)).await,
            Work::CatchUp => {
                for _ in 0..options.events(400).max(1) {
                    self.append(500).await;
                }
                // Its quickest read is a plain GET, which it answers with sendfile.
                let (began, path) =
                    (Instant::now(), if self.is_ours { "/v1/streams/job/events" } else { "/job?offset=-1" });
                count(get(self.address, path).await, self.appended, drop).await;
                self.appended as f64 / began.elapsed().as_secs_f64()
            }
        }
    }

    async fn fan_out(&mut self, readers: JoinSet<()>, batches: usize, batch: usize) -> f64 {
        let began = Instant::now();
        for _ in 0..batches {
            self.append(batch).await;
        }
        readers.join_all().await;
        (self.appended * READERS) as f64 / began.elapsed().as_secs_f64()
    }

    /// From just before the append to the read.
    async fn p99_ms(mut self, events: usize) -> f64 {
        let times = Rc::new(RefCell::new((Vec::<Instant>::new(), Vec::new())));
        let shared = times.clone();
        let note = move |arrived: std::ops::Range<usize>| {
            let (sent, waits) = &mut *shared.borrow_mut();
            waits.extend(sent[arrived].iter().map(Instant::elapsed));
        };
        let (readers, mut ticks) = (self.readers(events, note).await, interval(Duration::from_millis(20)));
        for _ in 0..events {
            ticks.tick().await;
            times.borrow_mut().0.push(Instant::now());
            self.append(1).await;
        }
        readers.join_all().await;
        let waits = &mut times.borrow_mut().1;
        waits.sort_unstable();
        waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0
    }
}
