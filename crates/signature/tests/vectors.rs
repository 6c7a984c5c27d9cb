//! Requests whose verdicts were checked with each provider's own SDK. Every secret and payload in them is invented.
//! Where an SDK is laxer than "raw bytes, 300 s either way", the vector holds the stricter verdict.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName};
use onceward_signature::{DEFAULT_TOLERANCE, Keys, Message, Refusal, SCHEMES, Scheme};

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
}

impl Vector {
    fn all() -> Vec<Self> {
        include_str!("vectors.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn keys(&self) -> Keys {
        keys(&self.scheme, &[&self.secret])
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
    assert!(SCHEMES.iter().all(|scheme| vectors.iter().any(|vector| vector.scheme == scheme.name)));
    for vector in vectors {
        let verdict =
            match vector.keys().verify(&vector.headers(), &vector.body(), vector.now, DEFAULT_TOLERANCE) {
                Ok(_) => "valid",
                Err(Refusal::Stale(_)) => "stale",
                Err(Refusal::Missing(_) | Refusal::Invalid(_)) => "invalid",
            };
        assert_eq!(verdict, vector.expect, "{} {}", vector.scheme, vector.case);
    }
}

#[test]
fn signing_gives_the_providers_own_headers() {
    let vectors: Vec<_> = Vector::all().into_iter().filter(|vector| vector.case == "non_ascii").collect();
    assert_eq!(vectors.len(), SCHEMES.len());
    for vector in vectors {
        let (keys, body, mut headers) = (vector.keys(), vector.body(), HeaderMap::new());
        let id = vector.event_id.as_deref().unwrap();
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
    for scheme in SCHEMES.map(|scheme| scheme.name) {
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
