//! What the gateway is measured against. Both verify and describe a webhook with the gateway's own code.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use axum::{Json, Router, extract::Request, routing::post};
use jiff::Timestamp;
use onceward_core::{Event, Outcome, Receipt, Webhook};
use onceward_delivery::Envelope;
use onceward_server::{Config, Origin};
use rusqlite::{Connection, params};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Baseline {
    /// Stores nothing. With a destination it signs and forwards, in no order and with no retries.
    Ceiling,
    /// Commits each request to a uniquely keyed SQLite table, with an fsync.
    UsualInbox,
}

type Inbox = mpsc::Sender<(Webhook, oneshot::Sender<()>)>;

impl Baseline {
    #[tokio::main]
    pub async fn serve(self) {
        let Config { mut sources, mut destinations, .. } =
            Config::load(&Origin::Default, &Default::default()).unwrap();
        let (source, destination) =
            (&*Box::leak(Box::new(sources.remove(0))), &*Box::leak(Box::new(destinations.pop())));
        let slots =
            &*Box::leak(Box::new(Semaphore::new(destination.as_ref().map_or(0, |it| it.policy.concurrency))));
        let inbox = &*Box::leak(Box::new(matches!(self, Self::UsualInbox).then(start_inbox)));

        let receive = move |request: Request| async move {
            let ((head, body), time) = (request.into_parts(), Timestamp::now());
            let webhook = source
                .receive(&head.headers, axum::body::to_bytes(body, 25 << 20).await.unwrap(), time)
                .unwrap();
            let receipt =
                Receipt { outcome: Outcome::New, stream: webhook.stream.clone(), seq: 1, position: 1 };
            if let Some(inbox) = inbox {
                let (committing, committed) = oneshot::channel();
                inbox.send((webhook, committing)).unwrap();
                _ = committed.await;
            } else if let Some(destination) = destination {
                let Webhook { source, stream, content, .. } = webhook;
                let (event, slot) = (
                    Arc::new(Event { position: 1, source, stream, seq: 1, time, content }),
                    slots.acquire().await,
                );
                tokio::spawn(async move {
                    destination.target.send(&event, &Envelope::FIRST).await;
                    drop(slot);
                });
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
    let (inbox, requests): (Inbox, _) = mpsc::channel();
    let connection = Connection::open("inbox.db").unwrap();
    let schema = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                  CREATE TABLE inbox (position INTEGER PRIMARY KEY, id TEXT UNIQUE, stream TEXT, type TEXT, body BLOB)";
    connection.execute_batch(schema).unwrap();
    thread::spawn(move || {
        let mut insert = connection.prepare("INSERT OR IGNORE INTO inbox VALUES (NULL, ?, ?, ?, ?)").unwrap();
        for (Webhook { stream, content, .. }, _committing) in requests {
            insert.execute(params![content.id, stream, content.kind, &content.body[..]]).unwrap();
        }
    });
    inbox
}
