//! `POST /in/{source}`

use onceward_signature::Message;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Answer, Gateway, SECRET, SHOP, in_time, order_event, sign};

fn message(body: &[u8], age: i64) -> Message<'_> {
    Message { id: "d1", kind: "issues", timestamp: jiff::Timestamp::now().as_second() - age, body }
}

#[tokio::test]
async fn authenticity_and_novelty_are_reported_apart() {
    let gateway = Gateway::start(SHOP).await;
    let first = json!({"signature": "valid", "outcome": "new", "stream": "shop:o1", "seq": 1, "position": 1});
    assert_eq!(gateway.order("e1", "o1", "paid").await, first);
    assert_eq!(gateway.order("e2", "o1", "shipped").await["seq"], 2);
    let copy = gateway.order("e1", "o1", "paid").await;
    assert_eq!(
        (&copy["outcome"], &copy["seq"], &copy["position"]),
        (&json!("duplicate"), &json!(1), &json!(1))
    );

    let told: Vec<_> = gateway
        .trace("e1", 2)
        .await
        .iter()
        .map(|it| json!([it["result"], it["attempt"], it["secret"]]))
        .collect();
    assert_eq!(told, [json!(["new", 1, 1]), json!(["duplicate", 2, 1])]);
}

#[tokio::test]
async fn a_refusal_stores_nothing_and_the_trace_says_why() {
    let gateway = Gateway::start(SHOP).await;
    let body = order_event("e1", "o1", "paid").to_string().into_bytes();
    let cases = [
        (sign("github", SECRET, &message(&body, 0)), "missing", "scheme = \"github\""),
        (sign("stripe", "another", &message(&body, 0)), "invalid", "no secret matched"),
        (sign("stripe", SECRET, &message(b"another body", 0)), "invalid", "no secret matched"),
        (sign("stripe", SECRET, &message(&body, 400)), "stale", "ago"),
        (sign("stripe", SECRET, &message(&body, -400)), "stale", "in the future"),
    ];
    for (number, (headers, verdict, cause)) in cases.into_iter().enumerate() {
        let answer = Answer::to(gateway.webhook("shop", headers, body.clone())).await;
        assert!(!answer.text.contains(cause));
        assert_eq!(answer.problem(401, &format!("signature_{verdict}"))["signature"], verdict);
        assert!(gateway.trace("e1", number + 1).await[number]["cause"].as_str().unwrap().contains(cause));
    }
    assert_eq!(gateway.list("/v1/refusals", "attempts").await.len(), 5);
    assert_eq!(gateway.order("e1", "o1", "paid").await["position"], 1);
    Answer::to(gateway.webhook("nobody", Default::default(), "")).await.problem(404, "unknown_source");
}

