//! axum's extractors, refusing with problem details.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::Problem;

/// The one name in a route's path.
pub(super) struct Name(pub Arc<str>);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(name)) => Ok(Self(name)),
            Err(_) => Err(Problem::bad_request(
                "invalid_name",
                "the name in the path is not UTF-8; percent-encode it as UTF-8",
            )),
        }
    }
}

pub(super) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(invalid_query(
                rejection.body_text().trim_start_matches("Failed to deserialize query string: "),
            )),
        }
    }
}

pub(super) fn invalid_query(cause: &str) -> Problem {
    Problem::bad_request("invalid_query", format!("the query cannot be read: {cause}"))
}
