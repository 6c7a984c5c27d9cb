//! A destination that records what it is sent.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::SeqCst},
};

use axum::{Router, extract::DefaultBodyLimit, response::IntoResponse, serve::Listener};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};

use super::in_time;

#[derive(Debug, Clone)]
pub struct Delivery {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Delivery {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn id(&self) -> &str {
        self.header("onceward-event-id")
    }
}

pub struct Handler {
    pub url: String,
    received: watch::Receiver<Vec<Delivery>>,
}

/// The status that a handler answers with. At 0 it hangs.
#[derive(Clone)]
pub struct Dial(Arc<AtomicU16>);

impl Dial {
    pub fn at(status: u16) -> Self {
        Self(Arc::new(status.into()))
    }

    pub fn set(&self, status: u16) {
        self.0.store(status, SeqCst);
    }

    pub async fn status(self) -> StatusCode {
        match StatusCode::from_u16(self.0.load(SeqCst)) {
            Ok(status) => status,
            Err(_) => std::future::pending().await,
        }
    }
}

impl Handler {
    pub async fn accepting() -> Self {
        Self::answering(|_| async {}).await
    }

    pub async fn dialled(status: u16) -> (Self, Dial) {
        let dial = Dial::at(status);
        let own = dial.clone();
        (Self::answering(move |_| own.clone().status()).await, dial)
    }

    pub async fn answering<Answer>(
        answer: impl Fn(Delivery) -> Answer + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output: IntoResponse> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self::on(format!("http://{}/hook", listener.local_addr().unwrap()), listener, answer)
    }

    pub fn on<Answer>(
        url: String,
        listener: impl Listener<Addr: std::fmt::Debug>,
        answer: impl Fn(Delivery) -> Answer + Clone + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output: IntoResponse> + Send + 'static,
    {
        let (record, received) = watch::channel(Vec::new());
        let handle = move |uri, headers, body| {
            let delivery = Delivery { uri, headers, body };
            record.send_modify(|received| received.push(delivery.clone()));
            let answer = answer(delivery);
            async { answer.await.into_response() }
        };
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(handle).layer(DefaultBodyLimit::disable()))
                .into_future(),
        );
        Self { url, received }
    }

    /// Waits until there have been `count` requests at least.
    pub async fn received(&self, count: usize) -> Vec<Delivery> {
        let mut received = self.received.clone();
        in_time("deliveries", received.wait_for(|received| received.len() >= count)).await.unwrap().clone()
    }

    pub fn latest_ids(&self, count: usize) -> Vec<String> {
        self.received.borrow().iter().rev().take(count).map(|delivery| delivery.id().to_owned()).collect()
    }

    pub async fn ids(&self, count: usize) -> Vec<String> {
        self.received(count).await.iter().map(|delivery| delivery.id().to_owned()).collect()
    }
}

/// A port that refuses connections for as long as the socket is kept, and its URL.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/hook", socket.local_addr().unwrap());
    (socket, url)
}
