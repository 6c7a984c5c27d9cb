//! Input as people really send it.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use flate2::{Compression, write::GzEncoder};
use futures_util::future::join_all;
use onceward_signature::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{
    Answer, Gateway, Handler, Printed, SECRET, SHOP, TOKEN, destination, eventually, node, order_event, sign,
};

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

fn signed(secret: &str, body: &[u8]) -> http::HeaderMap {
    sign("stripe", secret, &Message { id: "", kind: "", timestamp: jiff::Timestamp::now().as_second(), body })
}

#[tokio::test]
async fn however_a_webhook_is_wrapped_it_is_the_same_event() {
    let gateway = Gateway::start(SHOP).await;
    let body = br#"{"id":9007199254740993,"type":"paid","data":{"object":{"id":"o"}}}"#;
    assert_eq!(Answer::to(gateway.shop_request(*body)).await.ok()["outcome"], "new");
    for request in [
        gateway.webhook("shop", signed(SECRET, body), gzip(body)).header("content-encoding", "gzip"),
        gateway.shop_request(gzip(body)).header("content-encoding", "GZIP"),
        gateway
            .shop_request(gzip(&[&body[..], &vec![b' '; 1 << 20]].concat()))
            .header("content-encoding", "gzip"),
        gateway.shop_request(*body).header("content-type", "Application/JSON; charset=UTF-8"),
        gateway.shop_request([b"\xef\xbb\xbf", &body[..]].concat()),
    ] {
        assert_eq!(Answer::to(request).await.ok()["outcome"], "duplicate");
    }
    let (mut socket, mut answer) =
        (TcpStream::connect(gateway.url.replace("http://", "")).await.unwrap(), String::new());
    let chunks: String = body
        .chunks(7)
        .map(|chunk| format!("{:x}\r\n{}\r\n", chunk.len(), str::from_utf8(chunk).unwrap()))
        .collect();
    let head = format!(
        "POST /in/shop/ HTTP/1.1\r\nHOST: a\r\nsTRIPE-sIGNATURE: {}",
        signed(SECRET, body)["stripe-signature"].to_str().unwrap()
    );
    socket
        .write_all(
            format!("{head}\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n{chunks}0\r\n\r\n")
                .as_bytes(),
        )
        .await
        .unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("duplicate"), "{answer}");
    assert_eq!(gateway.whole_log().await[0]["id"], "9007199254740993");

    let append = |encoding, body| {
        gateway
            .http
            .post(format!("{}/v1/streams/a/events", gateway.url))
            .bearer_auth(TOKEN)
            .header("content-encoding", encoding)
            .body(body)
    };
    Answer::to(append("gzip", gzip(br#"{"id":1,"type":"t"}"#))).await.ok();
    Answer::to(append("br", b"{}".into())).await.problem(415, "unknown_encoding");
    Answer::to(append("gzip", gzip(&vec![b' '; 26 << 20]))).await.problem(413, "too_large");
}

#[tokio::test]
async fn any_script_slashes_dots_and_nul_come_through_unchanged() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "").await;
    for (index, name) in ["طلب/١", "آرڈر ۲", "🧾👩‍💻", "a/../b.c/", "%2F+?#"].into_iter().enumerate()
    {
        let path = format!(
            "/v1/streams/{}/events",
            name.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>()
        );
        gateway.post(&path, json!({"id": name, "type": name, "data": "a\0b"})).await.ok();
        let event = gateway.list(&path, "events").await.remove(0);
        assert_eq!(
            [&event["stream"], &event["id"], &event["type"], &event["data"]],
            [name, name, name, "a\0b"]
        );
        let delivery = handler.received(index + 1).await.remove(index);
        for header in ["onceward-stream", "onceward-event-id", "onceward-type"] {
            assert_eq!(
                percent_encoding::percent_decode_str(delivery.header(header)).decode_utf8().unwrap(),
                name
            );
        }
    }
    Answer::to(gateway.shop_request(*b"raw\0\xff")).await.ok();
    assert_eq!(handler.received(6).await[5].body, &b"raw\0\xff"[..]);
}

#[tokio::test]
async fn cloudevents_from_their_sdk_are_taken_in_each_mode() {
    let gateway = Gateway::start("").await;
    Printed::by(&mut node("cloudevents.mjs", &[&gateway.url])).await.says(0, "");
    assert_eq!(gateway.whole_log().await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_rotate_under_load_with_no_request_refused() {
    let next = "whsec_dGhlLW5leHQtc2VjcmV0";
    // The second gateway stands for a handler that verifies.
    let receiving =
        |secrets: &[&str]| format!("[sources.shop]\nscheme = 'standard'\nsecrets = {secrets:?}\n");
    let receiver = Gateway::start(&receiving(&[SECRET])).await;
    let config = |secrets: &[&str]| {
        format!("{SHOP}{}", destination("app", &format!("{}/in/shop", receiver.url), ""))
            .replace(['\'', '"'], "\"")
            .replace(r#"["env:ONCEWARD_SECRET"]"#, &format!("{secrets:?}"))
    };
    let (gateway, is_rotated, is_done) =
        (Gateway::start(&config(&[SECRET])).await, tokio::sync::RwLock::new(false), AtomicBool::new(false));
    let send = async |sender| {
        let mut sent = 0;
        while !is_done.load(SeqCst) {
            let (body, is_rotated) =
                (order_event(&format!("{sender}-{sent}"), "o", "paid").to_string(), is_rotated.read().await);
            Answer::to(gateway.webhook(
                "shop",
                signed(if *is_rotated { next } else { SECRET }, body.as_bytes()),
                body,
            ))
            .await
            .ok();
            sent += 1;
        }
        sent
    };
    let rotate = async {
        gateway.trace("0-3", 2).await;
        gateway.reload(&config(&[SECRET, next])).await;
        *is_rotated.write().await = true;
        let stored = gateway.get("/v1/status").await.ok()["position"].as_u64();
        // What was signed before the reload has then arrived.
        eventually("deliveries", async || {
            (receiver.get("/v1/status").await.ok()["position"].as_u64() > stored).then_some(())
        })
        .await;
        receiver.reload(&receiving(&[next])).await;
        gateway.reload(&config(&[next])).await;
        is_done.store(true, SeqCst);
    };
    let (sent, ()) = tokio::join!(join_all((0..4).map(send)), rotate);
    gateway.settled().await;
    assert_eq!(receiver.whole_log().await.len(), sent.iter().sum::<usize>());
    assert_eq!(receiver.list("/v1/refusals", "attempts").await, [] as [Value; 0]);
}
