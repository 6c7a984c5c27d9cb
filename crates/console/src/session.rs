//! Who is looking. The cookie is a signed time and never the token, since browsers send it to every port of a host.

use std::{collections::BTreeMap, sync::Arc};

use askama::Template;
use aws_lc_rs::hmac;
use axum::{
    body::Bytes,
    extract::{FromRequestParts, RawQuery, State},
    http::{HeaderMap, HeaderName, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use crate::{Console, api::Api, pages::render, text::Text};

const SESSION_SECONDS: i64 = 12 * 3600;
pub const NOTICE: &str = "onceward-notice";

/// A request from someone who has logged in.
pub struct Visit {
    console: Arc<Console>,
    /// Each form carries it, and another site cannot know it.
    pub proof: String,
    /// The page's own path and query.
    pub here: String,
    /// What came of the last action, and whether that is bad.
    pub notice: Option<(String, bool)>,
}

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    back: &'a str,
    error: Option<&'a str>,
}

/// A form's or a query's fields. One that is absent is empty.
pub struct Fields(BTreeMap<String, Vec<String>>);

impl Fields {
    pub fn parse(text: &[u8]) -> Self {
        let mut fields = BTreeMap::<_, Vec<_>>::new();
        form_urlencoded::parse(text)
            .into_owned()
            .for_each(|(name, value)| fields.entry(name).or_default().push(value));
        Self(fields)
    }

    pub fn of_query(RawQuery(query): RawQuery) -> Self {
        Self::parse(query.unwrap_or_default().as_bytes())
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, name: &str) -> &str {
        self.all(name).first().map_or("", String::as_str)
    }

    /// Only a page of ours.
    pub fn back(&self) -> &str {
        Some(self.get("back"))
            .filter(|path| path.starts_with("/console/") && path.bytes().all(|byte| byte.is_ascii_graphic()))
            .unwrap_or("/")
    }
}

impl Console {
    fn sign(&self, purpose: &str, text: &str) -> String {
        hex::encode(hmac::sign(&self.session_key, format!("{purpose} {text}").as_bytes()))
    }

    /// Its own, so that two gateways on one host do not log each other out.
    fn cookie_name(&self) -> String {
        format!("onceward-{:.8}", self.sign("name", ""))
    }

    fn session<'a>(&self, headers: &'a HeaderMap, now: Timestamp) -> Option<&'a str> {
        let (claim, mac) = cookie(headers, &self.cookie_name())?.rsplit_once('.')?;
        let is_fresh = claim.split_once('.')?.0.parse().is_ok_and(|expires: i64| expires > now.as_second());
        (bool::from(self.sign("session", claim).as_bytes().ct_eq(mac.as_bytes())) && is_fresh)
            .then_some(claim)
    }
}

fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| str::from_utf8(value.as_bytes()).ok())
        .flat_map(|line| line.split(';'));
    pairs.filter_map(|pair| pair.trim().split_once('=')).find(|pair| pair.0 == name).map(|pair| pair.1)
}

pub fn set_cookie(name: &str, value: &str, seconds: i64) -> [(HeaderName, String); 1] {
    [(header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax"))]
}

/// Another port of the same host is "same-site", and is no more ours than any other site.
pub fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin")
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Redirect;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Redirect> {
        let here = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let back = if parts.method.is_safe() && here != "/" {
            format!("?back={}", here.encoded())
        } else {
            String::new()
        };
        let session = console
            .session(&parts.headers, Timestamp::now())
            .ok_or_else(|| Redirect::to(&format!("/console/login{back}")))?;
        let notice = cookie(&parts.headers, NOTICE).and_then(|text| text.split_once('.'));
        let notice =
            notice.map(|(kind, text)| (percent_decode_str(text).decode_utf8_lossy().into(), kind == "bad"));
        Ok(Self { console: console.clone(), proof: console.sign("form", session), here: here.into(), notice })
    }
}

impl Visit {
    pub fn api(&self) -> &Api {
        &self.console.api
    }

    pub fn sent(&self, fields: &Fields) -> bool {
        self.proof.as_bytes().ct_eq(fields.get("proof").as_bytes()).into()
    }

    pub fn log_out(&self) -> Response {
        (set_cookie(&self.console.cookie_name(), "", 0), Redirect::to("/console/login")).into_response()
    }
}

pub async fn form(query: RawQuery) -> Response {
    render(&Login { back: Fields::of_query(query).back(), error: None })
}

pub async fn log_in(State(console): State<Arc<Console>>, headers: HeaderMap, body: Bytes) -> Response {
    let fields = Fields::parse(&body);
    if is_from_elsewhere(&headers) || !console.api.is_token(fields.get("token")) {
        return (
            StatusCode::UNAUTHORIZED,
            render(&Login { back: fields.back(), error: Some("That is not the admin token.") }),
        )
            .into_response();
    }
    let claim =
        format!("{}.{}", Timestamp::now().as_second() + SESSION_SECONDS, uuid::Uuid::new_v4().simple());
    let is_secure =
        headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let value =
        format!("{claim}.{}{}", console.sign("session", &claim), if is_secure { "; Secure" } else { "" });
    (set_cookie(&console.cookie_name(), &value, SESSION_SECONDS), Redirect::to(fields.back())).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_and_cannot_be_extended() {
        let console = Console {
            api: Api::new(Default::default(), ""),
            session_key: hmac::Key::new(hmac::HMAC_SHA256, b"key"),
        };
        let holds = |claim, second| {
            let cookie =
                format!("a=b; {}={claim}.{}", console.cookie_name(), console.sign("session", "100.x"));
            console
                .session(
                    &HeaderMap::from_iter([(header::COOKIE, cookie.parse().unwrap())]),
                    Timestamp::constant(second, 0),
                )
                .is_some()
        };
        assert_eq!([holds("100.x", 99), holds("100.x", 100), holds("200.x", 99)], [true, false, false]);
    }
}
