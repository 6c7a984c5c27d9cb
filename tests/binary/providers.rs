//! Real payloads, and the providers' own SDKs as judges.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Stdio};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, future::join_all, stream};
use onceward_signature::{Message, SCHEMES};
use serde_json::{Value, json, value::RawValue};

use crate::support::{Answer, Delivery, Folder, Gateway, Handler, Printed, SECRET, SHOP, destination, sign};

fn checkout() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    assert!(folder.join("node_modules").exists(), "the providers' SDKs are not installed; run scripts/test");
    folder
}

/// Each example's event name and bytes.
fn github_payloads() -> Vec<(String, String)> {
    #[derive(serde::Deserialize)]
    struct Kind {
        name: String,
        examples: Vec<Box<RawValue>>,
    }
    let index =
        fs::read(checkout().join("node_modules/@octokit/webhooks-examples/api.github.com/index.json"))
            .unwrap();
    let kinds: Vec<Kind> = serde_json::from_slice(&index).unwrap();
    kinds
        .iter()
        .flat_map(|kind| kind.examples.iter().map(|body| (kind.name.clone(), body.get().to_owned())))
        .collect()
}

async fn sdk_verdicts(scheme: &str, secret: &str, deliveries: &[Delivery]) -> Vec<String> {
    let line = |delivery: &Delivery| {
        let headers: BTreeMap<_, _> =
            delivery.headers.keys().map(|name| (name.as_str(), delivery.header(name.as_str()))).collect();
        json!({"scheme": scheme, "secret": secret, "headers": headers, "body": STANDARD.encode(&delivery.body)}).to_string() + "\n"
    };
    let folder = Folder::new();
    folder.write("deliveries", deliveries.iter().map(line).collect::<String>());
    let input = Stdio::from(fs::File::open(folder.path("deliveries")).unwrap());
    let (program, script) = match scheme {
        "slack" => (checkout().join(".venv/bin/python"), "tests/sdks/verify_slack.py"),
        _ => ("node".into(), "tests/sdks/verify.mjs"),
    };
    let printed =
        Printed::by(tokio::process::Command::new(program).arg(checkout().join(script)).stdin(input)).await;
    printed.says(0, "").out.lines().map(str::to_owned).collect()
}

/// Sends each payload three times at once, and checks that `handler` gets each once, unchanged and in order.
async fn send_github_payloads(gateway: &Gateway, handler: &Handler) -> Vec<Delivery> {
    let payloads = github_payloads();
    assert_eq!(payloads.len(), 329);
    let send_thrice = |(index, (kind, body)): (usize, &(String, String))| {
        let headers = sign(
            "github",
            SECRET,
            &Message { id: &index.to_string(), kind, timestamp: 0, body: body.as_bytes() },
        );
        join_all([(); 3].map(|()| Answer::to(gateway.webhook("github", headers.clone(), body.clone()))))
    };
    let mut answers = stream::iter(payloads.iter().enumerate()).map(send_thrice).buffer_unordered(20);
    while let Some(copies) = answers.next().await {
        let copies: Vec<Value> = copies.into_iter().map(Answer::ok).collect();
        assert_eq!(copies.iter().filter(|copy| copy["outcome"] == "new").count(), 1);
    }

    gateway.settled().await;
    let deliveries = handler.received(329).await;
    let (mut unsent, mut last_seqs) = (BTreeMap::from_iter(payloads.iter().enumerate()), BTreeMap::new());
    for delivery in &deliveries {
        let (kind, body) = unsent.remove(&delivery.id().parse().unwrap()).expect("delivered twice");
        assert_eq!((delivery.header("x-github-event"), &delivery.body[..]), (kind.as_str(), body.as_bytes()));
        assert_eq!(delivery.header("x-github-delivery"), delivery.id());
        let before = last_seqs.insert(delivery.header("onceward-stream"), delivery.header("onceward-seq"));
        assert_eq!(before.unwrap_or("0"), delivery.header("onceward-prev-seq"));
    }
    assert!(unsent.is_empty() && last_seqs.len() < 329);
    deliveries
}

