//! What the gateway is measured against. Both verify and describe a webhook with the gateway's own code.

use std::{iter, sync::Arc, thread};

use axum::{Json, Router, extract::Request, routing::post};
use jiff::Timestamp;
use onceward_core::{Event, Outcome, Receipt, Webhook};
use onceward_delivery::{Destination, Envelope};
use onceward_postgres::Address;
use onceward_server::{Config, Origin};
use rusqlite::{Connection, params};
use tokio::{
    net::TcpListener,
    sync::{Mutex, Semaphore, mpsc, oneshot},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Baseline {
    /// Stores nothing. With destinations it signs and forwards, in no order and with no retries.
    Ceiling,
    /// Commits each request to a uniquely keyed table, with an fsync: on SQLite, or over 16 connections to PostgreSQL.
    UsualInbox,
}

type Inbox = mpsc::UnboundedSender<(Webhook, oneshot::Sender<()>)>;

impl Baseline {
    #[tokio::main]
    pub async fn serve(self) {
        let Config { mut sources, destinations, locations, .. } =
            Config::load(&Origin::Default, &Default::default()).unwrap();
        let with_slots = |it: Destination| (Semaphore::new(it.policy.concurrency), it);
        let (source, destinations) = (
            &*Box::leak(Box::new(sources.remove(0))),
            &*Vec::from_iter(destinations.into_iter().map(with_slots)).leak(),
        );
        let inbox = &*Box::leak(Box::new(match (self, locations.postgres) {
            (Self::Ceiling, _) => None,
            (Self::UsualInbox, None) => Some(start_inbox()),
            (Self::UsualInbox, Some(address)) => Some(start_postgres_inbox(address).await),
        }));

        let receive = move |request: Request| async move {
            let ((head, body), time) = (request.into_parts(), Timestamp::now());
            let (headers, body) = (&head.headers, axum::body::to_bytes(body, 25 << 20).await.unwrap());
            let request = onceward_ingest::Request { is_get: false, query: "", headers, body, decoded: None };
            let Ok(onceward_ingest::Received::Events(mut webhooks)) = source.receive(request, time) else {
                panic!("refused")
            };
            let webhook = webhooks.remove(0);
            let receipt =
                Receipt { outcome: Outcome::New, stream: webhook.stream.clone(), seq: 1, position: 1 };
            if let Some(inbox) = inbox {
                let (committing, committed) = oneshot::channel();
                inbox.send((webhook, committing)).unwrap();
                _ = committed.await;
            } else if !destinations.is_empty() {
                let Webhook { source, stream, content, .. } = webhook;
                let event = Arc::new(Event { position: 1, source, stream, seq: 1, time, content });
                for (slots, destination) in destinations {
                    let (event, slot) = (event.clone(), slots.acquire().await);
                    tokio::spawn(async move {
                        destination.target.send(&event, &Envelope::FIRST).await;
                        drop(slot);
                    });
                }
            }
            Json(receipt)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        eprintln!(r#"{{"message":"listening","url":"http://{}"}}"#, listener.local_addr().unwrap());
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
        axum::serve(listener, Router::new().route("/in/{source}", post(receive))).await.unwrap();
    }
}

fn start_inbox() -> Inbox {
    let (inbox, mut requests): (Inbox, _) = mpsc::unbounded_channel();
    let connection = Connection::open("inbox.db").unwrap();
    let schema = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                  CREATE TABLE inbox (position INTEGER PRIMARY KEY, id TEXT UNIQUE, stream TEXT, type TEXT, body BLOB)";
    connection.execute_batch(schema).unwrap();
    thread::spawn(move || {
        let mut insert = connection.prepare("INSERT OR IGNORE INTO inbox VALUES (NULL, ?, ?, ?, ?)").unwrap();
        for (Webhook { stream, content, .. }, _committing) in iter::from_fn(|| requests.blocking_recv()) {
            insert.execute(params![content.id, stream, content.kind, &content.body[..]]).unwrap();
        }
    });
    inbox
}

async fn start_postgres_inbox(address: Address) -> Inbox {
    let (inbox, requests): (Inbox, _) = mpsc::unbounded_channel();
    let (requests, schema) = (
        Arc::new(Mutex::new(requests)),
        "CREATE TABLE IF NOT EXISTS inbox (position bigserial PRIMARY KEY, id text UNIQUE, stream text, type text, body bytea)",
    );
    for _ in 0..16 {
        let (client, requests) = (address.connect().await.unwrap(), requests.clone());
        client.batch_execute(schema).await.unwrap();
        let insert = client
            .prepare("INSERT INTO inbox VALUES (DEFAULT, $1, $2, $3, $4) ON CONFLICT DO NOTHING")
            .await
            .unwrap();
        tokio::spawn(async move {
            while let Some((Webhook { stream, content, .. }, _committing)) =
                async { requests.lock().await.recv().await }.await
            {
                client
                    .execute(&insert, &[&content.id, &&*stream, &content.kind, &&content.body[..]])
                    .await
                    .unwrap();
            }
        });
    }
    inbox
}
