//! A `[guards.NAME]` section.

use std::{fs, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    uri::{Authority, Scheme},
};
use onceward_config::{
    BreakerConfig, ConfigError, File, Spanned, Text, Value, parse_address, parse_http_url,
};
use onceward_core::breaker::Policy;
use onceward_net::client::{self, Client};
use serde::Deserialize;

use crate::upload::Upload;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUTS: u32 = 10;
const DEFAULT_CONCURRENCY: usize = 256;
const DEFAULT_MAX_AGE: Duration = Duration::from_hours(1);
const MAX_STATIC_BYTES: u64 = 25 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuardConfig {
    listen: Text,
    upstream: Text,
    timeout: Option<Text>,
    idle_timeout: Option<Text>,
    concurrency: Option<Spanned<usize>>,
    fallback: Option<Spanned<Value>>,
    max_age: Option<Text>,
    cache_megabytes: Option<Spanned<usize>>,
    #[serde(default)]
    breaker: BreakerConfig,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StaticConfig {
    status: Option<u16>,
    file: String,
    content_type: Option<String>,
    writes: Option<bool>,
}

pub struct Settings {
    pub name: Arc<str>,
    pub listen: SocketAddr,
    /// Scheme, host and port.
    pub origin: String,
    pub(crate) upstream: Upstream,
    pub(crate) client: Client<Upload>,
    pub(crate) timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) concurrency: usize,
    pub(crate) fallback: Fallback,
    pub(crate) breaker: Policy,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Upstream {
    pub scheme: Scheme,
    pub authority: Authority,
    pub host: HeaderValue,
    /// Goes before each request's path.
    pub base: String,
}

pub(crate) enum Fallback {
    None,
    LastGood { max_age: Duration, max_bytes: usize },
    Static { status: StatusCode, content_type: HeaderValue, body: Bytes, answers_writes: bool },
}

impl GuardConfig {
    pub fn build(&self, name: &str, file: &File) -> Result<Settings, ConfigError> {
        let listen = file.check(&self.listen, |text| parse_address(&file.resolve(text)?))?;
        let upstream = file.check(&self.upstream, |text| upstream(&file.resolve(text)?, listen))?;
        let timeout = file.duration(self.timeout.as_ref(), DEFAULT_TIMEOUT)?;
        Ok(Settings {
            name: name.into(),
            listen,
            origin: format!("{}://{}", upstream.scheme, upstream.authority),
            client: file.check(&self.upstream, |_| client::build(upstream.scheme == Scheme::HTTPS))?,
            upstream,
            timeout,
            idle_timeout: file.duration(self.idle_timeout.as_ref(), timeout * IDLE_TIMEOUTS)?,
            concurrency: file.number(self.concurrency.as_ref(), 1..=16_384, DEFAULT_CONCURRENCY)?,
            fallback: self.fallback(file)?,
            breaker: self.breaker.build(timeout, file)?,
        })
    }

    fn fallback(&self, file: &File) -> Result<Fallback, ConfigError> {
        if self.fallback.as_ref().and_then(|value| value.get_ref().as_str()) == Some("last-good") {
            let max_bytes =
                file.number(self.cache_megabytes.as_ref(), 1..=65_536, 64)?.saturating_mul(1 << 20);
            return Ok(Fallback::LastGood {
                max_age: file.duration(self.max_age.as_ref(), DEFAULT_MAX_AGE)?,
                max_bytes,
            });
        }
        let fallback = self
            .fallback
            .as_ref()
            .map(|value| file.check(value, |value| fixed_answer(value, file)))
            .transpose()?;
        match self.max_age.as_ref().map(Spanned::span).or(self.cache_megabytes.as_ref().map(Spanned::span)) {
            Some(span) => {
                Err(file.error(span, r#"this belongs to fallback = "last-good"; add that, or remove this"#))
            }
            None => Ok(fallback.unwrap_or(Fallback::None)),
        }
    }
}

fn upstream(text: &str, listen: SocketAddr) -> Result<Upstream, String> {
    let url = parse_http_url(text)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("an upstream has no user, password or query; callers send their own".into());
    }
    let own = ["localhost".to_owned(), listen.ip().to_string(), "127.0.0.1".to_owned()];
    if url.port_or_known_default() == Some(listen.port()) && own.iter().any(|own| url.host_str() == Some(own))
    {
        return Err("the guard would call itself; give the dependency's own address".into());
    }
    let unusable = "the URL cannot be used; write it as in http://127.0.0.1:9000";
    Ok(Upstream {
        scheme: url.scheme().parse().map_err(|_| unusable)?,
        authority: url.authority().parse().map_err(|_| unusable)?,
        host: url.authority().parse().map_err(|_| unusable)?,
        base: url.path().trim_end_matches('/').to_owned(),
    })
}

fn fixed_answer(value: &Value, file: &File) -> Result<Fallback, String> {
    let StaticConfig { status, file: name, content_type, writes } = value.clone().try_into().map_err(|_| {
        r#"this is no fallback; write "last-good", or { status = 200, file = "answer.json" } with optional content_type and writes"#
    })?;
    let status = StatusCode::from_u16(status.unwrap_or(200))
        .ok()
        .filter(|status| (200..600).contains(&status.as_u16()));
    let path = file.beside(&name);
    let unreadable = |error| format!("{} cannot be read: {error}", path.display());
    if fs::metadata(&path).map_err(unreadable)?.len() > MAX_STATIC_BYTES {
        return Err(format!("{} is over 25 MiB; give a smaller file", path.display()));
    }
    let usual = match Path::new(&name.to_lowercase()).extension().and_then(|extension| extension.to_str()) {
        Some("json") => "application/json",
        Some("html") => "text/html; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
        Some("xml") => "application/xml",
        _ => "application/octet-stream",
    };
    let bytes = fs::read(&path).map_err(unreadable)?;
    // JSON parsers refuse a byte order mark, and editors add one unasked.
    let body = if usual == "application/json" {
        onceward_config::read_text(&path).map_err(unreadable)?.into()
    } else {
        bytes.into()
    };
    Ok(Fallback::Static {
        // A write that failed must not look done, unless the user says that it is only a query.
        answers_writes: writes.unwrap_or(status.is_some_and(|status| status.as_u16() >= 400)),
        status: status.ok_or("the fallback's `status` is out of range; give one from 200 to 599")?,
        content_type: content_type
            .as_deref()
            .unwrap_or(usual)
            .parse()
            .map_err(|_| "`content_type` has a control character; remove it")?,
        body,
    })
}
