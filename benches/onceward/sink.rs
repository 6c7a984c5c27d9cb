//! A destination that accepts everything, and counts.

use std::time::Duration;

use bytes::BytesMut;
use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    sync::watch,
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use crate::load::read_message;

pub struct Sink {
    pub url: String,
    received: watch::Receiver<usize>,
    accepting: JoinHandle<()>,
}

impl Sink {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, (count, received)) =
            (format!("http://{}/", listener.local_addr().unwrap()), watch::channel(0));
        let accepting = spawn_local(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let (count, mut buffer) = (count.clone(), BytesMut::new());
                spawn_local(async move {
                    while read_message(&mut socket, &mut buffer).await.is_some() {
                        _ = socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await;
                        count.send_modify(|count| *count += 1);
                    }
                });
            }
        });
        Self { url, received, accepting }
    }

    pub async fn received(&mut self, count: usize) {
        let all = self.received.wait_for(|&received| received >= count);
        timeout(Duration::from_secs(600), all).await.expect("deliveries stalled").unwrap();
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}
