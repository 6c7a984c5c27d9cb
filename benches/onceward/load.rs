//! A closed-loop HTTP/1.1 load generator that does as little as it can.

use std::{
    cell::Cell,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

pub const CONNECTIONS: usize = 64;
pub const PATIENCE: Duration = Duration::from_mins(15);

pub struct Request {
    own: Box<[u8]>,
    /// The end of the body, which requests share to save memory.
    tail: Bytes,
    /// How its answer must begin.
    pub expects: &'static [u8],
}

pub struct Run {
    pub requests: usize,
    pub started: Instant,
    pub elapsed: Duration,
    pub p99: Duration,
}

impl Request {
    pub fn new(line: &str, headers: &str, start: &str, tail: Bytes) -> Self {
        let length = start.len() + tail.len();
        let own =
            format!("{line} HTTP/1.1\r\nhost: bench\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{start}");
        Self { own: own.into_bytes().into(), tail, expects: b"HTTP/1.1 20" }
    }
}

/// An unexpected answer ends the benchmark.
pub async fn send(address: SocketAddr, requests: &Rc<[Request]>, connections: usize) -> Run {
    send_for(address, requests, connections, Duration::MAX).await
}

/// Until the requests or the time run out.
pub async fn send_for(
    address: SocketAddr,
    requests: &Rc<[Request]>,
    connections: usize,
    time: Duration,
) -> Run {
    let (next, started, mut senders) = (Rc::new(Cell::new(0)), Instant::now(), JoinSet::new());
    for _ in 0..connections {
        let (next, requests) = (next.clone(), requests.clone());
        senders.spawn_local(async move {
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (mut buffer, mut latencies, mut now) = (BytesMut::new(), Vec::new(), Instant::now());
            while now - started < time
                && let Some(request) = requests.get(next.replace(next.get() + 1))
            {
                socket.write_all_buf(&mut Buf::chain(&request.own[..], &request.tail[..])).await.unwrap();
                let answer = read_message(&mut socket, &mut buffer).await.expect("the server hung up");
                assert!(answer.starts_with(request.expects), "{}", String::from_utf8_lossy(&answer));
                let sent = std::mem::replace(&mut now, Instant::now());
                latencies.push(now - sent);
            }
            latencies
        });
    }
    let mut latencies = senders.join_all().await.concat();
    let elapsed = started.elapsed();
    latencies.sort_unstable();
    Run { requests: latencies.len(), started, elapsed, p99: latencies[latencies.len() * 99 / 100] }
}

/// One request or response that has a Content-Length, or `None` when the peer is gone.
pub async fn read_message(socket: &mut TcpStream, buffer: &mut BytesMut) -> Option<BytesMut> {
    loop {
        let length = message_length(buffer);
        if let Some(length) = length.filter(|&length| length <= buffer.len()) {
            return Some(buffer.split_to(length));
        }
        buffer.reserve(length.unwrap_or(0).max(16 << 10));
        socket.read_buf(buffer).await.ok().filter(|&read| read > 0)?;
    }
}

fn message_length(bytes: &[u8]) -> Option<usize> {
    let first_line = bytes.iter().position(|&byte| byte == b'\n')? + 1;
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let httparse::Status::Complete((head, headers)) =
        httparse::parse_headers(&bytes[first_line..], &mut headers).unwrap()
    else {
        return None;
    };
    let declared = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Some(
        first_line
            + head
            + declared.map_or(0, |header| str::from_utf8(header.value).unwrap().parse().unwrap()),
    )
}
