//! Verification, and the likely reason when it fails.

use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ED25519, UnparsedPublicKey, VerificationAlgorithm};
use http::HeaderMap;
use subtle::ConstantTimeEq;

use crate::{
    Keys, SCHEMES,
    keys::{ED25519_PREFIX, Key},
    scheme::{Facts, Method, Part, TimestampAt},
    sign::member,
    twilio,
};

/// How far a signed time may be from ours, either way.
pub const DEFAULT_TOLERANCE: Duration = Duration::from_mins(5);

/// More signatures than any rotation needs. Each Ed25519 check hashes the body again, so a forger must not choose how many.
const MAX_SIGNATURES: usize = 8;

/// Why a request is not genuine. The text is for the operator, and never holds a secret or a signature.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    /// Rightly signed, at a time outside the window.
    #[error("{0}")]
    Stale(String),
}

impl Keys {
    /// Checks the raw `body` at `now`, in Unix seconds, and gives the index of the secret that matched.
    pub fn verify(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: i64,
        tolerance: Duration,
    ) -> Result<usize, Refusal> {
        self.verify_with_query("", headers, body, now, tolerance)
    }

    /// The request's query counts where the scheme signs the URL.
    pub fn verify_with_query(
        &self,
        query: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: i64,
        tolerance: Duration,
    ) -> Result<usize, Refusal> {
        let (scheme, invalid) = (self.scheme, |cause: &str| Refusal::Invalid(cause.into()));
        let Some(name) = scheme.signature_header() else { return Ok(0) };
        let header =
            first_present(headers, scheme.signature_headers).ok_or_else(|| missing(name, headers))?;
        let header = str::from_utf8(header).unwrap_or_default();
        let entries = |prefix: &'static str| {
            header
                .split(|c| Some(c) == scheme.separator)
                .filter_map(move |entry| entry.trim().strip_prefix(prefix))
        };
        let offered = |prefix| {
            Vec::from_iter(
                entries(prefix).take(MAX_SIGNATURES).filter_map(|text| scheme.encoding.decode(text)),
            )
        };
        let id = first_present(headers, scheme.id_headers);
        if id.is_none() && scheme.signed.contains(&Part::Id) {
            return Err(invalid(&format!("there is no id header ({})", scheme.id_headers.join(" or "))));
        }
        let timestamp = match scheme.timestamp {
            TimestampAt::Nowhere | TimestampAt::Member { .. } => None,
            TimestampAt::Header(names) => {
                first_present(headers, names).and_then(|text| str::from_utf8(text).ok())
            }
            TimestampAt::Entry(prefix) => entries(prefix).next(),
        };
        let (no_time, mut signed_at) = (
            "the signed time is absent, or is not in Unix seconds",
            timestamp.and_then(|text| text.parse::<i64>().ok()),
        );
        if scheme.signed.contains(&Part::Timestamp) && signed_at.is_none() {
            return Err(invalid(no_time));
        }

        let (url, is_twilios) = (self.url_with(query), scheme.signed.contains(&Part::Fields));
        let fields = is_twilios
            .then(|| {
                twilio::signed_in(query, body)
                    .ok_or_else(|| invalid("the body is not the one that the URL's bodySHA256 names"))
            })
            .transpose()?;
        let method = if is_twilios { Method::Hmac(twilio::hash(headers)) } else { scheme.method };
        let matched_at = |url: &str| {
            let facts = Facts {
                id: id.unwrap_or_default(),
                timestamp: timestamp.unwrap_or_default(),
                url,
                body: fields.as_deref().unwrap_or(body),
            };
            self.keys.iter().position(|key| self.has_signed(key, method, facts, &offered))
        };
        let Some(index) =
            matched_at(&url).or_else(|| matched_at(&twilio::with_port_toggled(&url).filter(|_| is_twilios)?))
        else {
            return Err(match offered(scheme.prefix).len() + offered(ED25519_PREFIX).len() {
                0 => invalid(&format!("{name} holds no signature in the form {}…", scheme.prefix)),
                _ if scheme.signs_url() => invalid(
                    "no secret matched: the sender uses another one, or calls another URL than `public_url`",
                ),
                _ => invalid(
                    "no secret matched: the sender uses another one, or something on the way changed the body",
                ),
            });
        };
        // Only now, so that a forger cannot make us parse.
        if let TimestampAt::Member { name, .. } = scheme.timestamp {
            let milliseconds =
                member(body, name).and_then(|place| str::from_utf8(&body[place]).ok()?.parse::<i64>().ok());
            signed_at = Some(milliseconds.ok_or_else(|| invalid(&format!("the body has no {name}")))? / 1000);
        }
        match signed_at.filter(|&then| now.abs_diff(then) > tolerance.as_secs()) {
            Some(then) => Err(Refusal::Stale(format!(
                "it was signed {} s {}, and the tolerance is {} s: a replay, or a clock that is wrong",
                now.abs_diff(then),
                if then < now { "ago" } else { "in the future" },
                tolerance.as_secs(),
            ))),
            None => Ok(index),
        }
    }

    /// `offered` gives the signatures that have a prefix.
    fn has_signed(
        &self,
        key: &Key,
        method: Method,
        facts: Facts,
        offered: &impl Fn(&'static str) -> Vec<Vec<u8>>,
    ) -> bool {
        let (scheme, is_offered) = (self.scheme, |expected: &[u8]| {
            offered(self.scheme.prefix).iter().any(|signature| signature.ct_eq(expected).into())
        });
        let verifies = |algorithm: &'static dyn VerificationAlgorithm, public: &[u8], prefix| {
            let (key, signed) =
                (UnparsedPublicKey::new(algorithm, public), Vec::from_iter(scheme.pieces(facts)).concat());
            offered(prefix).iter().any(|signature| key.verify(&signed, signature).is_ok())
        };
        match (key, method) {
            (Key::Shared(key), Method::Hmac(hash)) => {
                is_offered(key.mac(hash, scheme.pieces(facts)).as_ref())
            }
            (Key::Shared(key), _) => is_offered(&key.bytes),
            (Key::Ed25519 { public, .. }, _) => verifies(&ED25519, public, ED25519_PREFIX),
            (Key::P256 { public, .. }, _) => verifies(&ECDSA_P256_SHA256_ASN1, public, ""),
        }
    }
}

fn missing(name: &str, headers: &HeaderMap) -> Refusal {
    Refusal::Missing(
        match SCHEMES.iter().find(|other| first_present(headers, other.signature_headers).is_some()) {
            Some(other) => format!(
                "there is no {name} header, but the request is signed as for scheme = \"{}\"",
                other.name
            ),
            None => format!("there is no {name} header: the sender may have no secret set"),
        },
    )
}

fn first_present<'a>(headers: &'a HeaderMap, names: &[&str]) -> Option<&'a [u8]> {
    names
        .iter()
        .filter_map(|&name| headers.get(name))
        .map(|value| value.as_bytes())
        .find(|value| !value.is_empty())
}
