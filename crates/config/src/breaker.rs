//! `breaker = { … }`, as destinations and guards take it.

use std::time::Duration;

use onceward_core::breaker::Policy;
use serde::Deserialize;
use toml::Spanned;

use crate::{ConfigError, File, Text};

const COOLDOWN_GROWTH: u32 = 6;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BreakerConfig {
    consecutive: Option<Spanned<u32>>,
    failures: Option<Spanned<u32>>,
    ratio: Option<Spanned<f64>>,
    window: Option<Text>,
    cooldown: Option<Text>,
    max_cooldown: Option<Text>,
}

impl BreakerConfig {
    /// `call_timeout` is the longest that a call, and so a probe, should take.
    pub fn build(&self, call_timeout: Duration, file: &File) -> Result<Policy, ConfigError> {
        let usual = Policy::default();
        let cooldown = file.duration(self.cooldown.as_ref(), usual.cooldown)?;
        let max_cooldown = file.duration(self.max_cooldown.as_ref(), cooldown * COOLDOWN_GROWTH)?;
        if let Some(text) = self.max_cooldown.as_ref().filter(|_| max_cooldown < cooldown) {
            return Err(file
                .error(text.span(), "`max_cooldown` is shorter than `cooldown`; make it as long at least"));
        }
        if let Some(ratio) = self.ratio.as_ref().filter(|ratio| !(0.0..=1.0).contains(ratio.get_ref())) {
            return Err(file.error(
                ratio.span(),
                "`ratio` is a share of all calls; give a number from 0 to 1, as in 0.5",
            ));
        }
        Ok(Policy {
            consecutive: file.number(self.consecutive.as_ref(), 1..=u32::MAX, usual.consecutive)?,
            failures: file.number(self.failures.as_ref(), 1..=u32::MAX, usual.failures)?,
            ratio: self.ratio.as_ref().map_or(usual.ratio, |ratio| *ratio.get_ref()),
            window: file.duration(self.window.as_ref(), usual.window)?,
            cooldown,
            max_cooldown,
            probe_timeout: call_timeout + Duration::from_secs(1),
        })
    }
}
