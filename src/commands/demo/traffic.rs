//! The demo's senders. `second` is how long a second of the story lasts.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use http::{HeaderMap, HeaderValue, header};
use jiff::Timestamp;
use onceward_sdk::client::{Client, NewEvent};
use onceward_signature::{Keys, Message, Scheme};
use serde_json::json;
use tokio::time::sleep;

use crate::client::http_client;

const STEPS: [&str; 4] = ["order.created", "order.paid", "order.packed", "order.shipped"];
const ITEMS: [&str; 4] = ["Dates, 1 kg", "قهوة بالهيل", "سبز چائے", "Sesame bread"];
/// This order's second event is never sent.
const INCOMPLETE: u64 = 6;

pub async fn orders(url: &str, secret: &str, seed: u64, second: Duration) -> Result<Infallible> {
    let (url, mut rng, stripe) =
        (format!("{url}/in/shop").parse()?, Rng::with_seed(seed), Scheme::named("stripe")?);
    let (http, genuine, forged) = (
        http_client(&url, Duration::from_secs(10))?,
        Keys::new(stripe, [secret])?,
        Keys::new(stripe, ["a guess"])?,
    );
    let mut order = 0;
    loop {
        order += 1;
        let (total, item, mut numbers) =
            (rng.u32(5..400) * 25, ITEMS[rng.usize(..ITEMS.len())], vec![1, 2, 3, 4]);
        numbers.retain(|&number| (order, number) != (INCOMPLETE, 2));
        numbers.extend((rng.f32() < 0.5).then(|| numbers[rng.usize(..numbers.len())]));
        if rng.f32() < 0.3 {
            rng.shuffle(&mut numbers);
        }
        let now = Timestamp::now().as_second();
        let mut sends = Vec::from_iter(numbers.into_iter().map(|number| (number, &genuine, now)));
        sends.extend(
            (rng.f32() < 0.2).then(|| if rng.bool() { (2, &forged, now) } else { (1, &genuine, now - 3600) }),
        );
        for (number, keys, timestamp) in sends {
            let object = json!({"id": format!("order_{order}"), "item": item, "piastres": total});
            let body = json!({"id": format!("evt_{order}_{number}"), "type": STEPS[number - 1], "number": number, "data": {"object": object}}).to_string();
            let mut headers =
                HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
            keys.sign(&Message { id: "", kind: "", timestamp, body: body.as_bytes() }, &mut headers);
            http.post(url.clone()).headers(headers).body(body).send().await?;
            sleep(second.mul_f32(rng.f32() / 6.0)).await;
        }
    }
}

pub async fn wallets(client: &Client, seed: u64, second: Duration) -> Result<Infallible> {
    let mut rng = Rng::with_seed(seed);
    loop {
        let (wallet, amount) = (format!("wallet:{}", rng.u8(1..6)), rng.u32(1..10) * 100);
        let events = [
            NewEvent::new("MoneyDeposited", json!({"amount": amount * 2})),
            NewEvent::new("MerchantPaid", json!({"amount": amount, "merchant": "bakery"})),
        ];
        client.append(&wallet, &events, None).await?;
        sleep(second).await;
    }
}

pub async fn jobs(client: &Client, second: Duration) -> Result<Infallible> {
    let mut job = 0;
    loop {
        job += 1;
        for percent in (0..=100).step_by(5) {
            let event = NewEvent::new(
                if percent == 100 { "job.completed" } else { "job.progress" },
                json!({"percent": percent}),
            );
            client
                .append(&format!("job:{job}"), &[NewEvent { terminal: percent == 100, ..event }], None)
                .await?;
            sleep(second).await;
        }
    }
}
