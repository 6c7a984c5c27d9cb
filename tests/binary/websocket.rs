//! Many subscriptions on one WebSocket.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async, tungstenite::Message};

use crate::support::{Gateway, in_time};

struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Socket {
    async fn open(gateway: &Gateway, streams: &str) -> Self {
        let url = format!(
            "{}/v1/ws?ticket={}",
            gateway.url.replace("http", "ws"),
            gateway.ticket(streams, "1h").await
        );
        Self(connect_async(url).await.unwrap().0)
    }

    async fn ask(&mut self, frame: impl ToString) -> Value {
        self.0.send(frame.to_string().into()).await.unwrap();
        self.next().await
    }

    async fn next(&mut self) -> Value {
        loop {
            if let Message::Text(text) = in_time("a frame", self.0.next()).await.unwrap().unwrap() {
                return serde_json::from_str(&text).unwrap();
            }
        }
    }
}

fn subscribe(id: &str, stream: &str, after: impl Into<Value>) -> Value {
    json!({"op": "subscribe", "id": id, "stream": stream, "after": after.into()})
}

#[tokio::test]
async fn subscriptions_run_side_by_side_and_end_one_by_one() {
    let gateway = Gateway::start("").await;
    gateway.append("job:1", "a snapshot b").await;
    let mut socket = Socket::open(&gateway, "job:*").await;
    assert_eq!(socket.ask(subscribe("one", "job:1", "snapshot")).await["after"], 1);
    let first = socket.next().await;
    assert_eq!(
        [&first["id"], &first["events"][0]["type"], &first["next"]],
        [&json!("one"), &json!("snapshot"), &json!(3)]
    );
    assert_eq!(socket.ask(subscribe("two", "job:2", 0)).await["op"], "subscribed");
    gateway.append("job:2", "end").await;
    assert_eq!(
        (socket.next().await["events"][0]["stream"].take(), socket.next().await),
        (json!("job:2"), json!({"op": "closed", "id": "two"}))
    );
    assert_eq!(socket.ask(subscribe("two", "job:2", 1)).await["op"], "closed");

    assert_eq!(socket.ask(json!({"op": "unsubscribe", "id": "one"})).await["op"], "unsubscribed");
    assert_eq!(
        socket.ask(json!({"op": "subscribe", "id": "all", "stream_prefix": "job:", "after": 4})).await["op"],
        "subscribed"
    );
    gateway.append("other", "a").await;
    gateway.append("job:1", "c").await;
    let last = socket.next().await;
    assert_eq!(
        (&last["id"], &last["next"], last["events"].as_array().unwrap().len()),
        (&json!("all"), &json!(6), 1)
    );
}

#[tokio::test]
async fn a_bad_frame_gets_a_clear_refusal_and_the_socket_goes_on() {
    let gateway = Gateway::start("").await;
    gateway.get("/v1/ws").await.problem(426, "upgrade_required");
    let mut socket = Socket::open(&gateway, "job:1").await;
    socket.ask(subscribe("taken", "job:1", 0)).await;
    for (frame, code) in [
        (json!("hello"), "invalid_frame"),
        (json!({"op": "subscribe", "id": "a", "straem": "job:1"}), "invalid_frame"),
        (subscribe("taken", "job:1", 0), "invalid_frame"),
        (subscribe("a", "job:1", -1), "invalid_query"),
        (subscribe("a", "job:1", 9), "cursor_ahead"),
        (subscribe("a", "job:1", "other:0"), "wrong_epoch"),
        (subscribe("a", "job:10", 0), "forbidden"),
        (json!({"op": "subscribe", "id": "a"}), "forbidden"),
    ] {
        let answer = socket.ask(&frame).await;
        assert_eq!(
            [&answer["op"], &answer["code"], &answer["id"]],
            [&json!("error"), &json!(code), &frame["id"]]
        );
    }
    assert_eq!(socket.ask(subscribe("taken", "job:1", 0)).await["op"], "subscribed");
    let own_ticket = json!({"op": "subscribe", "id": "b", "stream": "job:2", "ticket": gateway.ticket("job:2", "1s").await});
    assert_eq!(socket.ask(own_ticket).await["op"], "subscribed");
    assert_eq!(socket.next().await["code"], "ticket_expired");
    assert_eq!(socket.ask("x".repeat(17_000)).await["code"], "invalid_frame");
}
