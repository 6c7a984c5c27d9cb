//! The requests, made and signed before the clock starts.

use std::fmt::Write;

use bytes::Bytes;
use http::HeaderMap;
use onceward_signature::{Keys, Message, Scheme};

use crate::{
    load::Request,
    server::{SECRET, TOKEN},
};

pub const JSON: &str = "content-type: application/json";

#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    Shared(usize),
    OneEach,
}

impl Streams {
    pub fn name(self, rng: &mut fastrand::Rng) -> String {
        match self {
            Self::Shared(count) => format!("in_{:024}", rng.usize(..count)),
            Self::OneEach => random_id("in_", rng),
        }
    }

    pub fn title(self) -> String {
        match self {
            Self::Shared(count) => format!("{count} streams"),
            Self::OneEach => "a stream each".into(),
        }
    }
}

pub fn random_id(prefix: &str, rng: &mut fastrand::Rng) -> String {
    prefix.chars().chain((0..24).map(|_| rng.alphanumeric())).collect()
}

/// About `bytes` of JSON members, as many and as short as a real payload's, so that parsing them is real work.
pub fn members(bytes: usize, rng: &mut fastrand::Rng) -> String {
    let mut text = String::new();
    for n in 0.. {
        match n % 3 {
            0 => write!(text, r#""reference_{n}":"{}","#, random_id("", rng)),
            1 => write!(text, r#""amount_{n}":{},"#, rng.u32(..)),
            _ => write!(text, r#""detail_{n}":{{"live":true,"note":null}},"#),
        }
        .unwrap();
        if text.len() >= bytes {
            break;
        }
    }
    text + r#""end":0"#
}

/// Stripe-shaped events of about `bytes`, with random ids.
pub fn webhooks(count: usize, bytes: usize, streams: Streams) -> Vec<Request> {
    seeded_webhooks(1, count, bytes, streams)
}

pub fn seeded_webhooks(seed: u64, count: usize, bytes: usize, streams: Streams) -> Vec<Request> {
    let (mut rng, keys) =
        (fastrand::Rng::with_seed(seed), Keys::new(Scheme::named("stripe").unwrap(), [SECRET]).unwrap());
    let tail = Bytes::from(members(bytes - 150, &mut rng) + r#"}},"type":"invoice.paid"}"#);
    let timestamp = jiff::Timestamp::now().as_second();
    let webhook = |_| {
        let start = format!(
            r#"{{"id":"{}","data":{{"object":{{"id":"{}","#,
            random_id("evt_", &mut rng),
            streams.name(&mut rng)
        );
        let (body, mut headers) = ([start.as_bytes(), &tail].concat(), HeaderMap::new());
        keys.sign(&Message { id: "", kind: "", timestamp, body: &body }, &mut headers);
        let signature =
            format!("{JSON}\r\nstripe-signature: {}", headers["stripe-signature"].to_str().unwrap());
        Request::new("POST /in/billing", &signature, &start, tail.clone())
    };
    (0..count).map(webhook).collect()
}

pub fn api_request(line: &str, start: &str, tail: Bytes) -> Request {
    Request::new(line, &format!("{JSON}\r\nauthorization: Bearer {TOKEN}"), start, tail)
}
