//! The console in Chromium, and its door.

use std::process::Stdio;

use axum::http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{
    Answer, Folder, Gateway, Handler, Printed, SHOP, TOKEN, destination, in_time, node, order_event,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>\"'&amp;";

async fn play(scene: &str, url: &str) {
    Printed::at_length(&mut node("console.mjs", &[scene, url])).await.says(0, "played");
}

#[tokio::test]
async fn an_empty_console_says_what_to_run() {
    play("empty", &Gateway::start("").await.url).await;
}

#[tokio::test]
async fn a_person_finds_why_an_event_is_stuck_and_releases_it_and_markup_stays_text() {
    let handler = Handler::answering(async |it| {
        (
            if it.header("onceward-attempt") == "1"
                && it.id().contains("img")
                && it.header("onceward-replay").is_empty()
            {
                StatusCode::INTERNAL_SERVER_ERROR
            } else {
                StatusCode::OK
            },
            MARKUP,
        )
    })
    .await;
    let gateway =
        Gateway::start(&format!("{SHOP}sequence = '/n'\n{}", destination("app", &handler.url, "retry = []")))
            .await;
    for (mut event, n) in [
        (order_event(MARKUP, MARKUP, MARKUP), 1),
        (order_event(MARKUP, MARKUP, MARKUP), 1),
        (order_event("early", "طلب", "ادائیگی"), 2),
    ] {
        event["n"] = json!(n);
        Answer::to(gateway.shop_request(event.to_string()).header("user-agent", MARKUP)).await.ok();
    }
    let forged = gateway
        .webhook("shop", Default::default(), json!({"id": MARKUP}).to_string())
        .header("stripe-signature", "t=1,v1=00");
    assert_eq!(Answer::to(forged).await.status, 401);
    gateway.stuck("exhausted").await;
    play("stuck", &gateway.url).await;
    assert_eq!(handler.received(4).await.len(), 4);
}

#[tokio::test]
async fn the_demos_link_logs_in_and_its_breaker_opens_and_closes() {
    let mut demo = Folder::new().command(&["demo", "--pace", "2"]);
    let mut demo = demo.env_remove("ONCEWARD_TOKEN").current_dir("/").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut line_with = async |text| loop {
        let line = in_time(text, lines.next_line()).await.unwrap().unwrap();
        if line.contains(text) {
            break line;
        }
    };
    play("demo", line_with("http://").await.split_whitespace().last().unwrap()).await;
    assert!(line_with("has taken").await.ends_with("0 twice, and 0 out of order."));
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap(),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert!(in_time("its end", demo.wait()).await.unwrap().success());
}

#[tokio::test]
async fn only_a_form_of_this_session_and_this_site_does_anything() {
    let gateway = Gateway::to("http://127.0.0.1:9", "").await;
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let post = |path, body: String| http.post(format!("{}/console/{path}", gateway.url)).body(body);
    let login = Answer::to(post("login", format!("token={TOKEN}&back=//elsewhere.example"))).await;
    let set = login.headers["set-cookie"].to_str().unwrap();
    assert!(
        login.headers["location"] == "/" && set.contains("HttpOnly; SameSite=Lax") && !set.contains(TOKEN),
        "{set}"
    );
    let cookie = set.split(';').next().unwrap();
    let page = Answer::to(http.get(&gateway.url).header("cookie", cookie)).await;
    assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let proof = &page.text.split_once(r#"name="proof" value=""#).unwrap().1[..64];

    let pause = |proof| post("act", format!("do=pause&name=app&proof={proof}"));
    for (request, status) in [
        (pause(proof), 303),
        (pause("").header("cookie", cookie), 403),
        (pause(proof).header("cookie", cookie).header("sec-fetch-site", "same-site"), 403),
        (http.get(format!("{}/v1/status", gateway.url)).header("cookie", cookie), 401),
    ] {
        assert_eq!(
            (Answer::to(request).await.status, gateway.list("/v1/stuck", "stuck").await.len()),
            (status, 0)
        );
    }
    Answer::to(pause(proof).header("cookie", cookie)).await;
    gateway.stuck("paused").await;
}
