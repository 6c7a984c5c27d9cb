//! A destination that accepts everything, and counts.

use std::{net::SocketAddr, rc::Rc, time::Duration};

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
    pub address: SocketAddr,
    pub url: String,
    received: watch::Receiver<usize>,
    accepting: JoinHandle<()>,
}

impl Sink {
    pub async fn start() -> Self {
        Self::answering(0).await
    }

    /// With a body of so many bytes.
    pub async fn answering(bytes: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (count, received)) = (listener.local_addr().unwrap(), watch::channel(0));
        let answer: Rc<str> =
            format!("HTTP/1.1 200 OK\r\ncontent-length: {bytes}\r\n\r\n{}", "x".repeat(bytes)).into();
        let accepting = spawn_local(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let (count, answer, mut buffer) = (count.clone(), answer.clone(), BytesMut::new());
                socket.set_nodelay(true).unwrap();
                spawn_local(async move {
                    while read_message(&mut socket, &mut buffer).await.is_some() {
                        _ = socket.write_all(answer.as_bytes()).await;
                        count.send_modify(|count| *count += 1);
                    }
                });
            }
        });
        Self { address, url: format!("http://{address}/"), received, accepting }
    }

    pub async fn received(&mut self, count: usize) {
        let all = self.received.wait_for(|&received| received >= count);
        timeout(Duration::from_mins(10), all).await.expect("deliveries stalled").unwrap();
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}
