//! What destinations are sent, and what follows when they fail.

use std::{
    future,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{body::Body, response::IntoResponse, serve::Listener};
use futures_util::stream;
use http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};

use crate::support::{Answer, Delivery, Folder, Gateway, Handler, SECRET, SHOP, closed_port, destination};

/// Answers the event `bad` with `status` until the flag is set.
async fn failing_until_mended(status: StatusCode) -> (Handler, Arc<AtomicBool>) {
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let answer = move |delivery: Delivery| {
        future::ready((
            if delivery.id() == "bad" && !is_mended.load(SeqCst) { status } else { StatusCode::OK },
            "no such\norder",
        ))
    };
    (Handler::answering(answer).await, mended)
}

fn cause(entry: &Value) -> &str {
    entry["cause"].as_str().unwrap()
}

#[tokio::test]
async fn a_delivery_is_the_original_bytes_described_and_without_credentials() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "headers = { X-Tenant = 'blue' }").await;
    let body = " {\"id\": \"é 1%\", \"type\":\"paid\",\r\n\"data\":{\"object\":{\"id\":\"o.1\"}}}\n";
    Answer::to(
        gateway
            .shop_request(body)
            .bearer_auth("theirs")
            .header("cookie", "a=b")
            .header("user-agent", "Stripe/1.0"),
    )
    .await
    .ok();

    let delivery = &handler.received(1).await[0];
    assert_eq!(delivery.body, body);
    for (name, value) in [
        ("content-type", "application/json"),
        ("user-agent", "Stripe/1.0"),
        ("x-tenant", "blue"),
        ("onceward-event-id", "%C3%A9%201%25"),
        ("onceward-source", "shop"),
        ("onceward-type", "paid"),
        ("onceward-stream", "shop:o.1"),
        ("onceward-seq", "1"),
        ("onceward-prev-seq", "0"),
        ("onceward-attempt", "1"),
        ("authorization", ""),
        ("cookie", ""),
        ("stripe-signature", ""),
    ] {
        assert_eq!(delivery.header(name), value, "{name}");
    }

    gateway.post("/v1/streams/job/events", json!({"id": "a1", "type": "Done", "data": [1]})).await.ok();
    let appended: Value = serde_json::from_slice(&handler.received(2).await[1].body).unwrap();
    assert_eq!(appended, gateway.whole_log().await[1]);
}

#[tokio::test]
async fn a_filter_leaves_events_out_and_prev_seq_says_so() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "types = ['invoice.*']").await;
    for (id, kind) in ["other", "invoice.sent", "other", "other", "invoice.paid"].iter().enumerate() {
        gateway.order(&id.to_string(), "o1", kind).await;
    }
    let received = handler.received(2).await;
    let seqs: Vec<_> =
        received.iter().map(|it| (it.header("onceward-prev-seq"), it.header("onceward-seq"))).collect();
    assert_eq!(seqs, [("0", "2"), ("2", "5")]);
}

#[tokio::test]
async fn a_failing_stream_is_held_alone_and_released_in_order() {
    let (handler, mended) = failing_until_mended(StatusCode::INTERNAL_SERVER_ERROR).await;
    let gateway = Gateway::to(&handler.url, "retry = ['1ms']").await;
    gateway.order("bad", "o 1", "paid").await;
    gateway.order("behind", "o 1", "shipped").await;
    let stuck = gateway.stuck("exhausted").await;
    assert_eq!((&stuck["backlog"], cause(&stuck)), (&json!(2), "status 500: no such order"));
    gateway.order("other", "o2", "paid").await;
    assert_eq!(handler.ids(3).await, ["bad", "bad", "other"]);

    gateway.run(&["stuck"]).await.says(0, "onceward retry --destination app --stream='shop:o 1'");
    gateway
        .run(&["trace", stuck["event_id"].as_str().unwrap()])
        .await
        .says(0, "to app     2        failed  status 500");
    mended.store(true, SeqCst);
    gateway.run(&["retry", "--destination", "app", "--stream=shop:o2"]).await.says(1, "not failing");
    gateway.run(&["retry", "--destination", "app", "--stream=shop:o 1"]).await.says(0, "1 stream");
    let received = handler.received(5).await;
    assert_eq!(
        [received[3].id(), received[3].header("onceward-attempt"), received[4].id()],
        ["bad", "3", "behind"]
    );
    assert_eq!(received[0].header("webhook-id"), received[3].header("webhook-id"));
    let results: Vec<_> =
        gateway.trace("bad", 4).await.iter().map(|it| json!([it["result"], it["status"]])).collect();
    assert_eq!(
        Value::from(results),
        json!([["new", null], ["failed", 500], ["failed", 500], ["delivered", 200]])
    );
}

