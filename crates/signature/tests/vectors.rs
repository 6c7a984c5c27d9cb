//! Requests whose verdicts were checked with each provider's own SDK. Every secret and payload in them is invented.
//! Where an SDK is laxer than "raw bytes, and a window either way", the vector holds the stricter verdict.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName};
use onceward_signature::{DEFAULT_TOLERANCE, Keys, Message, Refusal, SCHEMES, Scheme, answer_subscription};
use serde_json::json;

#[derive(serde::Deserialize)]
struct Vector {
    scheme: String,
    case: String,
    #[serde(alias = "public_key")]
    secret: String,
    headers: BTreeMap<String, String>,
    body_base64: String,
    now: i64,
    expect: String,
    event_id: Option<String>,
    #[serde(default)]
    url: String,
    verify_token: Option<String>,
    response: Option<serde_json::Value>,
}

impl Vector {
    fn all() -> Vec<Self> {
        include_str!("vectors.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn keys(&self) -> Keys {
        keys(&self.scheme, &[&self.secret]).at(&self.url)
    }

    fn headers(&self) -> HeaderMap {
        self.headers
            .iter()
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
            .collect()
    }

    fn body(&self) -> Vec<u8> {
        STANDARD.decode(&self.body_base64).unwrap()
    }
}

fn keys(scheme: &str, secrets: &[&str]) -> Keys {
    Keys::new(Scheme::named(scheme).unwrap(), secrets).unwrap()
}

const MESSAGE: Message = Message { id: "msg_1", kind: "push", timestamp: 1_800_000_000, body: b"{}" };

fn signed(keys: &Keys) -> HeaderMap {
    let mut headers = HeaderMap::new();
    keys.sign(&MESSAGE, &mut headers);
    headers
}

fn verdict(keys: &Keys, headers: &HeaderMap) -> Result<usize, Refusal> {
    keys.verify(headers, MESSAGE.body, MESSAGE.timestamp, DEFAULT_TOLERANCE)
}

#[test]
fn every_vector_gets_its_verdict() {
    let vectors = Vector::all();
    assert!(SCHEMES.iter().all(|scheme| !scheme.needs_secret() || vectors.iter().any(|vector| vector.scheme == scheme.name)));
    for vector in vectors {
        let (keys, query, body) =
            (vector.keys(), vector.url.split_once('?').unwrap_or_default().1, vector.body());
        let (verdict, response) = match (
            &vector.verify_token,
            keys.verify_with_query(query, &vector.headers(), &body, vector.now, keys.scheme().tolerance),
        ) {
            (Some(token), _) => answer_subscription(query, token)
                .map_or(("invalid", None), |text| ("valid", Some(text.into()))),
            (_, Ok(secret)) => (
                "valid",
                keys.answer_handshake(secret, &body).map(|json| serde_json::from_str(&json).unwrap()),
            ),
            (_, Err(Refusal::Stale(_))) => ("stale", None),
            (_, Err(Refusal::Missing(_) | Refusal::Invalid(_))) => ("invalid", None),
        };
        assert_eq!(
            (verdict, response),
            (&*vector.expect, vector.response),
            "{} {}",
            vector.scheme,
            vector.case
        );
    }
}

#[test]
fn no_damaged_request_panics_or_passes_with_another_body() {
    for vector in Vector::all().into_iter().filter(|it| it.case == "valid" && it.scheme != "twilio") {
        let (keys, headers, body) = (vector.keys(), vector.headers(), vector.body());
        for damaged in onceward_testkit::mutations(&body).take(200).filter(|it| *it != body) {
            assert_eq!(
                keys.verify(&headers, &damaged, vector.now, DEFAULT_TOLERANCE).is_ok(),
                !keys.scheme().signs_body()
            );
            keys.scheme().reshape(&damaged, i64::MAX);
        }
        let name = keys.scheme().signature_header().unwrap();
        for value in onceward_testkit::mutations(headers[name].as_bytes())
            .take(200)
            .filter_map(|bytes| bytes.try_into().ok())
        {
            let mut headers = headers.clone();
            headers.insert(name, value);
            assert!(
                keys.verify(&headers, b"other", i64::MIN, DEFAULT_TOLERANCE).is_err()
                    || !keys.scheme().signs_body()
            );
        }
    }
}

#[test]
fn a_description_can_say_what_built_in_schemes_do() {
    for (name, description) in [
        (
            "stripe",
            json!({"header": "Stripe-Signature", "separator": ",", "prefix": "v1=", "timestamp": "entry:t=", "signed": "{timestamp}.{body}"}),
        ),
        (
            "slack",
            json!({"header": "X-Slack-Signature", "prefix": "v0=", "timestamp": "header:X-Slack-Request-Timestamp", "signed": "v0:{timestamp}:{body}"}),
        ),
        (
            "square",
            json!({"header": "x-square-hmacsha256-signature", "encoding": "base64", "signed": "{url}{body}"}),
        ),
    ] {
        let scheme = Scheme::chosen("hmac", Some(&serde_json::from_value(description).unwrap())).unwrap();
        for vector in Vector::all().into_iter().filter(|it| it.scheme == name) {
            let verdict = Keys::new(scheme, [&vector.secret]).unwrap().at(&vector.url).verify(
                &vector.headers(),
                &vector.body(),
                vector.now,
                DEFAULT_TOLERANCE,
            );
            assert_eq!(verdict.is_ok(), vector.expect == "valid", "{name} {}", vector.case);
        }
    }
    let unsafe_one = serde_json::from_value(json!({"header": "X", "timestamp": "header:T"})).unwrap();
    assert!(Scheme::chosen("hmac", Some(&unsafe_one)).unwrap_err().contains("go together"));
}

#[test]
fn signing_gives_the_providers_own_headers() {
    let vectors: Vec<_> = Vector::all()
        .into_iter()
        .filter(|vector| vector.case == "non_ascii" && vector.scheme != "sendgrid")
        .collect();
    // SendGrid's private key is not ours, and none signs nothing.
    assert_eq!(vectors.len(), SCHEMES.len() - 2);
    for vector in vectors {
        let (keys, body, mut headers) = (vector.keys(), vector.body(), HeaderMap::new());
        let id = vector.event_id.as_deref().unwrap_or_default();
        headers
            .extend(vector.headers().remove("content-type").map(|kind| (http::header::CONTENT_TYPE, kind)));
        keys.sign(&Message { id, kind: "", timestamp: vector.now, body: &body }, &mut headers);
        for (name, value) in
            vector.headers().iter().filter(|(name, _)| keys.scheme().owns_header(name.as_str()))
        {
            assert_eq!(headers.get(name), Some(value), "{} {name}", vector.scheme);
        }
    }
}

#[test]
fn github_gets_its_sha1_header_too() {
    let vector = Vector::all().into_iter().find(|vector| vector.case == "sha1_header_only").unwrap();
    let mut headers = HeaderMap::new();
    vector.keys().sign(&Message { body: &vector.body(), ..MESSAGE }, &mut headers);
    assert_eq!(headers["x-hub-signature"], vector.headers()["x-hub-signature"]);
}

#[test]
fn rotation_verifies_with_either_secret_and_says_which() {
    let (old, new) = ("whsec_b2xk", "whsec_bmV3");
    for scheme in ["standard", "stripe", "github", "shopify", "slack", "paddle", "gitlab", "square"] {
        let both = keys(scheme, &[new, old]);
        assert_eq!(verdict(&both, &signed(&keys(scheme, &[old]))), Ok(1), "{scheme}");
        assert_eq!(verdict(&keys(scheme, &[new]), &signed(&both)), Ok(0), "{scheme}");
    }
    for scheme in ["standard", "stripe"] {
        assert_eq!(verdict(&keys(scheme, &[old]), &signed(&keys(scheme, &[new, old]))), Ok(0), "{scheme}");
    }
}

#[test]
fn a_private_key_signs_and_a_public_one_cannot() {
    let private = keys("standard", &[&format!("whsk_{}", STANDARD.encode([7; 32]))]);
    assert_eq!(verdict(&private, &signed(&private)), Ok(0));
    let public = format!("whpk_{}", STANDARD.encode([7; 32]));
    assert!(Keys::for_signing(private.scheme(), [public]).unwrap_err().problem.contains("cannot sign"));
}

#[test]
fn a_request_for_another_scheme_is_named_as_such() {
    let refusal = verdict(&keys("stripe", &["s"]), &signed(&keys("github", &["s"]))).unwrap_err();
    assert!(
        matches!(&refusal, Refusal::Missing(cause) if cause.contains(r#"scheme = "github""#)),
        "{refusal}"
    );
}

#[test]
fn secrets_that_anyone_could_use_are_refused() {
    for (scheme, secret) in [("github", ""), ("standard", "whsec_"), ("standard", "not base64!")] {
        assert!(Keys::new(Scheme::named(scheme).unwrap(), [secret]).is_err(), "{scheme} {secret:?}");
    }
}
