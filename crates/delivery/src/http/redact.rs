//! Error pages often echo the request, and the start of one goes into the trace and the log.

use std::cmp::Reverse;

use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

/// Shorter header and query values, such as `https`, are too common as words to be hidden.
const MIN_VALUE_BYTES: usize = 6;
/// A path segment this long is taken for a token.
const MIN_SEGMENT_BYTES: usize = 16;

pub(super) struct Redactor {
    /// Longest first, so that none breaks up another.
    hidden: Vec<String>,
}

impl Redactor {
    pub fn new(url: &Url, headers: &HeaderMap, secrets: &[String]) -> Self {
        let header_words = headers
            .values()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split([' ', ';']));
        let query_values = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').map_or(pair, |pair| pair.1));
        let values = header_words.chain(query_values).filter(|value| value.len() >= MIN_VALUE_BYTES);
        let segments = url.path().split('/').filter(|segment| segment.len() >= MIN_SEGMENT_BYTES);
        let written = values.chain(segments).chain(url.password()).chain(secrets.iter().map(String::as_str));
        let mut hidden: Vec<_> = written
            .flat_map(|text| [text.to_owned(), percent_decode_str(text).decode_utf8_lossy().into_owned()])
            .collect();
        hidden.sort_by_key(|text| Reverse(text.len()));
        Self { hidden }
    }

    pub fn redact(&self, text: &str, signature: Option<&HeaderValue>) -> String {
        let signature = signature.and_then(|value| value.to_str().ok()).unwrap_or_default();
        let signatures = signature.split([' ', ',', '=']).filter(|part| part.len() >= MIN_SEGMENT_BYTES);
        let hidden =
            self.hidden.iter().map(String::as_str).chain(signatures).filter(|secret| !secret.is_empty());
        hidden.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}
