//! What Twilio signs in place of a body.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderMap;

use crate::scheme::Hash;

pub(crate) const BODY_HASH: &str = "bodySHA256";
/// Far more than Twilio sends. A forger must not be able to make us sort millions.
const MAX_FIELDS: usize = 1000;

pub(crate) fn body_hash(body: &[u8]) -> String {
    hex::encode(digest(&SHA256, body))
}

pub(crate) fn sorted_fields(form: &[u8]) -> Option<Vec<u8>> {
    let fields = Vec::from_iter(form_urlencoded::parse(form).take(MAX_FIELDS + 1));
    (fields.len() <= MAX_FIELDS).then(|| {
        BTreeSet::from_iter(fields)
            .iter()
            .flat_map(|(name, value)| name.bytes().chain(value.bytes()))
            .collect()
    })
}

/// `None` if the body is not one that this URL can vouch for.
pub(crate) fn signed_in(query: &str, body: &[u8]) -> Option<Vec<u8>> {
    match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == BODY_HASH) {
        Some((_, hash)) => (hash == body_hash(body)).then(Vec::new),
        None => sorted_fields(body),
    }
}

pub(crate) fn hash(headers: &HeaderMap) -> Hash {
    let settings = headers.get("x-twilio-webhooks-signature-settings").and_then(|value| value.to_str().ok());
    if settings.is_some_and(|text| text.contains("algorithm=HMAC_SHA256")) {
        Hash::Sha256
    } else {
        Hash::Sha1
    }
}

/// Twilio may sign a URL with its port or without.
pub(crate) fn with_port_toggled(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some(match authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((host, _)) => format!("{scheme}://{host}{path}"),
        None => format!("{scheme}://{authority}:{}{path}", if scheme == "https" { 443 } else { 80 }),
    })
}
