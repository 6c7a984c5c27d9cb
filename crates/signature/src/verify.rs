//! Verification, and the likely reason when it fails.

use std::time::Duration;

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use http::HeaderMap;
use subtle::ConstantTimeEq;

use crate::{
    Keys, SCHEMES,
    keys::{ED25519_PREFIX, Key, mac},
    scheme::{Part, TimestampAt},
};

/// How far a signed time may be from ours, either way.
pub const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);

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
        let scheme = self.scheme;
        let header = first_present(headers, scheme.signature_headers).ok_or_else(|| self.missing(headers))?;
        let header = str::from_utf8(header).unwrap_or_default();
        let entries = |prefix: &'static str| {
            header
                .split(|c| Some(c) == scheme.separator)
                .filter_map(move |entry| entry.trim().strip_prefix(prefix))
        };
        let id = first_present(headers, scheme.id_headers);
        if id.is_none() && scheme.signed.contains(&Part::Id) {
            return Err(Refusal::Invalid(format!(
                "there is no id header ({})",
                scheme.id_headers.join(" or ")
            )));
        }
        let timestamp = match scheme.timestamp {
            TimestampAt::Nowhere => None,
            TimestampAt::Header(names) => {
                first_present(headers, names).and_then(|text| str::from_utf8(text).ok())
            }
            TimestampAt::Entry(prefix) => entries(prefix).next(),
        };
        let signed_at = timestamp.and_then(|text| text.parse::<i64>().ok());
        if scheme.signs_time() && signed_at.is_none() {
            return Err(Refusal::Invalid("the signed time is absent, or is not in Unix seconds".into()));
        }

        let pieces = || scheme.pieces(id.unwrap_or_default(), timestamp.unwrap_or_default(), body);
        let offered =
            |prefix| entries(prefix).take(MAX_SIGNATURES).filter_map(|text| scheme.encoding.decode(text));
        let matched = self.keys.iter().position(|key| match key {
            Key::Shared { sha256, .. } => {
                let expected = mac(sha256, pieces());
                offered(scheme.prefix).any(|signature| signature.ct_eq(expected.as_ref()).into())
            }
            Key::Ed25519 { public, .. } => {
                let (key, signed) =
                    (UnparsedPublicKey::new(&ED25519, public), pieces().collect::<Vec<_>>().concat());
                offered(ED25519_PREFIX).any(|signature| key.verify(&signed, &signature).is_ok())
            }
        });
        match (matched, signed_at) {
            (None, _) if offered(scheme.prefix).chain(offered(ED25519_PREFIX)).next().is_none() => {
                let (name, prefix) = (scheme.signature_header(), scheme.prefix);
                Err(Refusal::Invalid(format!("{name} holds no signature in the form {prefix}…")))
            }
            (None, _) => Err(Refusal::Invalid(
                "no secret matched: the sender uses another one, or something on the way changed the body"
                    .into(),
            )),
            (_, Some(then)) if now.abs_diff(then) > tolerance.as_secs() => Err(Refusal::Stale(format!(
                "it was signed {} s {}, and the tolerance is {} s: a replay, or a clock that is wrong",
                now.abs_diff(then),
                if then < now { "ago" } else { "in the future" },
                tolerance.as_secs(),
            ))),
            (Some(index), _) => Ok(index),
        }
    }

    fn missing(&self, headers: &HeaderMap) -> Refusal {
        let absent = format!("there is no {} header", self.scheme.signature_header());
        Refusal::Missing(
            match SCHEMES.iter().find(|other| first_present(headers, other.signature_headers).is_some()) {
                Some(other) => {
                    format!("{absent}, but the request is signed as for scheme = \"{}\"", other.name)
                }
                None => format!("{absent}: the sender may have no secret set"),
            },
        )
    }
}

fn first_present<'a>(headers: &'a HeaderMap, names: &[&str]) -> Option<&'a [u8]> {
    names
        .iter()
        .filter_map(|&name| headers.get(name))
        .map(|value| value.as_bytes())
        .find(|value| !value.is_empty())
}
