//! Calling the API.

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    http::{Method, Request, StatusCode, header},
};
use serde::{Serialize, de::DeserializeOwned};
use subtle::ConstantTimeEq;
use tower::ServiceExt;

pub struct Api {
    router: Router,
    token: String,
}

/// The API's own words.
pub struct Refusal {
    pub status: StatusCode,
    pub detail: String,
}

impl Refusal {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string() }
    }
}

impl Api {
    pub fn new(router: Router, token: &str) -> Self {
        Self { router, token: token.into() }
    }

    pub fn is_token(&self, text: &str) -> bool {
        self.token.as_bytes().ct_eq(text.trim().as_bytes()).into()
    }

    /// `path` follows `/v1/`, with its names encoded.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refusal> {
        parse(&self.bytes(path).await?)
    }

    pub async fn bytes(&self, path: &str) -> Result<Bytes, Refusal> {
        self.call(Method::GET, path, Body::empty()).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, order: impl Serialize) -> Result<T, Refusal> {
        parse(&self.call(Method::POST, path, serde_json::json!(order).to_string().into()).await?)
    }

    async fn call(&self, method: Method, path: &str, body: Body) -> Result<Bytes, Refusal> {
        let request = Request::builder()
            .method(method)
            .uri(format!("/v1/{path}"))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token));
        let Ok(response) = self
            .router
            .clone()
            .oneshot(request.body(body).map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?)
            .await;
        let (status, body) =
            (response.status(), to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default());
        if status.is_success() {
            return Ok(body);
        }
        Err(Refusal::new(status, parse::<serde_json::Value>(&body)?["detail"].as_str().unwrap_or_default()))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json).map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}
