//! Scoped tokens, tickets and CORS.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Answer, Folder, Gateway, Reader};

const CONFIG: &str = "cors_origins = ['https://App.example.com/']\n[tokens.worker]\nsecret = 'the-workers-own-secret'\nappend = 'job:*'\nread = 'job:*'";

async fn as_worker(gateway: &Gateway, method: Method, path: &str, body: impl ToString) -> Answer {
    Answer::to(
        gateway
            .http
            .request(method, format!("{}{path}", gateway.url))
            .bearer_auth("the-workers-own-secret")
            .body(body.to_string()),
    )
    .await
}

#[tokio::test]
async fn a_scoped_token_reaches_its_own_streams_and_nothing_else() {
    let gateway = Gateway::start(CONFIG).await;
    gateway.append("wallet:1", "a").await;
    gateway.append("job:done", "end").await;
    let event = json!({"id": "1", "type": "a"});
    as_worker(&gateway, Method::POST, "/v1/streams/job:1/events", &event).await.ok();
    assert_eq!(
        as_worker(&gateway, Method::GET, "/v1/events?stream_prefix=job:", "").await.ok()["events"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let abandoned = as_worker(&gateway, Method::GET, "/v1/streams?open=true&idle=0s", "").await.ok();
    assert_eq!((&abandoned["streams"][0]["stream"], abandoned["streams"].get(1)), (&json!("job:1"), None));
    assert_eq!(gateway.get("/v1/streams?open=true&idle=1h").await.ok()["streams"], json!([]));

    gateway.get("/v1/streams?stream_prefix=job:*").await.problem(400, "invalid_query");

    let both = json!({"streams": [{"stream": "job:2", "events": [event]}, {"stream": "wallet:1", "events": [event]}]});
    let posts = [
        ("/v1/append", both),
        ("/v1/tickets", json!({"read": ["*"]})),
        ("/v1/streams/job:1/release", json!({"skip_gap": true})),
    ];
    for (path, body) in posts {
        as_worker(&gateway, Method::POST, path, body).await.problem(403, "forbidden");
    }
    for path in [
        "/v1/streams/wallet:1/events",
        "/v1/streams/wallet:1",
        "/v1/events",
        "/v1/events?stream_prefix=job",
        "/v1/stuck",
        "/metrics",
        "/v1/attempts?event_id=1",
    ] {
        as_worker(&gateway, Method::GET, path, "").await.problem(403, "forbidden");
    }
    gateway.get("/v1/streams/job:2").await.problem(404, "unknown_stream");
}

#[tokio::test]
async fn a_ticket_only_reads_only_its_streams_and_only_for_its_time() {
    let gateway = Gateway::start("").await;
    let (ticket, brief) = (gateway.ticket("job:1", "1h").await, gateway.ticket("job:1", "1s").await);
    let with = async |method, path: &str, ticket: &str| {
        let request =
            gateway.http.request(method, format!("{}{path}", gateway.url)).query(&[("ticket", ticket)]);
        Answer::to(request.body(if path.contains("tickets") {
            r#"{"read":["job:1"]}"#
        } else {
            r#"{"id":"1","type":"a"}"#
        }))
        .await
    };
    let job = "/v1/streams/job:1/events";
    let reader = Reader::open(gateway.sse(&format!("{job}?ticket={brief}"))).await.unwrap();
    with(Method::GET, job, &ticket).await.ok();
    for path in ["/v1/streams/job:10/events", "/v1/events?stream_prefix=job:1", "/v1/status"] {
        with(Method::GET, path, &ticket).await.problem(403, "forbidden");
    }
    for path in [job, "/v1/tickets"] {
        with(Method::POST, path, &ticket).await.problem(403, "forbidden");
    }
    let wider = gateway.ticket("*", "1h").await;
    let spliced = format!("{}.{}", wider.split_once('.').unwrap().0, ticket.split_once('.').unwrap().1);
    with(Method::GET, job, &spliced).await.problem(401, "ticket_invalid");
    assert!(reader.seqs().await.is_empty());
    with(Method::GET, job, &brief).await.problem(401, "ticket_expired");
    gateway.post("/v1/tickets", json!({"read": ["a"], "ttl": "8d"})).await.problem(400, "invalid_json");
}

#[tokio::test]
async fn changing_a_token_ends_its_subscriptions_and_voids_its_tickets() {
    let gateway = Gateway::start(CONFIG).await;
    let ticket =
        as_worker(&gateway, Method::POST, "/v1/tickets", json!({"read": ["job:1"]})).await.ok()["ticket"]
            .take();
    let request = || gateway.sse("/v1/streams/job:1/events").query(&[("ticket", &ticket)]);
    let reader = Reader::open(request()).await.unwrap();
    gateway.folder.write("onceward.toml", CONFIG.replace("the-workers-own-secret", "another-long-secret"));
    gateway.signal(Signal::HUP);
    assert!(reader.seqs().await.is_empty());
    Answer::to(request()).await.problem(401, "ticket_invalid");
}

#[tokio::test]
async fn only_listed_origins_may_read_answers_refusals_included() {
    let gateway = Gateway::start(CONFIG).await;
    for (origin, is_allowed) in
        [("https://app.example.com", true), ("https://app.example.com.example.org", false)]
    {
        for method in [Method::OPTIONS, Method::GET] {
            let request =
                gateway.http.request(method, format!("{}/v1/events", gateway.url)).header("origin", origin);
            let answer = Answer::to(request.header("access-control-request-method", "GET")).await;
            assert_eq!(
                answer.headers.get("access-control-allow-origin").is_some_and(|allowed| allowed == origin),
                is_allowed
            );
        }
    }
    Folder::with_config("cors_origins = ['app.example.com']")
        .run(&["check"])
        .await
        .says(2, "is not an origin");
}

#[tokio::test]
async fn a_secret_that_is_short_or_the_admins_is_refused() {
    let with = |secret| Folder::with_config(&CONFIG.replace("the-workers-own-secret", secret));
    with("short").run(&["check"]).await.says(2, "can be guessed");
    with("env:ONCEWARD_TOKEN").run(&["serve", "--listen", "127.0.0.1:0"]).await.says(2, "the admin token");
}
