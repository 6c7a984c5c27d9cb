//! Finding a text in a payload, however the sender has escaped it.

use memchr::{memchr, memchr2, memmem::Finder};
use serde_json::Value;

/// JSON in a form in JSON is three.
const MAX_LAYERS: usize = 3;

#[derive(Clone)]
pub(super) struct Needle(Finder<'static>);

impl Needle {
    pub fn new(text: &str) -> Self {
        Self(Finder::new(text).into_owned())
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.is_under(MAX_LAYERS, bytes)
    }

    fn is_under(&self, layers: usize, bytes: &[u8]) -> bool {
        let Some(layers) = layers.checked_sub(1) else { return self.0.find(bytes).is_some() };
        let in_json = || serde_json::from_slice(bytes).is_ok_and(|value| self.is_in_value(layers, &value));
        let in_form = || {
            url::form_urlencoded::parse(bytes)
                .any(|(name, value)| [name, value].iter().any(|text| self.is_under(layers, text.as_bytes())))
        };
        self.0.find(bytes).is_some()
            || (memchr(b'\\', bytes).is_some() && in_json())
            || (memchr2(b'%', b'+', bytes).is_some() && in_form())
    }

    fn is_in_value(&self, layers: usize, value: &Value) -> bool {
        match value {
            Value::String(text) => self.is_under(layers, text.as_bytes()),
            Value::Array(items) => items.iter().any(|item| self.is_in_value(layers, item)),
            Value::Object(members) => members
                .iter()
                .any(|(name, item)| self.is_under(layers, name.as_bytes()) || self.is_in_value(layers, item)),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_under_the_escapes_of_json_and_of_forms() {
        let needle = Needle::new("zoë a/b");
        for body in [
            r#"{"a":"zoë a/b"}"#,
            r#"{"a":["zo\u00EB a\/b"]}"#,
            "a=1&b=zo%C3%AB+a%2Fb",
            "payload=%7B%22a%22%3A%22zo%5Cu00eb%20a/b%22%7D",
            r#"{"a":"{\"b\":\"zo\\u00eb a/b\"}"}"#,
        ] {
            assert!(needle.is_in(body.as_bytes()), "{body}");
        }
        assert!(!needle.is_in(br#"{"a":"zo\u00ea a/b+%20"}"#));
    }
}
