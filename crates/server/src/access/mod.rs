//! Who is calling, and what they may do: the admin token, `[tokens.NAME]`, and tickets.

mod config;
mod tickets;

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
pub use config::Scope;
pub(crate) use config::{TokenConfig, parse_origin};
use jiff::Timestamp;
use onceward_core::Pattern;
use subtle::ConstantTimeEq;
pub(crate) use tickets::Tickets;
use tokio_util::sync::CancellationToken;

use crate::http::Problem;

/// The admin token's, which no configured one can have.
const ADMIN: &str = "";

pub(crate) struct Token {
    scope: Scope,
    /// Cancelled when a reload changes the token, or the server stops.
    pub revoked: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Tokens(Vec<Arc<Token>>);

/// What one request may do. One with a ticket never gets to a route that writes.
#[derive(Clone)]
pub(crate) struct Grant {
    pub token: Arc<Token>,
    ticket: Option<Arc<tickets::Claims>>,
}

impl Tokens {
    /// Ends the subscriptions of those that are gone or changed.
    pub fn succeed(&self, scopes: Vec<Scope>, admin_secret: &str, stopping: &CancellationToken) -> Self {
        let everything = vec![Pattern::new("*")];
        let admin = Scope {
            name: ADMIN.into(),
            secret: admin_secret.into(),
            read: everything.clone(),
            append: everything.clone(),
            query: everything,
        };
        let tokens = scopes.into_iter().chain([admin]).map(|scope| {
            match self.0.iter().find(|token| token.scope == scope) {
                Some(unchanged) => unchanged.clone(),
                None => Arc::new(Token { scope, revoked: stopping.child_token() }),
            }
        });
        Self(tokens.collect())
    }

    pub fn revoke_all_but(&self, next: &Self) {
        let gone = self.0.iter().filter(|token| !next.0.iter().any(|kept| Arc::ptr_eq(kept, token)));
        gone.for_each(|token| token.revoked.cancel());
    }

    pub fn grant(&self, secret: &str) -> Option<Grant> {
        let token =
            self.0.iter().find(|token| token.scope.secret.as_bytes().ct_eq(secret.as_bytes()).into())?;
        Some(Grant { token: token.clone(), ticket: None })
    }
}

impl Grant {
    /// What it may read.
    pub fn readable(&self) -> &[Pattern] {
        self.ticket.as_ref().map_or(&self.token.scope.read, |claims| &claims.read)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.ticket.as_ref().map(|claims| claims.expires)
    }

    pub fn time_left(&self) -> Duration {
        self.expires().map_or(Duration::MAX, |expires| {
            expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
        })
    }

    /// A `*` in `streams` needs the right to all that it stands for.
    pub fn must_read(&self, streams: &str) -> Result<(), Problem> {
        // The token may have been narrowed since it made the ticket.
        let is_allowed =
            [self.readable(), &self.token.scope.read].iter().all(|patterns| covers(patterns, streams));
        let mend = match (streams.ends_with('*'), &self.ticket) {
            (true, _) => "keep to the streams in its `read`, for the log with a stream_prefix",
            (false, Some(_)) => "ask for a ticket that names it",
            (false, None) => "add that to its `read`",
        };
        self.check(is_allowed, || format!("read {streams:?}"), mend)
    }

    pub fn must_append(&self, stream: &str) -> Result<(), Problem> {
        let is_allowed = covers(&self.token.scope.append, stream);
        self.check(is_allowed, || format!("append to {stream:?}"), "use a token whose `append` covers it")
    }

    /// A projection's name alone covers all of its queries.
    pub fn must_query(&self, projection: &str, query: &str) -> Result<(), Problem> {
        let (path, allowed) = (format!("{projection}/{query}"), &self.token.scope.query);
        let is_allowed = self.ticket.is_none() && (covers(allowed, &path) || covers(allowed, projection));
        self.check(is_allowed, || format!("query {path:?}"), "use a token whose `query` covers it")
    }

    pub fn must_be_admin(&self) -> Result<(), Problem> {
        self.check(
            self.ticket.is_none() && self.token.scope.name == ADMIN,
            || "call this route".into(),
            "use the admin token",
        )
    }

    fn check(&self, is_allowed: bool, what: impl FnOnce() -> String, mend: &str) -> Result<(), Problem> {
        is_allowed.ok_or_else(|| {
            let who = if self.ticket.is_some() {
                "this ticket".into()
            } else {
                format!("the token {}", self.token.scope.name)
            };
            Problem::new(StatusCode::FORBIDDEN, "forbidden", format!("{who} may not {}; {mend}", what()))
        })
    }
}

fn covers(patterns: &[Pattern], streams: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(streams))
}
