//! The demo's handler, which counts whether the promises were kept to it.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use tokio::net::TcpListener;

/// It fails this one through all of its retries, and takes it when a person tries again.
const POISON: (&str, &str, u64) = ("shop:order_3", "order.paid", 4);

pub struct Consumer {
    pub url: String,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    is_down: bool,
    /// Each stream's last seq.
    reached: HashMap<String, u64>,
    taken: u64,
    twice: u64,
    early: u64,
}

impl Consumer {
    pub async fn start() -> io::Result<Self> {
        let (listener, books) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
        let consumer = Self { url: format!("http://{}/orders", listener.local_addr()?), books };
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(handle).with_state(consumer.books.clone()))
                .into_future(),
        );
        Ok(consumer)
    }

    pub fn set_up(&self, is_up: bool) {
        self.books.lock().expect("no holder panics").is_down = !is_up;
    }

    pub fn report(&self) -> String {
        let Books { taken, twice, early, .. } = *self.books.lock().expect("no holder panics");
        format!("The consumer has taken {taken} events: {twice} twice, and {early} out of order.")
    }
}

async fn handle(State(books): State<Arc<Mutex<Books>>>, headers: HeaderMap) -> (StatusCode, &'static str) {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let [seq, attempt] =
        ["onceward-seq", "onceward-attempt"].map(|name| header(name).parse::<u64>().unwrap_or(0));
    let (stream, mut books) = (header("onceward-stream"), books.lock().expect("no holder panics"));
    if books.is_down {
        return (StatusCode::SERVICE_UNAVAILABLE, "the database is restarting");
    } else if (stream, header("onceward-type")) == (POISON.0, POISON.1) && attempt <= POISON.2 {
        return (StatusCode::INTERNAL_SERVER_ERROR, "KeyError: 'shipping_address'");
    } else if header("onceward-replay").is_empty() {
        let before = books.reached.insert(stream.into(), seq).unwrap_or(0);
        books.taken += 1;
        books.twice += u64::from(seq == before);
        books.early += u64::from(seq < before);
    }
    (StatusCode::OK, "")
}
