//! What keeps one trial's events and effects apart from every other's.

use uuid::Uuid;

const KEY_LENGTH: usize = 12;

/// Never drawn from the seed: a second run must not meet the rows of the first.
#[derive(Debug, Clone)]
pub struct Identity {
    pub key: String,
    /// Fits a 32-bit column, and has too many digits to be met by chance.
    pub number: u32,
    /// For each part of the story, the id of schemes that carry one in a header.
    pub deliveries: Vec<String>,
}

impl Identity {
    pub fn fresh(parts: usize) -> Self {
        // Lower case and no punctuation, so that it passes unchanged through SQL, URLs, shells and mail.
        let letters = std::iter::repeat_with(|| fastrand::digit(36)).take(KEY_LENGTH - 1);
        Self {
            key: std::iter::once('k').chain(letters).collect(),
            number: fastrand::u32(100_000_000..1_000_000_000),
            deliveries: (0..parts).map(|_| Uuid::new_v4().to_string()).collect(),
        }
    }

    /// What `{{id}}` stands for in a part of the story.
    pub fn id(&self, part: usize) -> String {
        format!("{}e{part:02}", self.key)
    }

    /// `text` must be in lower case.
    pub fn is_mentioned_in(&self, text: &str) -> bool {
        text.contains(&self.key)
            || self.deliveries.iter().any(|delivery| text.contains(delivery))
            || self.numbers_in(text).next().is_some()
    }

    fn numbers_in(&self, text: &str) -> impl Iterator<Item = usize> {
        let digits = self.number.to_string();
        let found: Vec<_> = text.match_indices(&digits).map(|(at, _)| at).collect();
        found.into_iter().filter(move |&at| {
            let is_digit = |c: char| c.is_ascii_digit();
            !text[..at].ends_with(is_digit) && !text[at + digits.len()..].starts_with(is_digit)
        })
    }

    /// Puts the placeholders back, so that two trials' values can be compared.
    pub fn normalise(&self, text: &str) -> String {
        let mut text = text.replace(&self.key, "{{key}}").replace(&self.key.to_uppercase(), "{{KEY}}");
        for (part, delivery) in self.deliveries.iter().enumerate() {
            text = text.replace(delivery, &format!("{{{{key}}}}e{part:02}"));
        }
        text.replace(&self.number.to_string(), "{{n}}")
    }
}

/// Normalised text, with the events' ids made alike too.
pub fn without_event_ids(text: &str, parts: usize) -> String {
    (0..parts).fold(text.to_owned(), |text, part| text.replace(&format!("{{{{key}}}}e{part:02}"), "{{id}}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_trials_read_alike_once_normalised() {
        let row = |it: &Identity| {
            it.normalise(&format!("pi_{} {} {} {}", it.key, it.id(1), it.number, it.deliveries[0]))
        };
        assert_eq!(row(&Identity::fresh(2)), row(&Identity::fresh(2)));
        assert_eq!(without_event_ids(&row(&Identity::fresh(2)), 2), "pi_{{key}} {{id}} {{n}} {{id}}");
    }

    #[test]
    fn a_longer_number_is_no_mention() {
        let identity = Identity::fresh(1);
        assert!(identity.is_mentioned_in(&format!("order #{}.", identity.number)));
        assert!(!identity.is_mentioned_in(&format!("at 17{}", identity.number)));
    }
}
