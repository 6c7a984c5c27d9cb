//! Guards, between real callers and a real upstream.

use std::{convert::Infallible, io, time::Duration};

use axum::{body::Body, response::IntoResponse};
use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

use crate::support::{Answer, Delivery, Dial, Folder, Gateway, Handler, Printed, closed_port, in_time};

struct Guarded {
    gateway: Gateway,
    url: String,
}

fn config(upstream: &str, settings: &str) -> String {
    format!("[guards.g]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\n{settings}\n")
}

impl Guarded {
    async fn start(upstream: &str, settings: &str) -> Self {
        let folder = Folder::with_config(&config(upstream, settings));
        folder.write("best.json", "\u{feff}[1]");
        let gateway = Gateway::start_in(&folder).await;
        Self { url: gateway.logged("guarding", 1).await["url"].as_str().unwrap().to_owned(), gateway }
    }

    fn request(&self, path: &str, headers: &[(&str, &str)]) -> reqwest::RequestBuilder {
        headers.iter().fold(self.gateway.http.get(format!("{}{path}", self.url)), |request, (name, value)| {
            request.header(*name, *value)
        })
    }

    /// The status, the kind of fallback and the body.
    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String, String) {
        let Answer { status, headers, text, .. } = Answer::to(self.request(path, headers)).await;
        (status, headers.get("onceward-fallback").map_or("", |kind| kind.to_str().unwrap()).into(), text)
    }
}

/// Tells each caller what it asked, with the header that the last part of the path names.
async fn echo(dial: &Dial) -> Handler {
    let dial = dial.clone();
    Handler::answering(move |call: Delivery| {
        let status = dial.clone().status();
        async move {
            let header = match call.uri.path().rsplit('/').next() {
                Some("private") => ("cache-control", "private"),
                Some("cookie") => ("set-cookie", "a=b"),
                _ => ("vary", "accept-language"),
            };
            (
                status.await,
                [header],
                format!("{}{}{}", call.uri, call.header("accept-language"), call.header("x-api-key")),
            )
        }
    })
    .await
}

#[tokio::test]
async fn an_open_guard_answers_from_its_fallback_while_one_of_32_callers_probes() {
    let dial = Dial::at(200);
    let upstream = echo(&dial).await;
    let guard = Guarded::start(
        &upstream.url,
        "timeout = '1s'\nfallback = 'last-good'\nbreaker = { consecutive = 5, cooldown = '1s' }",
    )
    .await;
    let everyone = async |kind: &str| {
        let answers =
            join_all((0..32).map(async |n| (n, guard.get(&format!("/for?user={n}"), &[]).await))).await;
        assert!(
            answers.iter().all(|(n, answer)| *answer == (200, kind.into(), format!("/hook/for?user={n}"))),
            "{answers:?}"
        );
        upstream.received(0).await.len()
    };
    assert_eq!(everyone("").await, 32);
    dial.set(0);
    assert_eq!(everyone("last-good").await, 64);
    guard.gateway.breaker("half_open").await;
    assert_eq!(everyone("last-good").await, 65);
    assert_eq!(
        guard.gateway.stuck("breaker").await["cause"],
        "the probe failed: timeout: no answer within 1s"
    );
    dial.set(200);
    guard.gateway.breaker("half_open").await;
    guard.get("/", &[]).await;
    assert_eq!(everyone("").await, 98);
}

#[tokio::test]
async fn no_caller_gets_an_answer_that_was_meant_for_another() {
    let dial = Dial::at(200);
    let upstream = echo(&dial).await;
    let guard = Guarded::start(&upstream.url, "fallback = 'last-good'").await;
    let (german, mine) = ([("accept-language", "de")], [("x-api-key", "mine")]);
    for (path, headers) in [
        ("/a", &[][..]),
        ("/b", &german),
        ("/c", &mine),
        ("/private", &[]),
        ("/cookie", &[]),
        ("/gone", &[]),
        ("/written", &[]),
    ] {
        guard.get(path, headers).await;
    }
    guard.get("/auth", &[("authorization", "Bearer a")]).await;
    Answer::to(guard.gateway.http.post(format!("{}/written", guard.url))).await;
    dial.set(404);
    guard.get("/gone", &[]).await;

    guard.gateway.run(&["breaker", "open", "g"]).await.says(0, "g: open");
    assert_eq!(
        [guard.get("/a", &[]).await.2, guard.get("/b", &german).await.2, guard.get("/c", &mine).await.2],
        ["/hook/a", "/hook/bde", "/hook/cmine"]
    );
    let others = [
        ("/a", ("cookie", "a=b")),
        ("/a", ("authorization", "Bearer a")),
        ("/b", ("accept-language", "fr")),
        ("/c", ("x-api-key", "yours")),
    ];
    let plain = ["/a?x", "/b", "/c", "/auth", "/private", "/cookie", "/gone", "/written"]
        .map(|path| (path, ("accept", "*/*")));
    for (path, header) in others.into_iter().chain(plain) {
        Answer::to(guard.request(path, &[header])).await.problem(503, "breaker_open");
    }
}

