//! The API, for what is not the load.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::server::{Server, TOKEN};

pub struct Api(reqwest::Client, String);

impl Api {
    pub fn of(server: &Server) -> Self {
        Self(
            reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            format!("http://{}/v1/", server.address),
        )
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        self.call(self.0.get(format!("{}{path}", self.1))).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> T {
        self.call(self.0.post(format!("{}{path}", self.1)).json(&body)).await
    }

    async fn call<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> T {
        request.bearer_auth(TOKEN).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }
}
