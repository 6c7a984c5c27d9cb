//! Signing.

use std::{collections::BTreeMap, ops::Range};

use aws_lc_rs::rand::SystemRandom;
use http::{HeaderMap, HeaderValue, header};
use serde_json::value::RawValue;

use crate::{
    Keys, Scheme,
    keys::{ED25519_PREFIX, Key},
    scheme::{Facts, Hash, Method, Part, TimestampAt},
    twilio,
};

const FORM: &str = "application/x-www-form-urlencoded";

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

impl Scheme {
    /// For a body that a person wrote: its content type, and its bytes as the provider would send them.
    pub fn dress(&self, body: Vec<u8>, timestamp: i64) -> (&'static str, Vec<u8>) {
        match body.trim_ascii() {
            form if self.signed.contains(&Part::Fields)
                && !form.starts_with(b"{")
                && !form.starts_with(b"[") =>
            {
                (FORM, form.into())
            }
            _ => ("application/json", self.reshape(&body, timestamp).unwrap_or(body)),
        }
    }

    /// The body to sign and send, where the provider's SDK would refuse this one: a lone event of a batch goes into an
    /// array, and a time in the body is renewed.
    pub fn reshape(&self, body: &[u8], timestamp: i64) -> Option<Vec<u8>> {
        let (start, milliseconds) = (body.trim_ascii_start(), (timestamp.saturating_mul(1000)).to_string());
        match self.timestamp {
            _ if !start.starts_with(b"{") => None,
            _ if self.conventions.comes_in_batches => Some([b"[", body.trim_ascii(), b"]\r\n"].concat()),
            TimestampAt::Member { name, .. } => Some(match member(body, name) {
                Some(place) => [&body[..place.start], milliseconds.as_bytes(), &body[place.end..]].concat(),
                None => {
                    let comma = if start[1..].trim_ascii_start().starts_with(b"}") { "" } else { "," };
                    [format!(r#"{{"{name}":{milliseconds}{comma}"#).as_bytes(), &start[1..]].concat()
                }
            }),
            _ => None,
        }
    }
}

/// Where the value of a JSON object's member is.
pub(crate) fn member(body: &[u8], name: &str) -> Option<Range<usize>> {
    let value = serde_json::from_slice::<BTreeMap<String, &RawValue>>(body).ok()?.remove(name)?.get();
    let start = value.as_ptr().addr() - body.as_ptr().addr();
    Some(start..start + value.len())
}

impl Keys {
    /// Adds every header that the provider would: with each secret where the scheme carries several signatures,
    /// and with the first where it carries one. Gives the query that the request must have, if that is not the URL's own.
    pub fn sign(&self, message: &Message, headers: &mut HeaderMap) -> Option<String> {
        let scheme = self.scheme;
        for (name, text) in [(scheme.id_header(), message.id), (scheme.type_header, message.kind)] {
            if let (Some(name), Ok(value), false) = (name, HeaderValue::from_str(text), text.is_empty()) {
                headers.entry(name).or_insert(value);
            }
        }
        let (id, timestamp) =
            (scheme.id_header().and_then(|name| headers.get(name).cloned()), message.timestamp.to_string());
        let (query, fields) = if scheme.signed.contains(&Part::Fields) {
            self.fields_or_hash(message.body, headers)
        } else {
            (None, None)
        };
        let url = &self.url_with(query.as_deref().unwrap_or_default());
        let facts = Facts {
            id: id.as_ref().map_or(&[], HeaderValue::as_bytes),
            timestamp: &timestamp,
            url,
            body: fields.as_deref().unwrap_or(message.body),
        };

        let mut entries = Vec::new();
        match scheme.timestamp {
            TimestampAt::Nowhere => {}
            TimestampAt::Header(names) => set(headers, names, timestamp.clone()),
            TimestampAt::Entry(prefix) => entries.push(format!("{prefix}{timestamp}")),
            TimestampAt::Member { copied_to, .. } => set(headers, &[copied_to], format!("{timestamp}000")),
        }
        let (entry, whole) = (
            |prefix, bytes: &[u8]| format!("{prefix}{}", scheme.encoding.encode(bytes)),
            || Vec::from_iter(scheme.pieces(facts)).concat(),
        );
        for key in self.keys.iter().take(if scheme.separator.is_some() { usize::MAX } else { 1 }) {
            entries.extend(match (key, scheme.method) {
                (Key::Shared(key), Method::Hmac(hash)) => {
                    if let Some((name, prefix)) = scheme.legacy_sha1 {
                        set(
                            headers,
                            &[name],
                            [prefix, &hex::encode(key.mac(Hash::Sha1, scheme.pieces(facts)))].concat(),
                        );
                    }
                    Some(entry(scheme.prefix, key.mac(hash, scheme.pieces(facts)).as_ref()))
                }
                (Key::Shared(key), _) => Some(entry("", &key.bytes)),
                (Key::Ed25519 { private, .. }, _) => {
                    private.as_ref().map(|pair| entry(ED25519_PREFIX, pair.sign(&whole()).as_ref()))
                }
                (Key::P256 { private, .. }, _) => private
                    .as_ref()
                    .and_then(|pair| pair.sign(&SystemRandom::new(), &whole()).ok())
                    .map(|it| entry("", it.as_ref())),
            });
        }
        set(
            headers,
            scheme.signature_headers,
            entries.join(scheme.separator.unwrap_or(' ').encode_utf8(&mut [0; 4])),
        );
        query
    }

    /// The query to send, and what is signed after the URL.
    fn fields_or_hash(&self, body: &[u8], headers: &HeaderMap) -> (Option<String>, Option<Vec<u8>>) {
        if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(FORM.as_bytes()))
        {
            return (None, twilio::sorted_fields(body));
        }
        let own = self.url_with("").split_once('?').map(|(_, query)| format!("{query}&")).unwrap_or_default();
        (Some(format!("{own}{}={}", twilio::BODY_HASH, twilio::body_hash(body))), Some(Vec::new()))
    }
}

fn set(headers: &mut HeaderMap, names: &[&'static str], text: String) {
    if let Some(&name) = names.last() {
        headers.insert(name, HeaderValue::try_from(text).expect("no part of it has a control character"));
    }
}
