//! Finding a text in a payload, however the sender has escaped it.

use memchr::{memchr, memchr2, memmem::Finder};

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
        let in_form = || {
            url::form_urlencoded::parse(bytes)
                .any(|(name, value)| [name, value].iter().any(|text| self.is_under(layers, text.as_bytes())))
        };
        self.0.find(bytes).is_some()
            || (memchr(b'\\', bytes).is_some() && self.is_under(layers, &unescaped(bytes)))
            || (memchr2(b'%', b'+', bytes).is_some() && in_form())
    }
}

/// Undoes JSON's escapes wherever they stand. A parser would give up on a body that is not quite JSON.
fn unescaped(mut rest: &[u8]) -> Vec<u8> {
    let unit = |bytes: &[u8]| {
        u16::from_str_radix(str::from_utf8(bytes.strip_prefix(br"\u")?.get(..4)?).ok()?, 16).ok()
    };
    let mut plain = Vec::with_capacity(rest.len());
    loop {
        let units = Vec::from_iter(rest.chunks(6).map_while(unit));
        plain.extend(String::from_utf16_lossy(&units).as_bytes());
        let (byte, after) = match &rest[units.len() * 6..] {
            [] => return plain,
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b'r', after @ ..] => (b'\r', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        plain.push(byte);
        rest = after;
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
            r#"{"cut":"\ud83d"} {"a":"zo\u00eb a/b"#,
            "a=1&b=zo%C3%AB+a%2Fb",
            "payload=%7B%22a%22%3A%22zo%5Cu00eb%20a/b%22%7D",
            r#"{"a":"{\"b\":\"zo\\u00eb a/b\"}"}"#,
        ] {
            assert!(needle.is_in(body.as_bytes()), "{body}");
        }
        assert!(!needle.is_in(br#"{"a":"zo\u00ea a/b+%20"}"#));
    }
}