#[tokio::test]
async fn a_failure_gets_the_static_fallback_or_else_a_clear_answer_and_a_reload_switches_between_them() {
    let ((upstream, dial), (_socket, nowhere)) = (Handler::dialled(500).await, closed_port());
    let guard = Guarded::start(&upstream.url, "fallback = { status = 203, file = 'best.json' }").await;
    assert_eq!(guard.get("/", &[]).await, (203, "static".into(), "[1]".into()));
    assert_eq!(Answer::to(guard.gateway.http.post(&guard.url)).await.status, 500);
    dial.set(404);
    assert_eq!(guard.get("/", &[]).await.0, 404);
    dial.set(502);
    for (reloads, upstream, status) in [(1, &upstream.url, 502), (2, &nowhere, 503)] {
        guard.gateway.folder.write("onceward.toml", config(upstream, ""));
        guard.gateway.signal(Signal::HUP);
        guard.gateway.logged("reloaded", reloads).await;
        assert_eq!(guard.get("/", &[]).await.0, status);
    }
    assert!(guard.get("/", &[]).await.2.contains("connection refused"));
}

#[tokio::test]
async fn calls_over_the_cap_are_refused_at_once_and_do_not_count_as_failures() {
    let (upstream, _) = Handler::dialled(0).await;
    let guard =
        Guarded::start(&upstream.url, "timeout = '10m'\nconcurrency = 2\nbreaker = { consecutive = 1 }")
            .await;
    let _hung = [(); 2].map(|()| tokio::spawn(guard.request("/", &[]).send()));
    upstream.received(2).await;
    for _ in 0..3 {
        Answer::to(guard.request("/", &[])).await.problem(503, "overloaded");
    }
}

#[tokio::test]
async fn an_answer_streams_through_and_one_that_stalls_is_cut_counted_and_not_kept() {
    let first_part_only = || stream::iter([Ok::<_, Infallible>("first")]).chain(stream::pending());
    let upstream =
        Handler::answering(move |_| async move { Body::from_stream(first_part_only()).into_response() })
            .await;
    let guard = Guarded::start(
        &upstream.url,
        "idle_timeout = '200ms'\nfallback = 'last-good'\nbreaker = { consecutive = 1 }",
    )
    .await;
    let mut answer = guard.request("/", &[]).send().await.unwrap();
    assert_eq!(answer.chunk().await.unwrap().unwrap(), "first");
    assert!(answer.chunk().await.is_err());
    Answer::to(guard.request("/", &[])).await.problem(503, "breaker_open");
}

#[tokio::test]
async fn a_slow_or_broken_upload_is_not_held_against_the_upstream() {
    let upstream =
        Handler::answering(async |call: Delivery| format!("{:?} {}", call.body, call.header("x-hop"))).await;
    let guard = Guarded::start(&upstream.url, "timeout = '500ms'\nbreaker = { consecutive = 1 }").await;
    let upload = async |last: io::Result<&'static str>| {
        let (parts, mut taken) = mpsc::channel(1);
        let body = reqwest::Body::wrap_stream(stream::poll_fn(move |context| taken.poll_recv(context)));
        let mut answer = tokio::spawn(Answer::try_to(
            guard
                .request("/", &[("connection", "x-hop"), ("x-hop", "1"), ("transfer-encoding", "chunked")])
                .body(body),
        ));
        parts.send(Ok("slow ")).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(700), &mut answer).await.is_err());
        parts.send(last).await.unwrap();
        drop(parts);
        answer.await.unwrap().ok().map(|answer| answer.text)
    };
    assert_eq!(upload(Err(io::ErrorKind::Other.into())).await, None);
    assert_eq!(upload(Ok("body")).await.unwrap(), r#"b"slow body" "#);
}

#[tokio::test]
async fn a_caller_that_writes_before_it_reads_is_not_left_hanging_with_the_upstream() {
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let guard = Guarded::start(&format!("http://{}", deaf.local_addr().unwrap()), "timeout = '200ms'").await;
    let (mut socket, body) =
        (TcpStream::connect(guard.url.replace("http://", "")).await.unwrap(), vec![0; 40 << 20]);
    socket
        .write_all(format!("PUT / HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes())
        .await
        .unwrap();
    in_time("the upload", socket.write_all(&body)).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("upstream_timeout"), "{answer}");
}

#[tokio::test]
async fn in_the_cascade_example_the_guard_keeps_the_page_up() {
    let mut run = tokio::process::Command::new("python3");
    run.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cascade/run.py"))
        .arg(env!("CARGO_BIN_EXE_onceward"));
    let printed = Printed::by(&mut run).await;
    let line =
        printed.says(0, "with a guard").out.lines().find(|line| line.starts_with("pages served")).unwrap();
    let shares: Vec<u32> =
        line.split_whitespace().filter_map(|cell| cell.strip_suffix('%')?.parse().ok()).collect();
    assert!(shares[0] < 20 && shares[1] > 80, "{}", printed.out);
}
