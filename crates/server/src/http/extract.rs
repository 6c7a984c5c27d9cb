//! axum's extractors, refusing with problem details.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::Problem;
use crate::app::App;

/// The one name in a route's path, or a tuple of several.
pub(super) struct Name<T = Arc<str>>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Name<T> {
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

/// A JSON body, whatever its `Content-Type`. No body at all stands for `{}`.
pub(super) struct Order<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Order<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        let (body, _share) = app.budget.read(request.into_body()).await?;
        let order = serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { &body });
        order.map(Self).map_err(|error| {
            Problem::bad_request(
                "invalid_json",
                format!("the body cannot be read: {error}; /openapi.json describes it"),
            )
        })
    }
}
