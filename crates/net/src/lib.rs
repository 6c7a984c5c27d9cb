//! The HTTP plumbing that the gateway, its destinations and its guards share.

pub mod client;
pub mod listener;
mod takeover;

use http::StatusCode;
use serde_json::{Value, json};
pub use takeover::Takeover;

pub const PROBLEM_TYPE: &str = "application/problem+json";

/// RFC 9457 problem details. `code` is stable, and `detail` names the cause and the mend.
pub fn problem(status: StatusCode, code: &str, detail: &str) -> Value {
    json!({"type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "code": code, "detail": detail})
}
