//! Requests by which a provider tests an endpoint. They are answered, and are not events.

use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use crate::{Handshake, Keys, keys::Key, scheme::Hash};

const MAX_BYTES: usize = 4096;

impl Keys {
    /// The JSON to answer with. `secret` is what [`verify`](Self::verify) gave: Zoom's answer signs a text of the
    /// caller's choosing, so it must never go to a stranger.
    pub fn answer_handshake(&self, secret: usize, body: &[u8]) -> Option<String> {
        let (kind, mark) = match self.scheme.handshake.filter(|_| body.len() <= MAX_BYTES)? {
            Handshake::Slack => ("type", "url_verification"),
            Handshake::Zoom => ("event", "endpoint.url_validation"),
            Handshake::Meta => return None,
        };
        memchr::memmem::find(body, mark.as_bytes())?;
        let request = serde_json::from_slice::<Value>(body).ok().filter(|request| request[kind] == mark)?;
        let answer = match (request["payload"]["plainToken"].as_str(), &self.keys[secret]) {
            (Some(token), Key::Shared(key)) if self.scheme.handshake == Some(Handshake::Zoom) => {
                json!({"plainToken": token, "encryptedToken": hex::encode(key.mac(Hash::Sha256, [token.as_bytes()].into_iter()))})
            }
            _ => json!({"challenge": request["challenge"]}),
        };
        Some(answer.to_string())
    }
}

/// The text to answer Meta's unsigned GET with, if its query has the right token.
pub fn answer_subscription(query: &str, verify_token: &str) -> Option<String> {
    let value = |wanted: &str| {
        form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value)
    };
    let is_right = value("hub.mode")? == "subscribe"
        && value("hub.verify_token")?.as_bytes().ct_eq(verify_token.as_bytes()).into();
    Some(value("hub.challenge").filter(|_| is_right)?.into())
}
