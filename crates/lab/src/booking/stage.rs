//! Plays one case against one consumer, over a socket.

use std::{error::Error, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use onceward_config::Secrets;
use onceward_sdk::inbox::{Inbox, Scheme};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::{net::TcpListener, sync::Notify};

use super::{
    cases::{Act, Case, Event, Key},
    shop::{self, Shop, Style, Trouble},
};
use crate::{
    http_server,
    report::{Actor, Novelty, Outcome, Record, Signature},
    schedule::{Cast, Manner},
    sender::{Reply, Sender},
    signer::{self, Signer},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(30);

struct Stage {
    path: PathBuf,
    shop: Mutex<Shop>,
    trouble: Mutex<Option<Trouble>>,
    /// The request whose handler outlasts the sender.
    unfinished: Mutex<Option<Request<Bytes>>>,
    has_stalled: Notify,
}

impl Key {
    /// Test data, for consumers that live a few milliseconds on loopback.
    fn secret(self) -> &'static str {
        match self {
            Self::Old => "whsec_dGhlIG9sZCBrZXkgb2YgdGhlIHN0b3J5",
            Self::New => "whsec_dGhlIG5ldyBrZXkgb2YgdGhlIHN0b3J5",
        }
    }
}

fn inbox(style: Style, keys: &[Key]) -> Result<Inbox> {
    Ok(shop::inbox(style, keys.iter().map(|key| key.secret()))?)
}

pub async fn play(case: &Case, style: Style) -> Result<Vec<Record>> {
    let (folder, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0").await?);
    let (path, url) = (folder.path().join("shop.db"), format!("http://{}/", listener.local_addr()?).parse()?);
    let shop = Shop::open(&path, style, inbox(style, &[Key::Old])?)?.into();
    let stage = Arc::new(Stage {
        path,
        shop,
        trouble: None.into(),
        unfinished: None.into(),
        has_stalled: Notify::new(),
    });
    let serving = stage.clone();
    let mut records = tokio::select! {
        records = stage.act_out(case, style, &url) => records?,
        () = http_server::serve(listener, move |request| serving.clone().answer(request)) => Err("the socket closed")?,
    };
    let mut fresh = Shop::open(&folder.path().join("rebuilt.db"), style, inbox(style, &[Key::Old])?)?;
    stage.shop.lock().rebuild_into(&mut fresh)?;
    records.push(Record {
        state: Some(fresh.state()?),
        ..Record::now(Actor::Lab, "rebuilt from zero", Outcome::Done)
    });
    Ok(records)
}

impl Stage {
    async fn answer(self: Arc<Self>, request: Request<Bytes>) -> Option<Response<String>> {
        let trouble = self.trouble.lock().take();
        if trouble == Some(Trouble::OutlastsSender) {
            *self.unfinished.lock() = Some(request);
            self.has_stalled.notify_one();
            return std::future::pending().await;
        }
        let mut shop = self.shop.lock();
        let status =
            shop.handle(request.headers(), request.body(), trouble != Some(Trouble::FailsBeforeCommit));
        if trouble == Some(Trouble::StopsBeforeReply) {
            return shop.restart(&self.path).ok().and(None);
        }
        Response::builder().status(status).body(String::new()).ok()
    }

    async fn act_out(&self, case: &Case, style: Style, url: &Url) -> Result<Vec<Record>> {
        let (mut records, mut trusted) = (Vec::<Record>::new(), &[Key::Old][..]);
        for &act in &case.acts {
            let note = |text| Record::now(Actor::Lab, text, Outcome::Done);
            let mut record = match act {
                Act::Send(event, manner, key) if trusted.contains(&key) => {
                    self.send(url, event, manner, key).await?
                }
                Act::Send(event, manner, key) => {
                    let record = self.send(url, event, manner, key).await?;
                    Record {
                        step: format!("{}, with the old key", event.id),
                        signature: Some(Signature::Invalid),
                        ..record
                    }
                }
                Act::Troubled(event, trouble) => {
                    *self.trouble.lock() = Some(trouble);
                    let what = match trouble {
                        Trouble::FailsBeforeCommit => "fails before commit",
                        Trouble::StopsBeforeReply => "stops after commit",
                        Trouble::OutlastsSender => "runs too long",
                    };
                    Record {
                        step: format!("{}, {what}", event.id),
                        ..self.send(url, event, Manner::Plain, Key::Old).await?
                    }
                }
                Act::Finish => {
                    let request = self.unfinished.lock().take().ok_or("no handler is running")?;
                    self.shop.lock().handle(request.headers(), request.body(), true);
                    note("the first handler ends")
                }
                Act::Trust(text, now) => {
                    (self.shop.lock().inbox, trusted) = (inbox(style, now)?, now);
                    note(text)
                }
                Act::Prune => self.shop.lock().prune().map(|()| note("old rows expire"))?,
            };
            let copies =
                records.iter().filter(|it| it.novelty.is_some() && it.event_id == record.event_id).count();
            record.attempt = record.signature.map(|_| copies + 1);
            record.novelty = (record.signature == Some(Signature::Valid)).then_some(if copies == 0 {
                Novelty::New
            } else {
                Novelty::Duplicate
            });
            record.state = Some(self.shop.lock().state()?);
            records.push(record);
        }
        Ok(records)
    }

    async fn send(&self, url: &Url, event: Event<'_>, manner: Manner, key: Key) -> Result<Record> {
        let cast = Cast { names: vec![event.id.into()], ..Cast::default() };
        let mut record = Record::now(Actor::Sender, manner.of(0).text(&cast), Outcome::Done);
        let outgoing = signer::Event {
            delivery: event.id.into(),
            headers: HeaderMap::new(),
            body: serde_json::to_string(&event)?,
        };
        let request = Signer::new(Scheme::STANDARD, Some(key.secret()), "")?.request(url, outgoing, manner);
        let sender = Sender::new(Secrets::default(), false)?;
        // The sender's patience ends when the handler has stalled, so that no clock decides what the report says.
        let reply = tokio::select! {
            reply = sender.send(request, PATIENCE, None) => reply,
            () = self.has_stalled.notified() => Reply { outcome: Outcome::TimedOut, status: None, cause: None },
        };
        record.end();
        Ok(Record {
            event_id: Some(event.id.into()),
            signature: Some(manner.into()),
            result: reply.outcome,
            status: reply.status,
            ..record
        })
    }
}
