//! A ticket is its own claims and a MAC, so that nothing is stored for it and any node can check it.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::http::StatusCode;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use onceward_core::Pattern;
use onceward_store::{Notes, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::{Grant, Token, Tokens};
use crate::{http::Problem, token};

const KEYS: Notes<String> = Notes::of_kind("key");
const KEY: &str = "tickets";

pub(crate) struct Tickets(hmac::Key);

#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    /// The token that made it.
    by: String,
    pub read: Vec<Pattern>,
    pub expires: Timestamp,
}

impl Tickets {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let key = KEYS.agree(store, KEY, token::fresh()).await?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes())))
    }

    /// A new secret for the token voids its tickets. Our own key keeps a ticket's holder from guessing at that secret.
    fn key(&self, token: &Token) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0, token.scope.secret.as_bytes()).as_ref())
    }

    /// For the console's sessions, which a new admin token ends.
    pub fn session_key(&self, admin_token: &str) -> Vec<u8> {
        hmac::sign(&self.0, format!("\0session {admin_token}").as_bytes()).as_ref().to_vec()
    }

    pub fn issue(&self, grant: &Grant, read: Vec<Pattern>, expires: Timestamp) -> Result<String, Problem> {
        read.iter().try_for_each(|streams| grant.must_read(streams.as_str()))?;
        let claims = serde_json::to_vec(&Claims { by: grant.token.scope.name.clone(), read, expires })
            .expect("plain data");
        Ok(format!(
            "{}.{}",
            URL_SAFE_NO_PAD.encode(&claims),
            URL_SAFE_NO_PAD.encode(hmac::sign(&self.key(&grant.token), &claims))
        ))
    }

    pub fn grant(&self, ticket: &str, tokens: &Tokens, now: Timestamp) -> Result<Grant, Problem> {
        let genuine = || {
            let (json, mac) = ticket.split_once('.')?;
            let (json, mac) = (URL_SAFE_NO_PAD.decode(json).ok()?, URL_SAFE_NO_PAD.decode(mac).ok()?);
            let claims: Claims = serde_json::from_slice(&json).ok()?;
            let token = tokens.0.iter().find(|token| token.scope.name == claims.by)?.clone();
            hmac::verify(&self.key(&token), &json, &mac)
                .ok()
                .map(|()| Grant { token, ticket: Some(Arc::new(claims)) })
        };
        let invalid = "the ticket is damaged, or the token that made it has changed; ask for a new one";
        let grant =
            genuine().ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "ticket_invalid", invalid))?;
        if grant.expires().is_some_and(|expires| expires <= now) {
            Err(Problem::ticket_expired())
        } else {
            Ok(grant)
        }
    }
}
