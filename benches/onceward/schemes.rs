//! Each kind of signature, and GitHub's real payloads, beside the ceiling.

use std::{fs, rc::Rc};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use onceward_signature::{Keys, Message, Scheme};
use serde_json::{Value, value::RawValue};

use crate::{
    Options,
    baselines::Baseline,
    load::Request,
    report::Table,
    server::{SECRET, Store},
    webhooks::Measured,
    workload::{Streams, members, random_id},
};

const URL: &str = "https://example.com/in/billing";
const GITHUB_EXAMPLES: &str = "node_modules/@octokit/webhooks-examples/api.github.com/index.json";

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Schemes, stored", "Onceward", "Ceiling", "Of the ceiling"]);
    let ed25519 = format!("whsk_{}", STANDARD.encode([7; 32]));
    let p256 = STANDARD
        .encode(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der());
    for (store, title, scheme, secret, events) in [
        (Store::Sqlite, "HMAC-SHA256 (standard)", "standard", SECRET, 100_000),
        (Store::Sqlite, "HMAC-SHA1 of a URL and a form (twilio)", "twilio", SECRET, 100_000),
        (Store::Sqlite, "a token (gitlab)", "gitlab", SECRET, 100_000),
        (Store::Sqlite, "Ed25519 (standard)", "standard", &ed25519, 30_000),
        (Store::Sqlite, "ECDSA (sendgrid)", "sendgrid", &p256, 30_000),
        (Store::Sqlite, "GitHub's payloads", "github", SECRET, 50_000),
        (Store::Postgres, "GitHub's payloads", "github", SECRET, 15_000),
    ] {
        let title = format!("{store}, {title}");
        if !options.wants(&format!("schemes {title}")) {
            continue;
        }
        let url = if scheme == "twilio" { format!("public_url = '{URL}'") } else { String::new() };
        let config = format!("[sources.billing]\nscheme = '{scheme}'\nsecrets = '{secret}'\n{url}");
        let (mut ours, mut ceiling) = <(Measured, Measured)>::default();
        for _ in 0..options.rounds {
            // Anew, since they are good for five minutes.
            let requests = requests(Scheme::named(scheme).unwrap(), secret, options.events(events));
            ceiling.measure(Some(Baseline::Ceiling), Store::Sqlite, &config, &requests, 0).await;
            ours.measure(None, store, &config, &requests, 0).await;
        }
        let share = format!("{:.0}%", ours.rate.over(&ceiling.rate) * 100.0);
        table.row(&[title, ours.rate.rate(), ceiling.rate.rate(), share]);
    }
}

/// Of 1 KB and over 1,024 streams, but for GitHub's.
fn requests(scheme: &'static Scheme, secret: &str, count: usize) -> Rc<[Request]> {
    let (keys, mut rng) = (Keys::new(scheme, [secret]).unwrap().at(URL), fastrand::Rng::with_seed(1));
    let (filling, timestamp) = (members(850, &mut rng), jiff::Timestamp::now().as_second());
    let examples = if scheme.name == "github" { github_payloads() } else { Vec::new() };
    let request = |n: usize| {
        let (id, stream) = (random_id("", &mut rng), Streams::Shared(1024).name(&mut rng));
        let (kind, body) = match scheme.name {
            "github" => examples[n % examples.len()].clone(),
            "twilio" => {
                let fields = String::from_iter((0..28).map(|n| format!("&Field{n}={id}")));
                ("".into(), format!("MessageSid={stream}&MessageStatus=sent{fields}").into())
            }
            "sendgrid" => {
                let event = format!(
                    r#"[{{"sg_event_id":"{id}","sg_message_id":"{stream}","event":"open",{filling}}}]"#
                );
                ("".into(), event.into())
            }
            _ => {
                let object = if scheme.name == "gitlab" { "object_attributes" } else { "data" };
                (
                    "Moved".into(),
                    format!(r#"{{"type":"Moved","{object}":{{"id":"{stream}",{filling}}}}}"#).into(),
                )
            }
        };
        let content_type =
            if scheme.name == "twilio" { "application/x-www-form-urlencoded" } else { "application/json" };
        let mut headers =
            HeaderMap::from_iter([(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        keys.sign(&Message { id: &id, kind: &kind, timestamp, body: &body }, &mut headers);
        let lines = Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())),
        );
        Request::new("POST /in/billing", &lines.join("\r\n"), "", body)
    };
    (0..count).map(request).collect()
}

/// Without spaces, as GitHub sends them.
fn github_payloads() -> Vec<(String, Bytes)> {
    #[derive(serde::Deserialize)]
    struct Kind {
        name: String,
        examples: Vec<Box<RawValue>>,
    }
    let index = fs::read(GITHUB_EXAMPLES).expect("GitHub's payloads are not installed; run npm ci");
    let compact = |body: &RawValue| serde_json::from_str::<Value>(body.get()).unwrap().to_string().into();
    let kinds: Vec<Kind> = serde_json::from_slice(&index).unwrap();
    kinds
        .iter()
        .flat_map(|kind| kind.examples.iter().map(|body| (kind.name.clone(), compact(body))))
        .collect()
}
