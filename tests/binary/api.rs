//! Appending and reading.

use serde_json::{Value, json};

use crate::support::{Answer, Gateway, SHOP};

fn column(page: &Value, name: &str) -> Value {
    page["events"].as_array().unwrap().iter().map(|event| event[name].clone()).collect()
}

#[tokio::test]
async fn everything_but_ingest_and_health_needs_the_token() {
    let gateway = Gateway::start(SHOP).await;
    let get = |path| gateway.http.get(format!("{}{path}", gateway.url));
    for path in
        ["/v1/events", "/v1/status", "/v1/append", "/v1/attempts?event_id=1", "/v1/backup", "/unknown"]
    {
        Answer::to(get(path)).await.problem(401, "unauthorized");
        Answer::to(get(path).bearer_auth("wrong")).await.problem(401, "unauthorized");
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(Answer::to(get(path)).await.status, 200);
    }
    Answer::to(get("/in/shop")).await.problem(405, "method_not_allowed");
    gateway.get("/unknown").await.problem(404, "not_found");
}

#[tokio::test]
async fn an_appended_event_reads_back_as_it_was_written() {
    let gateway = Gateway::start("").await;
    let event = r#"{"id":"e1","type":"Deposited","data":{"n": 12345678901234567890123},"schema_version":2,"snapshot":true}"#;
    let answer = gateway.post("/v1/streams/wallet%2F%D9%85/events", event).await.ok();
    assert_eq!(answer["events"], json!([{"id": "e1", "seq": 1, "position": 1, "outcome": "new"}]));

    let read = gateway.get("/v1/streams/wallet%2F%D9%85/events").await;
    assert!(read.text.contains(r#""data":{"n": 12345678901234567890123}"#));
    let event = &read.json["events"][0];
    let expected = json!({
        "position": 1, "stream": "wallet/م", "seq": 1, "source": "api", "id": "e1", "type": "Deposited", "time": event["time"],
        "schema_version": 2, "terminal": false, "snapshot": true, "data": event["data"],
    });
    assert_eq!(event, &expected);
    let head = gateway.get("/v1/streams/wallet%2F%D9%85").await.ok();
    assert_eq!(head, json!({"stream": "wallet/م", "seq": 1, "closed": false, "last_time": event["time"]}));
    gateway.get("/v1/streams/other").await.problem(404, "unknown_stream");
}

#[tokio::test]
async fn conflicts_say_where_the_stream_stands() {
    let gateway = Gateway::start(SHOP).await;
    let batch = json!([{"id": "1", "type": "Started"}, {"id": 2, "type": "Progressed"}]);
    gateway.post("/v1/streams/job/events?expected_seq=0", &batch).await.ok();
    let stale = gateway.post("/v1/streams/job/events?expected_seq=1", json!({"type": "Progressed"})).await;
    assert_eq!(stale.problem(409, "wrong_seq")["last_seq"], 2);
    gateway
        .post("/v1/streams/job/events", json!({"id": "1", "type": "Other"}))
        .await
        .problem(409, "id_reused");

    gateway
        .post("/v1/streams/job/events?expected_seq=2", json!({"type": "Done", "terminal": true}))
        .await
        .ok();
    let late = gateway.post("/v1/streams/job/events", json!({"id": "4", "type": "Progressed"})).await;
    assert_eq!(late.problem(409, "closed")["last_seq"], 3);
    let repeat = gateway.post("/v1/streams/job/events?expected_seq=0", &batch).await.ok();
    assert_eq!(
        (column(&repeat, "seq"), column(&repeat, "outcome")),
        (json!([1, 2]), json!(["duplicate", "duplicate"]))
    );
    gateway.post("/v1/streams/shop:o1/events", &batch).await.problem(403, "stream_owned");
}

#[tokio::test]
async fn a_transfer_writes_both_wallets_or_neither() {
    let gateway = Gateway::start("").await;
    let part = |stream, expected_seq| json!({"stream": stream, "expected_seq": expected_seq, "events": [{"type": "Moved"}]});
    let refused = gateway.post("/v1/append", json!({"streams": [part("a", 0), part("b", 1)]})).await;
    assert_eq!(refused.problem(409, "wrong_seq")["stream"], "b");
    let answer = gateway.post("/v1/append", json!({"streams": [part("a", 0), part("b", 0)]})).await.ok();
    assert_eq!(
        (&answer["streams"][1]["stream"], column(&answer["streams"][1], "position")),
        (&json!("b"), json!([2]))
    );
}

#[tokio::test]
async fn bad_requests_name_their_cause_and_store_nothing() {
    let gateway = Gateway::start("").await;
    let too_many = Value::from_iter((0..10_001).map(|id| json!({"id": id, "type": "t"}))).to_string();
    let long_id = json!({"id": "x".repeat(513), "type": "t"}).to_string();
    for (query, body, code, cause) in [
        ("", r#"{"id":"1","type":"t""#, "invalid_json", "line 1"),
        ("", "", "invalid_json", "EOF"),
        ("", r#"{"id":"1"}"#, "invalid_event", "`type`"),
        ("", r#"{"type":"t"}"#, "invalid_event", "expected_seq"),
        ("", r#"{"id":"1","type":"t","terminl":true}"#, "invalid_event", "terminl"),
        ("", r#"[{"id":"1","type":"t"},{"id":"","type":"t"}]"#, "invalid_event", "event 2"),
        ("", "[]", "invalid_event", "no events"),
        ("", &too_many, "invalid_event", "10000"),
        ("", &long_id, "invalid_event", "512"),
        ("?expected_seq=-1", r#"{"id":"1","type":"t"}"#, "invalid_query", "expected_seq"),
        ("?expected_seq=", r#"{"id":"1","type":"t"}"#, "invalid_query", "expected_seq"),
        ("?expected_sq=0", r#"{"id":"1","type":"t"}"#, "invalid_query", "expected_sq"),
    ] {
        let problem = gateway.post(&format!("/v1/streams/a/events{query}"), body).await.problem(400, code);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for query in ["after=x", "limit=0", "wait=30", "afer=1"] {
        gateway.get(&format!("/v1/events?{query}")).await.problem(400, "invalid_query");
    }
    assert!(gateway.whole_log().await.is_empty());
}

#[tokio::test]
async fn reads_page_and_filter_and_refuse_a_foreign_cursor() {
    let gateway = Gateway::start(SHOP).await;
    gateway
        .post(
            "/v1/streams/job:1/events",
            Value::from_iter((0..1200).map(|id| json!({"id": id, "type": "Tick"}))),
        )
        .await
        .ok();
    gateway.order("e1", "o1", "order.paid").await;
    gateway.post("/v1/streams/user:1/events", json!({"id": 1, "type": "Joined"})).await.ok();

    for (query, count, next) in [
        ("events", 100, 100),
        ("events?limit=5000", 1000, 1000),
        ("events?source=shop", 1, 1202),
        ("events?type=order.*,Joined", 2, 1202),
        ("events?stream_prefix=user:&after=7", 1, 1202),
        ("streams/job:1/events?after=1195", 5, 1200),
        ("streams/empty/events", 0, 0),
    ] {
        let page = gateway.get(&format!("/v1/{query}")).await.ok();
        assert_eq!(
            (page["events"].as_array().unwrap().len(), &page["next"]),
            (count, &json!(next)),
            "{query}"
        );
    }
    let epoch = gateway.get("/v1/events").await.ok()["epoch"].as_str().unwrap().to_owned();
    gateway.get(&format!("/v1/events?epoch={epoch}")).await.ok();
    gateway.get("/v1/events?epoch=other").await.problem(410, "wrong_epoch");
    gateway.get("/v1/streams/user:1/events?after=2").await.problem(409, "cursor_ahead");
}

#[tokio::test]
async fn a_long_poll_ends_with_its_own_event_or_its_time() {
    let gateway = Gateway::start("").await;
    let write = async {
        gateway.post("/v1/streams/other/events", json!({"id": 1, "type": "Other"})).await.ok();
        gateway.post("/v1/streams/job/events", json!({"id": 1, "type": "Done", "terminal": true})).await.ok();
    };
    let (stream, log, ()) = tokio::join!(
        gateway.get("/v1/streams/job/events?wait=50s"),
        gateway.get("/v1/events?type=Done&wait=50s"),
        write
    );
    assert_eq!((column(&stream.ok(), "position"), column(&log.ok(), "position")), (json!([2]), json!([2])));

    assert_eq!(gateway.get("/v1/streams/job/events?after=1&wait=1h").await.ok()["closed"], true);
    let quiet = gateway.get("/v1/events?type=Never&wait=20ms").await.ok();
    assert_eq!((&quiet["events"], &quiet["next"]), (&json!([]), &json!(2)));
}
