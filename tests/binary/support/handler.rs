//! A destination that records what it is sent.

use axum::{Router, extract::DefaultBodyLimit, response::IntoResponse, serve::Listener};
use bytes::Bytes;
use http::HeaderMap;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};

use super::in_time;

#[derive(Debug, Clone)]
pub struct Delivery {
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

impl Handler {
    pub async fn accepting() -> Self {
        Self::answering(|_| async {}).await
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
        let handle = move |headers, body| {
            let delivery = Delivery { headers, body };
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
