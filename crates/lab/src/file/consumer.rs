//! `[consumer]`

use std::time::Duration;

use onceward_config::{ConfigError, Text};
use onceward_signature::Description;
use reqwest::Url;
use serde::Deserialize;

use super::Reader;
use crate::signer::Signer;

const MIN_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    url: Text,
    scheme: Text,
    hmac: Option<Description>,
    secret: Option<Text>,
    public_url: Option<Text>,
    start: Option<String>,
    kill: Option<String>,
    ready: Option<Text>,
    start_timeout: Option<Text>,
    timeout: Option<Text>,
    settle: Option<Text>,
    deadline: Option<Text>,
    dedupe_wait: Option<Text>,
    version: Option<String>,
}

pub struct ConsumerSettings {
    pub url: Url,
    pub signer: Signer,
    pub start: Option<String>,
    pub kill: Option<String>,
    pub ready: Option<Url>,
    pub start_timeout: Duration,
    pub timeout: Duration,
    pub settle: Duration,
    /// How long nothing may happen before a missing effect counts as lost.
    pub deadline: Duration,
    pub dedupe_wait: Option<Duration>,
    pub version: Option<String>,
}

impl Section {
    pub(super) fn read(&self, reader: &mut Reader) -> Result<ConsumerSettings, ConfigError> {
        let file = reader.file;
        let scheme = file.scheme(&self.scheme, self.hmac.as_ref())?;
        let secret =
            self.secret.as_ref().map(|secret| file.check(secret, |text| file.resolve(text))).transpose()?;
        if let Some(secret) = &secret {
            reader.secrets.add(secret);
            reader
                .secrets
                .add(secret.strip_prefix("whsec_").filter(|rest| rest.len() >= 16).unwrap_or_default());
        }
        let url = reader.fixed_url(&self.url)?;
        let signed_url =
            file.public_url(self.public_url.as_ref(), scheme)?.unwrap_or_else(|| url.to_string());
        let seconds =
            |text: &Option<Text>, default| file.duration(text.as_ref(), Duration::from_secs(default));
        let settle = seconds(&self.settle, 1)?;
        Ok(ConsumerSettings {
            url,
            signer: file.check(self.secret.as_ref().unwrap_or(&self.scheme), |_| {
                Signer::new(scheme, secret.as_deref(), &signed_url)
            })?,
            start: self.start.clone(),
            kill: self.kill.clone(),
            ready: self.ready.as_ref().map(|url| reader.fixed_url(url)).transpose()?,
            start_timeout: seconds(&self.start_timeout, 120)?,
            timeout: seconds(&self.timeout, 10)?,
            settle,
            deadline: file.duration(self.deadline.as_ref(), MIN_DEADLINE.max(settle * 5))?,
            dedupe_wait: self.dedupe_wait.is_some().then(|| seconds(&self.dedupe_wait, 0)).transpose()?,
            version: self.version.clone(),
        })
    }
}

impl ConsumerSettings {
    pub fn address(&self) -> String {
        format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or_default()
        )
    }

    pub fn can_kill(&self) -> bool {
        self.start.is_some() || self.kill.is_some()
    }
}
