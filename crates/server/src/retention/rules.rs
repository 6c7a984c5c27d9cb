//! `[retention]`: how long events and the trace are kept.

use std::{collections::BTreeMap, time::Duration};

use onceward_config::{ConfigError, File, Text, parse_duration};
use onceward_core::Pattern;
use serde::{Deserialize, Serialize};

const DEFAULT_TRACE: Duration = Duration::from_hours(30 * 24);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetentionConfig {
    trace: Option<Text>,
    #[serde(default)]
    streams: BTreeMap<String, Text>,
}

/// `None` is for ever.
pub type Age = Option<Duration>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub(super) trace: Age,
    pub(super) streams: Vec<(Pattern, Age)>,
}

impl RetentionConfig {
    pub fn build(&self, file: &File) -> Result<Retention, ConfigError> {
        let age = |text| {
            file.check(text, |text: &String| match &*file.resolve(text)? {
                "forever" => Ok(None),
                text => match parse_duration(text).map_err(|cause| format!(r#"{cause}, or "forever""#))? {
                    Duration::ZERO => {
                        Err(r#"0 would keep nothing; write "forever", or a time such as "30d""#.to_owned())
                    }
                    age => Ok(Some(age)),
                },
            })
        };
        let streams = self.streams.iter().map(|(pattern, text)| Ok((Pattern::new(pattern), age(text)?)));
        Ok(Retention {
            trace: self.trace.as_ref().map_or(Ok(Some(DEFAULT_TRACE)), age)?,
            streams: streams.collect::<Result<_, _>>()?,
        })
    }
}

impl Retention {
    /// The pattern that spells out the most decides, and of two such the one that keeps longer.
    pub(super) fn age_of(&self, stream: &str) -> Age {
        let matching = self.streams.iter().filter(|(pattern, _)| pattern.matches(stream));
        let spelt = |pattern: &Pattern| pattern.as_str().chars().filter(|&it| it != '*').count();
        matching.max_by_key(|(pattern, age)| (spelt(pattern), age.unwrap_or(Duration::MAX)))?.1
    }

    pub(super) fn ages(&self) -> impl Iterator<Item = Duration> {
        self.streams.iter().filter_map(|(_, age)| *age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_pattern_decides_and_a_tie_keeps_longer() {
        let rules = [("*", Some(1)), ("job:*", Some(2)), ("job:audit*", None), ("*:big", Some(3))];
        let streams =
            rules.map(|(pattern, age)| (Pattern::new(pattern), age.map(Duration::from_secs))).into();
        let retention = Retention { trace: None, streams };
        let ages = ["a", "job:1", "job:audit:1", "job:big"]
            .map(|stream| retention.age_of(stream).map(|age| age.as_secs()));
        assert_eq!(ages, [Some(1), Some(2), None, Some(3)]);
    }
}
