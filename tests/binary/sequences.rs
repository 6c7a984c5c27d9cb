//! A source whose producer numbers its events.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Answer, Folder, Gateway, Handler, SHOP, destination};

async fn send(gateway: &Gateway, id: &str, number: impl Into<Value>) -> Value {
    let event = json!({"id": id, "type": id, "n": number.into(), "data": {"object": {"id": "a"}}});
    Answer::to(gateway.shop_request(event.to_string())).await.ok()
}

#[tokio::test]
async fn early_events_are_held_across_a_crash_listed_and_released() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::start(&format!(
        "{SHOP}sequence = '/n'\nterminal = ['cancelled']\n{}",
        destination("app", &handler.url, "")
    ))
    .await;
    assert_eq!(
        send(&gateway, "cancelled", 4).await,
        json!({"signature": "valid", "outcome": "held", "stream": "shop:a"})
    );
    send(&gateway, "paid", "2").await;
    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    assert_eq!(send(&gateway, "paid", 2).await["outcome"], "duplicate");
    gateway.run(&["trace", "paid"]).await.says(0, "held");
    send(&gateway, "created", 1).await;
    assert_eq!(handler.ids(2).await, ["created", "paid"]);

    gateway.run(&["stuck"]).await.says(0, "gap: shop, shop:a").says(0, "waiting for number 3");
    let mend = gateway.stuck("gap").await["mend"].as_str().unwrap().to_owned();
    gateway.run(&mend.split(' ').skip(1).collect::<Vec<_>>()).await.says(0, "Released 1 event");
    assert_eq!(gateway.get("/v1/streams/shop:a").await.ok()["closed"], true);
    assert_eq!(send(&gateway, "shipped", 3).await["outcome"], "set_aside");
    assert_eq!(gateway.stuck("set_aside").await["event_id"], "shipped");
    gateway.run(&["release", "--stream", "shop:a", "--dismiss-aside"]).await.says(2, "Add --yes");
    gateway.run(&["release", "--stream", "shop:a", "--deliver-aside"]).await.says(0, "Released 1 event");
    gateway.run(&["release", "--stream", "shop:a", "--skip-gap"]).await.says(1, "has such events");
    let mut places: Vec<_> = handler.received(4).await[2..]
        .iter()
        .map(|it| format!("{} {}", it.header("onceward-stream"), it.header("onceward-seq")))
        .collect();
    places.sort();
    assert_eq!(places, ["shop:a 3", "shop:a~aside 1"]);
}

#[tokio::test]
async fn a_number_that_is_none_is_set_aside_and_terminal_needs_sequence() {
    let gateway = Gateway::start(&format!("{SHOP}sequence = '/n'")).await;
    for (id, number) in
        [json!(0), json!(-1), json!(1.5), json!("one"), json!(null), json!(1e30)].into_iter().enumerate()
    {
        assert_eq!(send(&gateway, &id.to_string(), number).await["outcome"], "set_aside");
    }
    assert_eq!(send(&gateway, "whole", 1.0).await["seq"], 1);
    Folder::with_config(&format!("{SHOP}terminal = ['end']"))
        .run(&["check"])
        .await
        .says(2, "`terminal` needs `sequence`");
}

#[tokio::test]
async fn a_skip_that_names_what_it_saw_takes_nothing_else() {
    let (handler, _) = Handler::dialled(422).await;
    let gateway =
        Gateway::start(&format!("{SHOP}sequence = '/n'\n{}", destination("app", &handler.url, "retry = []")))
            .await;
    for number in [1, 3, 5] {
        send(&gateway, &format!("e{number}"), number).await;
    }
    let (gap, failure) =
        (gateway.stuck("gap").await["seen"].take(), gateway.stuck("exhausted").await["seen"].take());
    for affected in [1, 0] {
        let release =
            gateway.post("/v1/streams/shop:a/release", json!({"skip_gap": true, "seen": gap})).await.ok();
        let skip = gateway
            .post("/v1/destinations/app/skip", json!({"stream": "shop:a", "seen": failure}))
            .await
            .ok();
        assert_eq!([&release["affected"], &skip["affected"]], [affected; 2]);
        gateway.trace("e3", 2).await;
    }
    assert_eq!(gateway.list("/v1/stuck?stream=other", "stuck").await.len(), 0);
}
