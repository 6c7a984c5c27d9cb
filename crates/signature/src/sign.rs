//! Signing.

use http::{HeaderMap, HeaderValue};

use crate::{
    Keys,
    keys::{ED25519_PREFIX, Key, mac},
    scheme::TimestampAt,
};

#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    /// Used where the scheme carries the id in a header and `headers` has none yet.
    pub id: &'a str,
    /// The same, for the type.
    pub kind: &'a str,
    /// Unix time in seconds.
    pub timestamp: i64,
    pub body: &'a [u8],
}

impl Keys {
    /// Adds every header that the provider would: with each secret where the scheme carries several signatures,
    /// and with the first where it carries one.
    pub fn sign(&self, message: &Message, headers: &mut HeaderMap) {
        let scheme = self.scheme;
        for (name, text) in [(scheme.id_header(), message.id), (scheme.type_header, message.kind)] {
            if let (Some(name), Ok(value), false) = (name, HeaderValue::from_str(text), text.is_empty()) {
                headers.entry(name).or_insert(value);
            }
        }
        let id = scheme.id_header().and_then(|name| headers.get(name).cloned());
        let timestamp = message.timestamp.to_string();
        let pieces =
            || scheme.pieces(id.as_ref().map_or(&[], HeaderValue::as_bytes), &timestamp, message.body);

        let mut entries = Vec::new();
        match scheme.timestamp {
            TimestampAt::Nowhere => {}
            TimestampAt::Header(names) => set(headers, names, timestamp.clone()),
            TimestampAt::Entry(prefix) => entries.push(format!("{prefix}{timestamp}")),
        }
        let signing = if scheme.separator.is_some() { &self.keys[..] } else { &self.keys[..1] };
        for key in signing {
            match key {
                Key::Shared { sha256, sha1 } => {
                    entries.push(
                        [scheme.prefix, &scheme.encoding.encode(mac(sha256, pieces()).as_ref())].concat(),
                    );
                    if let Some((name, prefix)) = scheme.legacy_sha1 {
                        set(headers, &[name], [prefix, &hex::encode(mac(sha1, pieces()))].concat());
                    }
                }
                Key::Ed25519 { private: Some(pair), .. } => {
                    let signature = pair.sign(&pieces().collect::<Vec<_>>().concat());
                    entries.push([ED25519_PREFIX, &scheme.encoding.encode(signature.as_ref())].concat());
                }
                Key::Ed25519 { private: None, .. } => {}
            }
        }
        set(
            headers,
            scheme.signature_headers,
            entries.join(scheme.separator.unwrap_or(' ').encode_utf8(&mut [0; 4])),
        );
    }
}

fn set(headers: &mut HeaderMap, names: &[&'static str], text: String) {
    let value = HeaderValue::try_from(text).expect("digits, hex and base64 fit in a header");
    headers.insert(names[names.len() - 1], value);
}
