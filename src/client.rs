//! How a command finds the running gateway and calls it.

use std::{
    env,
    error::Error,
    iter,
    net::{Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use onceward_config::parse_http_url;
use onceward_server::{Locations, Origin, Overrides, token};
use reqwest::{Method, RequestBuilder, Url, redirect};
use serde::de::DeserializeOwned;

use crate::{
    exit::Usage,
    output::{printable, say},
};

/// For work that goes through the whole store.
pub const NO_HURRY: Duration = Duration::from_hours(7 * 24);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the gateway")]
pub struct Remote {
    /// The gateway's address [default: `listen` in the configuration]
    #[arg(long, env = "ONCEWARD_URL", hide_env_values = true)]
    url: Option<String>,
    /// The configuration that the gateway runs on [default: onceward.toml, if there is one]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's store, beside which its token is kept unless ONCEWARD_TOKEN is set
    #[arg(long, value_name = "FILE")]
    store: Option<String>,
    /// Print JSON
    #[arg(long, help_heading = "Options")]
    pub json: bool,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    json: bool,
}

/// The gateway did not answer, or cannot now. It may come back.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

/// A read met pruned events, and can go on after this offset.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Pruned {
    pub after: u64,
    detail: String,
}

impl Remote {
    pub fn connect(&self) -> Result<Client> {
        let origin = self.config.clone().map_or(Origin::Default, Origin::File);
        let overrides = Overrides { listen: None, port: env::var("PORT").ok(), store: self.store.clone() };
        let base = match &self.url {
            Some(url) => url.clone(),
            None => {
                let mut address = Locations::load(&origin, &overrides)?.listen;
                if address.ip().is_unspecified() {
                    address.set_ip(if address.is_ipv4() {
                        Ipv4Addr::LOCALHOST.into()
                    } else {
                        Ipv6Addr::LOCALHOST.into()
                    });
                }
                format!("http://{address}")
            }
        };
        let token = match token::from_environment() {
            Some(token) => token,
            None => {
                let path = token::path(&Locations::load(&origin, &overrides)?.store);
                let mend = format!(
                    "run this in the gateway's folder, give its --config or --store, or set {}",
                    token::VARIABLE
                );
                let cause = |cause| Usage(format!("no admin token in {}{cause}; {mend}", path.display()));
                token::read(&path)
                    .map_err(|error| cause(format!(" ({error})")))?
                    .ok_or_else(|| cause(String::new()))?
            }
        };
        let base = parse_http_url(&base).map_err(|cause| Usage(format!("--url: {cause}")))?;
        Ok(Client { http: http_client(&base, Duration::from_secs(90))?, base, token, json: self.json })
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.parse(&self.call_for_text(request).await?)
    }

    /// Prints the gateway's own answer under `--json`, and otherwise leaves the printing to `show`.
    pub async fn call_and_print<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        show: impl FnOnce(&T) -> std::io::Result<()>,
    ) -> Result<T> {
        let text = self.call_for_text(request).await?;
        let answer = self.parse(&text)?;
        if self.json { say!("{text}") } else { show(&answer) }?;
        Ok(answer)
    }

    async fn call_for_text(&self, request: RequestBuilder) -> Result<String> {
        Ok(self.open(request).await?.text().await.map_err(|error| self.unreachable(&error))?)
    }

    pub fn unreachable(&self, error: &reqwest::Error) -> Unreachable {
        let origin = self.base.origin().ascii_serialization();
        Unreachable(format!(
            "no answer from {origin}: {}; start the gateway, or give its --url",
            root_cause(error)
        ))
    }

    /// Gives an answer that is a success, with its body still to be read.
    pub async fn open(&self, request: RequestBuilder) -> Result<reqwest::Response> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let (origin, status) = (self.base.origin().ascii_serialization(), response.status());
        if status.is_success() {
            return Ok(response);
        }
        let text = response.text().await.map_err(|error| self.unreachable(&error))?;
        let problem: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let refusal = match problem["detail"].as_str() {
            Some(detail) => printable(detail),
            None => format!("{origin} answered {status}; check that it is the gateway"),
        };
        if let Some(after) = problem["after"].as_u64() {
            bail!(Pruned { after, detail: refusal });
        }
        if status.is_server_error() { bail!(Unreachable(refusal)) } else { bail!(refusal) }
    }

    fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        let origin = self.base.origin().ascii_serialization();
        serde_json::from_str(text)
            .map_err(|_| anyhow!("{origin} does not answer as this release's gateway does; check --url"))
    }
}

pub fn http_client(url: &Url, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().timeout(timeout).redirect(redirect::Policy::none()).no_proxy();
    // Plain HTTP must work on a machine that has no certificates installed.
    if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) }.build()
}

/// The outer errors repeat the URL, which may hold a secret.
pub fn root_cause(error: &reqwest::Error) -> String {
    iter::successors(error.source(), |&error| error.source())
        .last()
        .map_or("the request failed".into(), ToString::to_string)
}