#[tokio::test]
async fn a_skip_leaves_a_dead_letter_and_the_stream_goes_on() {
    for on_exhausted in ["skip", "hold"] {
        let (handler, _) = failing_until_mended(StatusCode::BAD_REQUEST).await;
        let gateway =
            Gateway::to(&handler.url, &format!("retry = []\non_exhausted = '{on_exhausted}'")).await;
        gateway.order("bad", "o1", "paid").await;
        gateway.order("behind", "o1", "shipped").await;
        if on_exhausted == "hold" {
            gateway.stuck("exhausted").await;
            gateway.run(&["skip", "--destination", "app", "--all"]).await.says(2, "--yes");
            gateway.run(&["skip", "--destination", "app", "--all", "--yes"]).await.says(0, "1 event");
        }
        assert_eq!(handler.ids(2).await, ["bad", "behind"]);
        assert_eq!(gateway.trace("bad", 3).await[2]["result"], "skipped");
        assert_eq!(gateway.list("/v1/status", "destinations").await[0]["dead_letters"], 1);
    }
}

#[tokio::test]
async fn retry_after_is_honoured_across_a_crash() {
    let handler =
        Handler::answering(|_| async { (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]) }).await;
    let gateway = Gateway::to(&handler.url, "retry = ['1ms']").await;
    gateway.order("e1", "o1", "paid").await;
    gateway.trace("e1", 2).await;

    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    let due: jiff::Timestamp = gateway.stuck("retrying").await["retry_at"].as_str().unwrap().parse().unwrap();
    assert!(due > jiff::Timestamp::now() + Duration::from_secs(3400));
    gateway.run(&["retry", "--destination", "app", "--all"]).await.says(0, "1 stream");
    assert_eq!(handler.received(2).await[1].header("onceward-attempt"), "2");
}

#[tokio::test]
async fn gone_pauses_the_destination_until_a_person_resumes_it() {
    let (handler, mended) = failing_until_mended(StatusCode::GONE).await;
    let gateway = Gateway::to(&handler.url, "retry = []\non_exhausted = 'skip'").await;
    gateway.order("bad", "o1", "paid").await;
    gateway.trace("bad", 2).await;
    gateway.order("later", "o1", "shipped").await;

    let gateway = Gateway::start_in(&gateway.end(Signal::KILL).await).await;
    gateway.run(&["status"]).await.says(0, "paused");
    mended.store(true, SeqCst);
    gateway.run(&["resume", "--destination", "app"]).await.says(0, "running again");
    assert_eq!(handler.ids(3).await, ["bad", "bad", "later"]);
    gateway.run(&["pause", "--destination", "nobody"]).await.says(1, "no such destination");
}

#[tokio::test]
async fn a_hung_stream_or_destination_delays_no_other() {
    let hung = Handler::answering(|_| future::pending::<()>()).await;
    let hang_on_one = |it: Delivery| async move {
        if it.header("onceward-stream") == "hung" {
            future::pending().await
        }
    };
    let healthy = Handler::answering(hang_on_one).await;
    let config = destination("hung", &hung.url, "timeout = '1h'")
        + &destination("app", &healthy.url, "timeout = '1h'");
    let gateway = Gateway::start(&format!("{SHOP}{config}")).await;
    gateway
        .post("/v1/streams/hung/events", Value::from_iter((0..5000).map(|id| json!({"id": id, "type": "t"}))))
        .await
        .ok();
    for n in 0..100 {
        gateway.order(&n.to_string(), &n.to_string(), "paid").await;
    }
    assert_eq!(healthy.received(101).await.len(), 101);
    assert_eq!(hung.received(64).await.len(), 64);
}

