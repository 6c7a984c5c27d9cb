//! Searching all that has arrived.

use serde_json::Value;

use crate::support::{Answer, Gateway, SHOP};

async fn all(gateway: &Gateway, filter: &str) -> Vec<Value> {
    let (mut found, mut before) = (Vec::new(), String::new());
    loop {
        let page = gateway.get(&format!("/v1/arrivals?{filter}&before={before}")).await.ok();
        found.extend(page["arrivals"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return found };
        before = next.into();
    }
}

#[tokio::test]
async fn pages_hold_each_arrival_once_under_every_filter() {
    let gateway = Gateway::start(SHOP).await;
    for n in 0..180 {
        gateway
            .order(&(n % 120).to_string(), &(n % 2).to_string(), if n % 40 == 0 { "rare" } else { "paid" })
            .await;
        if n % 3 == 0 {
            Answer::to(gateway.webhook("shop", Default::default(), r#"{"id":"0"}"#)).await;
        }
    }
    gateway.append("job", &"step ".repeat(130)).await;
    for (filter, count) in [
        ("", 370),
        ("result=new", 250),
        ("result=duplicate", 60),
        ("result=missing", 60),
        ("result=stale", 0),
        ("type=rare", 5),
        ("source=api", 130),
        ("stream=shop:1", 90),
        ("stream=shop:0&type=rare&result=new", 3),
        ("id=0", 62),
    ] {
        assert_eq!(all(&gateway, filter).await.len(), count, "{filter}");
    }
    gateway.get("/v1/arrivals?result=lost").await.problem(400, "invalid_query");
    gateway.get("/v1/events/0").await.problem(404, "unknown_event");
}

#[tokio::test]
async fn a_secrets_use_follows_it_through_a_rotation() {
    let gateway = Gateway::start(SHOP).await;
    gateway.order("1", "a", "paid").await;
    gateway.reload(&SHOP.replace("[\"env", "['the new one', \"env")).await;
    let secrets = gateway.list("/v1/status", "sources").await[0]["secrets"].take();
    assert_eq!([&secrets[0]["requests"], &secrets[1]["requests"]], [0, 1]);
}
