//! Senders who try until they are answered, a reader, and a handler that fails one call in twenty. All keep accounts.

use std::{
    collections::{BTreeMap, BTreeSet},
    future,
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use onceward_signature::Message;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

use crate::support::{Answer, Delivery, Handler, SECRET, TOKEN, in_time, sign};

const SENDERS: usize = 16;

pub struct Traffic {
    pub handler: Handler,
    /// The stream and id of each delivery that the handler took.
    accepted: Arc<Mutex<Vec<(String, String)>>>,
    url: String,
    http: reqwest::Client,
    accounts: watch::Sender<Accounts>,
}

#[derive(Default)]
struct Accounts {
    sent: usize,
    refused: usize,
    /// Each event's position and seq.
    acknowledged: BTreeMap<usize, (Value, Value)>,
    /// The ids that the reader got.
    read: Vec<Value>,
    broken: Option<String>,
    is_over: bool,
}

impl Traffic {
    pub async fn new(url: String) -> Arc<Self> {
        let (accepted, luck) =
            (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(fastrand::Rng::with_seed(1))));
        let record = accepted.clone();
        let handler = Handler::answering(move |delivery: Delivery| {
            let fails = luck.lock().u8(..20) == 0;
            record
                .lock()
                .extend((!fails).then(|| (delivery.header("onceward-stream").into(), delivery.id().into())));
            future::ready(if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK })
        });
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Arc::new(Self { handler: handler.await, accepted, url, http, accounts: Default::default() })
    }

    pub fn start(self: &Arc<Self>) -> JoinSet<()> {
        let mut tasks = JoinSet::from_iter((0..SENDERS).map(|_| self.clone().send()));
        tasks.spawn(self.clone().read());
        tasks
    }

    pub async fn stop(&self, tasks: JoinSet<()>) {
        self.accounts.send_modify(|accounts| accounts.is_over = true);
        in_time("the senders' end", tasks.join_all()).await;
    }

    /// `None` when the gateway is away, or cannot store.
    async fn ask(&self, request: reqwest::RequestBuilder) -> Option<Answer> {
        Answer::try_to(request).await.ok().filter(|answer| answer.status != 503)
    }

    async fn send(self: Arc<Self>) {
        let mut retries = interval(Duration::from_millis(10));
        retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.accounts.borrow().is_over {
            let mut n = 0;
            self.accounts.send_modify(|accounts| {
                accounts.sent += 1;
                // Every third is a copy: of an event that is still under way, or of any.
                n = [accounts.sent, accounts.sent - 1, accounts.sent / 2]
                    [[1, 0, 0, 2, 0, 0][accounts.sent % 6]];
            });
            // A few busy streams, and many quiet ones.
            let order = if n.is_multiple_of(4) { n % 48 } else { n % 400 };
            let body =
                json!({"id": n.to_string(), "type": "add", "n": n % 1000, "data": {"object": {"id": order}}})
                    .to_string();
            let answer = loop {
                let message = Message {
                    id: "",
                    kind: "",
                    timestamp: jiff::Timestamp::now().as_second(),
                    body: body.as_bytes(),
                };
                let request =
                    self.http.post(format!("{}/in/shop", self.url)).headers(sign("stripe", SECRET, &message));
                match self.ask(request.body(body.clone())).await {
                    Some(answer) => break answer,
                    None => self.accounts.send_modify(|accounts| accounts.refused += 1),
                }
                retries.tick().await;
            };
            self.accounts.send_modify(|accounts| {
                let place = (answer.json["position"].clone(), answer.json["seq"].clone());
                if answer.status != 200 || *accounts.acknowledged.entry(n).or_insert(place.clone()) != place {
                    accounts.broken =
                        Some(format!("event {n} was lost or stored twice, and is now: {}", answer.text));
                }
            });
        }
    }

    async fn read(self: Arc<Self>) {
        let mut turns = interval(Duration::from_millis(10));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.accounts.borrow().is_over {
            let url =
                format!("{}/v1/events?limit=1000&after={}", self.url, self.accounts.borrow().read.len());
            if let Some(answer) = self.ask(self.http.get(url).bearer_auth(TOKEN)).await {
                self.accounts.send_modify(|accounts| match answer.json["events"].as_array() {
                    Some(events) => accounts.read.extend(events.iter().map(|event| event["id"].clone())),
                    None => {
                        accounts.broken = Some(format!("an event that was read was lost: {}", answer.text))
                    }
                });
            }
            turns.tick().await;
        }
    }

    async fn wait(&self, what: &str, count: impl Fn(&Accounts) -> usize, more: usize) {
        let (goal, mut accounts) = (count(&self.accounts.borrow()) + more, self.accounts.subscribe());
        let accounts =
            in_time(what, accounts.wait_for(|it| count(it) >= goal || it.broken.is_some())).await.unwrap();
        assert_eq!(accounts.broken, None);
    }

    pub async fn goes_on(&self, events: usize) {
        self.wait("acknowledgements", |accounts| accounts.acknowledged.len(), events).await;
    }

    pub async fn is_refused(&self, requests: usize) {
        self.wait("refusals", |accounts| accounts.refused, requests).await;
    }

    /// Gives the counts.
    pub fn check(&self, log: &[Value]) -> String {
        let (accounts, accepted) = (self.accounts.borrow(), self.accepted.lock());
        assert_eq!(accounts.broken, None);
        for (n, (position, seq)) in &accounts.acknowledged {
            let stored = log.get(position.as_u64().unwrap() as usize - 1).unwrap_or(&Value::Null);
            assert_eq!((&stored["id"], &stored["seq"]), (&json!(n.to_string()), seq), "event {n} was lost");
        }
        assert_eq!(log.len(), accounts.acknowledged.len(), "an event was stored twice");
        let ids = log.iter().map(|event| &event["id"]);
        assert!(ids.take(accounts.read.len()).eq(&accounts.read), "an event that was read was lost");

        let (mut stored, mut first_copies) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for event in log {
            let ids = stored.entry(event["stream"].as_str().unwrap()).or_default();
            ids.push(event["id"].as_str().unwrap());
            assert_eq!(event["seq"], ids.len(), "a gap");
        }
        let mut seen = BTreeSet::new();
        for (stream, id) in accepted.iter().filter(|(_, id)| seen.insert(id)) {
            first_copies.entry(stream.as_str()).or_default().push(id.as_str());
        }
        assert!(first_copies == stored, "first copies were left out, or came out of order");
        format!("{} events, {} repeated deliveries", log.len(), accepted.len() - log.len())
    }
}
