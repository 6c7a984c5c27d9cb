//! One request to the consumer, and what came of it.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, header};
use onceward_config::Secrets;
use reqwest::{Body, Client, Url, redirect};
use tokio::{
    sync::Barrier,
    time::{sleep, timeout},
};

use crate::{Inconclusive, report::Outcome, root_cause};

/// Time for the consumer to take in all of a racing request but its last byte.
const LINING_UP: Duration = Duration::from_millis(15);
/// A rival that could not connect never comes to the line.
const WAIT_FOR_RIVALS: Duration = Duration::from_millis(250);

pub struct Sender {
    pub client: Client,
    secrets: Secrets,
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Where racing requests wait for each other, and how long after that this one goes.
#[derive(Clone)]
pub struct Line {
    pub rivals: Arc<Barrier>,
    pub handicap: Duration,
}

pub struct Reply {
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub cause: Option<String>,
}

impl Sender {
    pub fn new(secrets: Secrets, needs_tls: bool) -> Result<Self, Inconclusive> {
        // A connection for each request, since a kept one may belong to a process that has since been killed.
        let builder =
            Client::builder().no_proxy().redirect(redirect::Policy::none()).pool_max_idle_per_host(0);
        let builder = builder
            .user_agent(concat!("onceward-lab/", env!("CARGO_PKG_VERSION")))
            .http1_title_case_headers();
        let client = if needs_tls { builder } else { builder.tls_certs_only([]) }.build();
        let client = client
            .map_err(|error| Inconclusive(format!("HTTPS cannot be set up: {}", root_cause(&error))))?;
        Ok(Self { client, secrets })
    }

    /// Requests that share a `line` each keep their last byte until all are that far.
    pub async fn send(&self, request: Request, patience: Duration, line: Option<Line>) -> Reply {
        let Request { method, url, mut headers, mut body } = request;
        let start = async |line: Line| {
            sleep(LINING_UP).await;
            _ = timeout(WAIT_FOR_RIVALS, line.rivals.wait()).await;
            if !line.handicap.is_zero() {
                sleep(line.handicap).await;
            }
        };
        let body = match line {
            Some(line) if !body.is_empty() => {
                headers.insert(header::CONTENT_LENGTH, body.len().into());
                let last = body.split_off(body.len() - 1);
                let last = stream::once(async move {
                    start(line).await;
                    last
                });
                Body::wrap_stream(stream::iter([body]).chain(last).map(io::Result::Ok))
            }
            Some(line) => {
                start(line).await;
                body.into()
            }
            None => body.into(),
        };
        match self.client.request(method, url).headers(headers).body(body).timeout(patience).send().await {
            Ok(mut answer) => {
                let status = answer.status();
                let start = answer.chunk().await.ok().flatten().filter(|_| !status.is_success());
                Reply {
                    outcome: if status.is_success() {
                        Outcome::Acknowledged
                    } else {
                        Outcome::NotAcknowledged
                    },
                    status: Some(status.as_u16()),
                    cause: start.map(|start| self.secrets.excerpt(&start)).filter(|cause| !cause.is_empty()),
                }
            }
            Err(error) if error.is_timeout() => {
                Reply { outcome: Outcome::TimedOut, status: None, cause: None }
            }
            Err(error) => Reply {
                outcome: if error.is_connect() { Outcome::NoConnection } else { Outcome::ConnectionLost },
                status: None,
                cause: Some(self.secrets.redact(&root_cause(&error))),
            },
        }
    }
}
