//! Errors, as RFC 9457 problem details with a stable `code`.

use std::time::Duration;

use axum::{
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use onceward_delivery::Stopped;
use onceward_store::StoreError;
use serde::Serialize;
use serde_json::{Value, json};

const CONTENT_TYPE: &str = "application/problem+json";

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    members: Value,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    /// `detail` names the cause and the mend.
    pub fn new(status: StatusCode, code: &str, detail: impl ToString) -> Self {
        let (title, detail) = (status.canonical_reason(), detail.to_string());
        let members = json!({"type": "about:blank", "title": title, "status": status.as_u16(), "code": code, "detail": detail});
        Self { status, members, header: None }
    }

    pub fn bad_request(code: &str, detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    /// Nothing is wrong with the request, and it should be sent again.
    pub fn unavailable(code: &str, detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).with_header(header::RETRY_AFTER, "5")
    }

    pub fn detail(&self) -> &str {
        self.members["detail"].as_str().unwrap_or_default()
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.members[name] = json!(value);
        self
    }

    pub fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(header::CONTENT_TYPE, CONTENT_TYPE)], self.members.to_string()).into_response();
        response
            .headers_mut()
            .extend(self.header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::unavailable("store_unavailable", error)
    }
}

impl From<Stopped> for Problem {
    fn from(_: Stopped) -> Self {
        Self::unavailable("stopping", "the server is stopping or reloading; try again")
    }
}

/// Written straight to the socket, as there is no request yet to answer.
pub(crate) fn slow_head_response(allowed: Duration) -> Vec<u8> {
    let detail = format!("the headers did not arrive within {} s; send the request again", allowed.as_secs());
    let body = Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", detail).members.to_string();
    let head = format!("content-type: {CONTENT_TYPE}\r\ncontent-length: {}\r\nconnection: close", body.len());
    format!("HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n{body}").into_bytes()
}