#[tokio::test]
async fn the_trace_names_each_kind_of_failure() {
    let elsewhere = Handler::accepting().await;
    let location = elsewhere.url.clone();
    let handler = Handler::answering(move |delivery: Delivery| {
        let location = location.clone();
        async move {
            let endless = || Body::from_stream(stream::repeat(Ok::<_, String>("endless ".repeat(100))));
            let stalled = || Body::from_stream(stream::pending::<Result<String, String>>());
            match delivery.id() {
                "moved" => (StatusCode::TEMPORARY_REDIRECT, [("location", location)]).into_response(),
                "endless" => (StatusCode::BAD_GATEWAY, endless()).into_response(),
                "stalled" => stalled().into_response(),
                _ => future::pending().await,
            }
        }
    });
    let gateway = Gateway::to(&handler.await.url, "retry = []\ntimeout = '1s'").await;
    for id in ["moved", "endless", "silent", "stalled"] {
        gateway.order(id, id, "paid").await;
    }
    for (id, expected) in
        [("moved", "redirects are not followed"), ("endless", "status 502: endless"), ("silent", "timeout")]
    {
        let attempt = &gateway.trace(id, 2).await[1];
        assert!(cause(attempt).contains(expected) && cause(attempt).len() < 400, "{attempt}");
    }
    assert_eq!(gateway.trace("stalled", 2).await[1]["result"], "delivered");
    assert!(elsewhere.received(0).await.is_empty());

    let (_socket, nobody) = closed_port();
    let gateway = Gateway::to(&nobody, "").await;
    gateway.order("e1", "o1", "paid").await;
    assert!(cause(&gateway.trace("e1", 2).await[1]).contains("connection refused"));
}

#[tokio::test]
async fn an_error_page_that_echoes_secrets_puts_none_in_the_trace_or_the_log() {
    let echo = |it: Delivery| async move {
        let headers =
            ["authorization", "x-api-key", "webhook-signature"].map(|name| it.header(name)).join(" ");
        (StatusCode::FORBIDDEN, format!("{headers} {SECRET} /hook?key=query-key"))
    };
    let handler = Handler::answering(echo).await;
    let url = handler.url.replace("//", "//user:p%40ssword@") + "?key=query-key";
    let gateway = Gateway::to(&url, "headers = { X-Api-Key = 'header-key' }").await;
    gateway.order("e1", "o1", "paid").await;
    let delivery = &handler.received(1).await[0];
    assert_eq!(delivery.header("authorization"), "Basic dXNlcjpwQHNzd29yZA==");

    gateway.logged("not delivered", 1).await;
    let shown = format!(
        "{:?}{}{}",
        gateway.trace("e1", 2).await,
        gateway.get("/v1/status").await.text,
        gateway.log()
    );
    assert!(shown.contains("status 403: Basic [redacted]"), "{shown}");
    for secret in [
        "ssword",
        "dXNlcjpw",
        "query-key",
        "header-key",
        &SECRET[6..30],
        &delivery.header("webhook-signature")[3..30],
    ] {
        assert!(!shown.contains(secret), "{secret} in {shown}");
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            if let Ok(secured) = self.1.accept(self.0.accept().await.unwrap().0).await {
                return (secured, ());
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

// Elsewhere the system's own verifier decides, and does not read SSL_CERT_FILE.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn https_goes_only_to_a_certificate_that_is_trusted() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, another) = (certify(), certify());
    let key = ours.signing_key.serialize_der().try_into().unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![ours.cert.der().clone()], key)
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/hook", listener.local_addr().unwrap());
    let handler = Handler::on(url, TlsListener(listener, Arc::new(tls).into()), |_| async {});

    for (trusted, result) in [(another, "failed"), (ours, "delivered")] {
        let folder = Folder::with_config(&format!("{SHOP}{}", destination("app", &handler.url, "")));
        folder.write("roots.pem", trusted.cert.pem());
        let gateway =
            Gateway::spawn(&folder, Gateway::command(&folder).env("SSL_CERT_FILE", "roots.pem")).await;
        gateway.order(result, "o1", "paid").await;
        let attempt = &gateway.trace(result, 2).await[1];
        assert!(
            attempt["result"] == result && (result == "delivered" || cause(attempt).contains("certificate")),
            "{attempt}"
        );
    }
    assert_eq!(handler.ids(1).await, ["delivered"]);
}
