//! `kill -9` under load, again and again, with a handler that fails one call in twenty.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, future,
    sync::Arc,
};

use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Answer, Delivery, Gateway, Handler, SHOP, destination, order_event};

const SENDERS: usize = 16;

/// What the senders know.
#[derive(Default)]
struct Ledger {
    sent: usize,
    /// To be sent again, as a provider would.
    unanswered: Vec<usize>,
    acknowledged: BTreeMap<String, Value>,
}

/// Sends until the gateway dies, which it does once `kill_at` events are acknowledged.
async fn send_until_killed(gateway: &Gateway, ledger: &Mutex<Ledger>, kill_at: usize) {
    loop {
        let n = {
            let mut ledger = ledger.lock();
            ledger.sent += 1;
            // Every third is a copy of a recent event.
            let fresh = ledger.sent - if ledger.sent.is_multiple_of(3) { 2 } else { 0 };
            ledger.unanswered.pop().unwrap_or(fresh)
        };
        // A few busy streams, and many quiet ones.
        let order = if n.is_multiple_of(2) { n % 6 } else { n % 400 };
        let body = order_event(&n.to_string(), &order.to_string(), "paid").to_string();
        let Ok(answer) = Answer::try_to(gateway.shop_request(body)).await else {
            return ledger.lock().unanswered.push(n);
        };
        let (receipt, mut ledger) = (answer.ok(), ledger.lock());
        if let Some(earlier) = ledger.acknowledged.insert(n.to_string(), receipt.clone()) {
            assert_eq!(earlier["position"], receipt["position"], "event {n} was stored twice");
        }
        if ledger.acknowledged.len() >= kill_at {
            gateway.signal(Signal::KILL);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost_doubled_or_first_delivered_out_of_order() {
    let kills: usize = env::var("ONCEWARD_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let accepted = Arc::new(Mutex::new(Vec::new()));
    let (record, luck) = (accepted.clone(), Arc::new(Mutex::new(fastrand::Rng::with_seed(1))));
    let handler = Handler::answering(move |delivery: Delivery| {
        let fails = luck.lock().u8(..20) == 0;
        record.lock().extend((!fails).then_some(delivery));
        future::ready(if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK })
    });
    let retry = format!("retry = {:?}", ["5ms"; 20]);
    let mut gateway =
        Gateway::start(&format!("{SHOP}{}", destination("app", &handler.await.url, &retry))).await;

    let (ledger, mut moments) = (Mutex::new(Ledger::default()), fastrand::Rng::with_seed(2));
    for _ in 0..kills {
        let kill_at = ledger.lock().acknowledged.len() + moments.usize(1..500);
        join_all((0..SENDERS).map(|_| send_until_killed(&gateway, &ledger, kill_at))).await;
        gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    }
    gateway.settled().await;

    let log = gateway.whole_log().await;
    let (ledger, accepted) = (ledger.into_inner(), accepted.lock());
    for (id, receipt) in &ledger.acknowledged {
        let stored = &log[receipt["position"].as_u64().unwrap() as usize - 1];
        assert_eq!(
            (&stored["id"], &stored["seq"]),
            (&Value::from(&**id), &receipt["seq"]),
            "event {id} was lost"
        );
    }
    let mut stored = BTreeMap::<_, Vec<_>>::new();
    for event in &log {
        let ids = stored.entry(event["stream"].as_str().unwrap()).or_default();
        ids.push(event["id"].as_str().unwrap());
        assert_eq!(event["seq"], ids.len(), "a gap");
    }
    assert_eq!(
        stored.values().flatten().collect::<BTreeSet<_>>().len(),
        log.len(),
        "an event was stored twice"
    );

    let (mut first_copies, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for delivery in accepted.iter().filter(|delivery| seen.insert(delivery.header("webhook-id"))) {
        first_copies.entry(delivery.header("onceward-stream")).or_default().push(delivery.id());
    }
    assert!(first_copies == stored, "first copies were left out, or came out of order");
    println!("{kills} kills, {} events, {} repeated deliveries", log.len(), accepted.len() - log.len());
}
