//! Error pages and crash output often echo a request or the environment, and we quote them in logs and reports.

use std::{cmp::Reverse, iter};

use percent_encoding::percent_decode_str;
use url::Url;

/// Shorter header and query values, such as `https`, are too common as words to be hidden.
const MIN_VALUE_BYTES: usize = 6;
/// A path segment or user name this long is taken for a token.
const MIN_TOKEN_BYTES: usize = 16;
const EXCERPT_CHARS: usize = 300;

/// Text that must not be shown.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Longest first, so that none breaks up another.
    hidden: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
        // Some JSON encoders escape slashes.
        let forms = [secret.to_owned(), decoded.replace('/', "\\/"), decoded];
        self.hidden.extend(forms.into_iter().filter(|form| !form.is_empty()));
        self.hidden.sort_by(|one, other| (Reverse(one.len()), one).cmp(&(Reverse(other.len()), other)));
        self.hidden.dedup();
    }

    /// Each word of a header's value, such as `Bearer TOKEN` or `session=TOKEN`.
    pub fn add_words(&mut self, value: &str) {
        value
            .split([' ', ';', ',', '='])
            .filter(|word| word.len() >= MIN_VALUE_BYTES)
            .for_each(|word| self.add(word));
    }

    pub fn add_url(&mut self, url: &Url) {
        let query = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').map_or(pair, |pair| pair.1));
        let tokens =
            url.path().split('/').chain([url.username()]).filter(|text| text.len() >= MIN_TOKEN_BYTES);
        let credential = url.password().unwrap_or(url.username());
        query
            .filter(|value| value.len() >= MIN_VALUE_BYTES)
            .chain(tokens)
            .chain([credential])
            .for_each(|text| self.add(text));
    }

    pub fn redact(&self, text: &str) -> String {
        self.hidden.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }

    /// The start of a body, redacted and on one line.
    pub fn excerpt(&self, body: &[u8]) -> String {
        let text = self.redact(&String::from_utf8_lossy(body));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        words.flat_map(|word| iter::once(' ').chain(word.chars())).skip(1).take(EXCERPT_CHARS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_in_each_form_that_an_echo_gives_it() {
        let mut secrets = Secrets::default();
        secrets.add_url(&"https://user-token@host/hooks/a-long-path-token?key=query%2Fkey".parse().unwrap());
        secrets.add_words("session=cookie-value; secure");
        let echo = br"user-token  /hooks/a-long-path-token query%2Fkey query/key query\/key cookie-value";
        assert_eq!(
            secrets.excerpt(echo),
            "[redacted] /hooks/[redacted] [redacted] [redacted] [redacted] [redacted]"
        );
    }
}
