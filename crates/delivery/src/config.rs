//! A `[destinations.NAME]` section.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use onceward_config::{
    BreakerConfig, ConfigError, File, List, Spanned, Text, Value, parse_duration, parse_http_url,
};
use onceward_core::{
    API_SOURCE, Filter, Pattern, RetrySchedule,
    scheduler::{Limits, OnExhausted, Policy},
};
use onceward_signature::{Description, Keys, Scheme};
use serde::Deserialize;

use crate::{Target, brokers::MAX_CHANNELS, message::Stamp, target::Transport};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_CONCURRENCY: usize = 64;
const MAX_CONCURRENCY: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DestinationConfig {
    pub(crate) url: Text,
    sources: Spanned<List>,
    secrets: Option<Spanned<List>>,
    pub(crate) exchange: Option<Text>,
    pub(crate) routing_key: Option<Text>,
    pub(crate) topic: Option<Text>,
    pub(crate) sasl: Option<Text>,
    pub(crate) ca_file: Option<Text>,
    scheme: Option<Text>,
    hmac: Option<Description>,
    public_url: Option<Text>,
    types: Option<Spanned<List>>,
    #[serde(default)]
    headers: BTreeMap<String, Text>,
    start: Option<Start>,
    timeout: Option<Text>,
    concurrency: Option<Spanned<usize>>,
    retry: Option<Spanned<List>>,
    #[serde(default)]
    on_exhausted: OnExhausted,
    rate_limit: Option<Spanned<Value>>,
    #[serde(default)]
    breaker: BreakerConfig,
}

/// Where a new destination begins in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Beginning,
    Now,
}

/// What a destination needs to know of a source in the same file.
#[derive(Debug, Clone, Copy)]
pub struct KnownSource<'a> {
    pub name: &'a str,
    /// Its types are `event.action`, where people write `event`.
    pub refines_types: bool,
}

pub struct Destination {
    pub name: Arc<str>,
    pub policy: Policy,
    pub limits: Limits,
    /// One of its sources has types such as `event.action`.
    pub refines_types: bool,
    pub start: Option<Start>,
    pub target: Target,
}

impl DestinationConfig {
    pub fn build(&self, name: &str, known: &[KnownSource], file: &File) -> Result<Destination, ConfigError> {
        let mut filter = self.filter(known, file)?;
        let refines_types =
            known.iter().any(|source| source.refines_types && filter.takes_source(source.name));
        if refines_types {
            filter.cover_refinements();
        }
        let timeout = file.duration(self.timeout.as_ref(), DEFAULT_TIMEOUT)?;
        let target = self.target(timeout, file)?;
        let most =
            if matches!(target.transport, Transport::Amqp(_)) { MAX_CHANNELS } else { MAX_CONCURRENCY };
        let concurrency = file.number(self.concurrency.as_ref(), 1..=most, DEFAULT_CONCURRENCY)?;
        let interval = self.rate_limit.as_ref().map(|rate| file.check(rate, interval)).transpose()?;
        let limits = Limits { concurrency, interval, breaker: self.breaker.build(timeout, file)? };
        let waits = |list: &List| list.0.iter().map(|wait| parse_duration(wait)).collect::<Result<_, _>>();
        let retry = self.retry.as_ref().map(|list| file.check(list, waits).map(RetrySchedule));
        let policy = Policy {
            filter,
            concurrency,
            retry: retry.transpose()?.unwrap_or_default(),
            on_exhausted: self.on_exhausted,
        };
        Ok(Destination { name: name.into(), policy, limits, refines_types, start: self.start, target })
    }

    fn target(&self, timeout: Duration, file: &File) -> Result<Target, ConfigError> {
        let url = file.check(&self.url, |text| file.resolve(text))?;
        let scheme =
            self.scheme.as_ref().map(|scheme| file.scheme(scheme, self.hmac.as_ref())).transpose()?;
        let scheme = scheme
            .map_or_else(|| file.check(&self.url, |_| Scheme::chosen("standard", self.hmac.as_ref())), Ok)?;
        let secrets =
            self.secrets.as_ref().map(|list| file.resolve_all(list)).transpose()?.unwrap_or_default();
        let keys = self
            .secrets
            .as_ref()
            .map(|list| file.check(list, |_| Keys::for_signing(scheme, &secrets)))
            .transpose()?;
        let keys = keys.or_else(|| Keys::new(scheme, &secrets).ok());
        let signed_url =
            file.public_url(self.public_url.as_ref(), scheme)?.unwrap_or_else(|| url.trim().into());
        let keys = keys.map(|keys| keys.at(&signed_url));
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let (name, value) = file.check(value, |value| header(scheme, name, &file.resolve(value)?))?;
            headers.insert(name, value);
        }
        if let Some((origin, transport)) = self.broker(url.trim(), timeout, file)? {
            return Ok(Target { origin, stamp: Stamp { headers, keys }, timeout, transport });
        }
        file.check(&self.url, |_| {
            let url = parse_http_url(&url)?;
            let keys = keys.ok_or(
                r#"`secrets` is missing, and deliveries over HTTP are signed; add secrets = ["env:NAME"]"#,
            )?;
            Target::http(url, headers, keys, &secrets, timeout)
        })
    }

    fn filter(&self, known: &[KnownSource], file: &File) -> Result<Filter, ConfigError> {
        let names: Vec<_> = known.iter().map(|source| source.name).chain([API_SOURCE]).collect();
        let sources = file.sources(&self.sources, &names)?;
        let types = self.types.as_ref().map(|types| {
            file.check(types, |List(types)| match types.is_empty() {
                true => Err("`types` is empty; list the types to deliver, or remove it to deliver all"),
                false => Ok(types.iter().map(Pattern::new).collect()),
            })
        });
        Ok(Filter { sources, types: types.transpose()?.unwrap_or_default(), ..Filter::default() })
    }
}

/// The time between sends that a rate such as `"100/s"` or `"20/10m"` leaves.
fn interval(rate: &Value) -> Result<Duration, &'static str> {
    let parsed = rate.as_str().and_then(|text| text.split_once('/')).and_then(|(count, period)| {
        let period = parse_duration(period).or_else(|_| parse_duration(&format!("1{period}"))).ok()?;
        period.checked_div(count.trim().parse().ok()?)
    });
    parsed
        .filter(|interval| !interval.is_zero())
        .ok_or(r#"this is not a rate; write a number and a unit, as in "100/s" or "20/m""#)
}

fn header(scheme: &Scheme, name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed: HeaderName =
        name.parse().map_err(|_| format!("{name:?} is not a header's name; use letters, digits and -"))?;
    let lower = parsed.as_str();
    let is_ours = lower.starts_with("onceward-")
        || scheme.owns_header(lower)
        || ["webhook-id", "content-length", "transfer-encoding", "connection"].contains(&lower);
    if is_ours {
        return Err(format!("Onceward sets the header {name} itself; remove it"));
    }
    let value = value
        .parse()
        .map_err(|_| format!("the value of {name} has a line break or control character; remove it"))?;
    Ok((parsed, value))
}