#[tokio::test]
async fn either_secret_works_during_a_rotation() {
    let gateway = Gateway::start("[sources.shop]\nscheme = 'stripe'\nsecrets = ['new', 'old']").await;
    for secret in ["new", "old"] {
        let body = order_event("e1", "o1", "paid").to_string();
        Answer::to(gateway.webhook("shop", sign("stripe", secret, &message(body.as_bytes(), 0)), body))
            .await
            .ok();
    }
    assert_eq!(gateway.trace("e1", 2).await.iter().map(|entry| &entry["secret"]).collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test]
async fn a_genuine_event_is_never_refused_for_its_shape_or_merged_on_a_guess() {
    let gateway = Gateway::start(SHOP).await;
    let bodies: [&[u8]; 6] =
        [b"", b"\xff\xfe\0", br#"{"id":"cut of"#, br#"{"id":null}"#, br#"{"id":""}"#, b"[1]"];
    for body in bodies.iter().chain(&bodies) {
        let answer = Answer::to(gateway.shop_request(*body)).await.ok();
        assert_eq!((&answer["outcome"], &answer["seq"]), (&json!("new"), &json!(1)));
    }
    let log = gateway.whole_log().await;
    assert_eq!((&log[1]["data_base64"], &log[5]["data"]), (&json!("//4A"), &json!([1])));
    let trace = gateway.trace(log[1]["id"].as_str().unwrap(), 1).await;
    assert!(trace[0]["cause"].as_str().unwrap().contains("no id at /id, as the body is not JSON"));
}

#[tokio::test]
async fn unusual_ids_are_told_apart_and_still_deduplicated() {
    let gateway = Gateway::start(SHOP).await;
    let long = "x".repeat(5000);
    let ids = [
        "9007199254740993".into(),
        "9007199254740992".into(),
        format!("\"{long}1\""),
        format!("\"{long}2\""),
        r#""a\nb""#.into(),
    ];
    for outcome in ["new", "duplicate"] {
        for id in &ids {
            assert_eq!(
                Answer::to(gateway.shop_request(format!(r#"{{"id":{id}}}"#))).await.ok()["outcome"],
                outcome
            );
        }
    }
}

#[tokio::test]
async fn a_source_can_say_where_its_facts_are() {
    let own = "id = ['header:X-Request-Id', 'form:Sid', 'body']\ntype = 'form:Status'\nstream = 'form:Call'";
    let gateway = Gateway::start(&format!("{SHOP}{own}")).await;
    Answer::to(gateway.shop_request("Sid=1&Status=in+progress&Call=c%2F1").header("x-request-id", "r1"))
        .await
        .ok();
    Answer::to(gateway.shop_request("Sid=2&Status=done&Call=c%2F1")).await.ok();
    let facts: Vec<_> =
        gateway.whole_log().await.iter().map(|it| json!([it["id"], it["type"], it["stream"]])).collect();
    assert_eq!(facts, [json!(["r1", "in progress", "shop:c/1"]), json!(["2", "done", "shop:c/1"])]);
    for outcome in ["new", "duplicate"] {
        assert_eq!(Answer::to(gateway.shop_request("no fields")).await.ok()["outcome"], outcome);
    }
}

#[tokio::test]
async fn githubs_form_encoding_gives_the_same_facts() {
    let gateway = Gateway::start("[sources.gh]\nscheme = 'github'\nsecrets = 'env:ONCEWARD_SECRET'").await;
    let body = "payload=%7B%22action%22%3A%22opened%22%2C%22issue%22%3A%7B%22id%22%3A7%7D%7D";
    Answer::to(gateway.webhook("gh/", sign("github", SECRET, &message(body.as_bytes(), 0)), body)).await.ok();
    let event = &gateway.whole_log().await[0];
    assert_eq!(json!([event["id"], event["type"], event["stream"]]), json!(["d1", "issues.opened", "gh:7"]));
}

#[tokio::test]
async fn the_size_limit_is_exact_and_its_refusal_reaches_the_sender() {
    let gateway = Gateway::start(SHOP).await;
    Answer::to(gateway.shop_request(vec![b'x'; (25 << 20) + 1])).await.problem(413, "too_large");
    gateway.run(&["trace"]).await.says(0, "over 25 MiB");
    assert_eq!(Answer::to(gateway.shop_request(vec![b'x'; 25 << 20])).await.ok()["position"], 1);
}

#[tokio::test]
async fn malformed_requests_get_an_answer_and_the_server_stays_up() {
    let gateway = Gateway::start(SHOP).await;
    let huge_header = format!("x: {}\r\n\r\n", "x".repeat(100_000));
    let cases: [(&[u8], &str); 6] = [
        (b"no colon here\r\n\r\n", "400"),
        (b"content-length: many\r\n\r\n", "400"),
        (b"content-length: 10\r\n\r\nshort", "400"),
        (b"transfer-encoding: chunked\r\n\r\nzz\r\n", "400"),
        (b"stripe-signature: t=\xff,v1=\xfe\r\n\r\n", "401"),
        (huge_header.as_bytes(), "431"),
    ];
    for (rest, status) in cases {
        let mut socket = TcpStream::connect(gateway.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(&[b"POST /in/shop HTTP/1.1\r\nhost: x\r\n", rest].concat()).await.unwrap();
        socket.shutdown().await.unwrap();
        let mut answer = String::new();
        in_time("an answer", socket.read_to_string(&mut answer)).await.unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    assert_eq!(gateway.order("e1", "o1", "paid").await["position"], 1);
}