#[tokio::test(flavor = "multi_thread")]
async fn githubs_payloads_arrive_once_and_the_standard_webhooks_sdk_verifies_each() {
    let (handler, issues) = (Handler::accepting().await, Handler::accepting().await);
    let config = [
        SHOP,
        &destination("app", &handler.url, ""),
        &destination("issues", &issues.url, "types = 'issues'"),
    ]
    .concat();
    let gateway = Gateway::start(&config.replace("shop", "github").replace("stripe", "github")).await;
    let deliveries = send_github_payloads(&gateway, &handler).await;
    assert_eq!(sdk_verdicts("standard", SECRET, &deliveries).await, ["valid"; 329]);
    assert!(deliveries.iter().all(|delivery| !delivery.headers.contains_key("x-hub-signature-256")));
    assert_eq!(
        issues.received(1).await.len(),
        github_payloads().iter().filter(|(kind, _)| kind == "issues").count()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn with_two_flags_an_unchanged_github_handler_gets_each_payload_once() {
    let (handler, folder) = (Handler::accepting().await, Folder::new());
    let gateway = Gateway::spawn(
        &folder,
        Gateway::command(&folder).args(["--scheme", "github", "--forward", &handler.url]),
    )
    .await;
    let deliveries = send_github_payloads(&gateway, &handler).await;
    assert_eq!(sdk_verdicts("github", SECRET, &deliveries).await, ["valid"; 329]);
    assert!(deliveries.iter().all(|delivery| delivery.header("x-hub-signature").starts_with("sha1=")));
}

#[tokio::test]
async fn sdks_accept_either_secret_of_a_rotation_and_no_other() {
    let (next, another) = ("whsec_dGhlLW5leHQtc2VjcmV0", "whsec_YW5vdGhlci1zZWNyZXQ=");
    for scheme in ["standard", "stripe"] {
        let handler = Handler::accepting().await;
        let app = destination("app", &handler.url, &format!("scheme = '{scheme}'"))
            .replace("['env", &format!("['{next}', 'env"));
        let gateway = Gateway::start(&format!("{SHOP}{app}")).await;
        gateway.order("e1", "o1", "paid").await;
        let deliveries = handler.received(1).await;
        for (secret, verdict) in [(SECRET, "valid"), (next, "valid"), (another, "refused")] {
            assert!(
                sdk_verdicts(scheme, secret, &deliveries).await[0].starts_with(verdict),
                "{scheme} {secret}"
            );
        }
    }
}

/// A fresh P-256 pair, as SendGrid shows one half and as OpenSSL writes the other.
async fn ecdsa_keys() -> (String, String) {
    let script = "const pair = crypto.generateKeyPairSync('ec', { namedCurve: 'P-256' });
        const show = (key, type) => key.export({ type, format: 'der' }).toString('base64');
        console.log(show(pair.publicKey, 'spki'), show(pair.privateKey, 'pkcs8'))";
    let printed = Printed::by(tokio::process::Command::new("node").args(["-e", script])).await;
    printed.out.trim().split_once(' ').map(|(public, private)| (public.into(), private.into())).unwrap()
}

#[tokio::test]
async fn what_send_signs_in_each_scheme_is_taken_and_signed_again_for_a_handler() {
    let (public, private) = ecdsa_keys().await;
    for name in SCHEMES.iter().map(|it| it.name).filter(|&name| name != "none").chain(["hmac"]) {
        let (checks, signs) = if name == "sendgrid" { (&*public, &*private) } else { (SECRET, SECRET) };
        let (key, flag, value) = match name {
            "twilio" | "square" => ("public_url", "--public-url", "'https://hooks.example.com/in/shop'"),
            "hmac" => (
                "hmac",
                "--hmac",
                "{ header = 'X-Sig', algorithm = 'sha512', signed = '{timestamp}|{body}', timestamp = 'header:X-Time' }",
            ),
            _ => ("# none", "--header", "a: b"),
        };
        let section = |secret| format!("scheme = '{name}'\nsecrets = '{secret}'\n{key} = {value}\n");
        let source = format!(
            "[sources.shop]\n{}{}\n",
            section(checks),
            if name == "meta" { "verify_token = 'a-token'" } else { "" }
        );
        let (second, handler) = (Gateway::start(&source).await, Handler::accepting().await);
        let to = |destination, url: &str| {
            format!("[destinations.{destination}]\nurl = '{url}'\nsources = 'shop'\n{}", section(signs))
        };
        let gateway = Gateway::start(
            &[source, to("second", &format!("{}/in/shop", second.url)), to("app", &handler.url)].concat(),
        )
        .await;

        let (body, events) = match name {
            "sendgrid" => ("[{\"sg_event_id\":\"1\"},\r\n{\"sg_event_id\":\"2\"}]\r\n", 2),
            "twilio" => ("MessageSid=SM1&Body=%D8%B3+1", 1),
            _ => (r#"{"id":"1","event_id":"1"}"#, 1),
        };
        gateway.folder.write("event", body);
        let url = format!("{}/in/shop", gateway.url);
        let send = ["send", &url, "event", "--scheme", name, flag, value.trim_matches('\''), "--secret"];
        gateway.run(&[&send[..], &[signs]].concat()).await.says(0, r#""outcome":"new""#);
        let wrong = if name == "sendgrid" { ecdsa_keys().await.1 } else { "whsec_d3Jvbmc=".into() };
        gateway.run(&[&send[..], &[&wrong]].concat()).await.says(1, "signature_invalid");
        gateway.settled().await;
        assert_eq!(second.whole_log().await.len(), events, "{name}");
        if ["standard", "stripe", "github", "slack", "sendgrid"].contains(&name) {
            assert_eq!(
                sdk_verdicts(name, checks, &handler.received(events).await).await,
                vec!["valid"; events],
                "{name}"
            );
        }
    }
}

#[tokio::test]
async fn handshakes_are_answered_only_when_genuine_and_are_not_stored() {
    let source = |name| format!("[sources.{name}]\nscheme = '{name}'\nsecrets = 'env:ONCEWARD_SECRET'\n");
    let gateway =
        Gateway::start(&(["slack", "zoom", "meta"].map(source).concat() + "verify_token = 'a-token'")).await;
    for (name, body, reply) in [
        ("slack", r#"{"type":"url_verification","challenge":"c1"}"#, "c1"),
        ("zoom", r#"{"event":"endpoint.url_validation","payload":{"plainToken":"c1"}}"#, "encryptedToken"),
    ] {
        let message = Message {
            id: "",
            kind: "",
            timestamp: jiff::Timestamp::now().as_second(),
            body: body.as_bytes(),
        };
        assert!(
            Answer::to(gateway.webhook(name, sign(name, SECRET, &message), body))
                .await
                .ok()
                .to_string()
                .contains(reply)
        );
        Answer::to(gateway.webhook(name, sign(name, "wrong", &message), body))
            .await
            .problem(401, "signature_invalid");
    }
    let ask = async |token| {
        gateway.get(&format!("/in/meta?hub.mode=subscribe&hub.verify_token={token}&hub.challenge=77")).await
    };
    assert_eq!((ask("a-token").await.ok(), ask("other").await.status), (json!(77), 401));
    assert!(gateway.whole_log().await.is_empty());
}
