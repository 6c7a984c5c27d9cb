//! Errors, as RFC 9457 problem details with a stable `code`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use onceward_delivery::Stopped;
use onceward_net::{PROBLEM_TYPE, problem};
use onceward_store::StoreError;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    members: Value,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    /// `detail` names the cause and the mend.
    pub fn new(status: StatusCode, code: &str, detail: impl ToString) -> Self {
        Self { status, members: problem(status, code, &detail.to_string()), header: None }
    }

    pub fn bad_request(code: &str, detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    /// Nothing is wrong with the request, and it should be sent again.
    pub fn unavailable(code: &str, detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).with_header(header::RETRY_AFTER, "5")
    }

    pub fn ticket_expired() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "ticket_expired", "the ticket has expired; ask for a new one")
    }

    pub fn find<'a, T>(kind: &str, all: &'a BTreeMap<Arc<str>, T>, name: &str) -> Result<&'a T, Self> {
        let detail = || format!("there is no such {kind}; use one of {:?}", Vec::from_iter(all.keys()));
        all.get(name).ok_or_else(|| Self::new(StatusCode::NOT_FOUND, &format!("unknown_{kind}"), detail()))
    }

    /// As another node gave it.
    pub fn from_json(members: Value) -> Self {
        let status = members["status"].as_u64().and_then(|status| StatusCode::from_u16(status as u16).ok());
        let status = status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        Self {
            status,
            members,
            header: (status == StatusCode::SERVICE_UNAVAILABLE).then_some((header::RETRY_AFTER, "5")),
        }
    }

    pub fn is_passing(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn is_stopping(&self) -> bool {
        self.members["code"] == "stopping"
    }

    pub fn into_json(self) -> Value {
        self.members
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
            (self.status, [(header::CONTENT_TYPE, PROBLEM_TYPE)], self.members.to_string()).into_response();
        response
            .headers_mut()
            .extend(self.header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Pruned { after } => Self::new(StatusCode::GONE, "pruned", error).with("after", after),
            _ => Self::unavailable("store_unavailable", error),
        }
    }
}

impl From<Stopped> for Problem {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable("stopping", stopped)
    }
}
