//! An event as its provider would send it, or as a forger would.

use http::{HeaderMap, HeaderValue, Method, header};
use jiff::Timestamp;
use onceward_signature::{BadKey, Keys, Message, Scheme};
use reqwest::Url;

use crate::{report::Signature, schedule::Manner, sender::Request};

/// Far outside any provider's tolerance.
const STALE_SECONDS: i64 = 24 * 3600;

pub struct Signer {
    right: Keys,
    wrong: Keys,
}

pub struct Event {
    /// For schemes that carry the id in a header, unless `headers` has one.
    pub delivery: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Signer {
    /// `url` is the one to sign, for a scheme that does.
    pub fn new(scheme: &'static Scheme, secret: Option<&str>, url: &str) -> Result<Self, BadKey> {
        let right = Keys::for_signing(scheme, secret)?.at(url);
        Ok(Self { wrong: right.impostor(), right })
    }

    pub fn scheme(&self) -> &'static Scheme {
        self.right.scheme()
    }

    pub fn request(&self, url: &Url, event: Event, manner: Manner) -> Request {
        let Event { delivery, mut headers, body } = event;
        let body = if manner == Manner::Respaced { respace(&body) } else { body };
        let timestamp =
            Timestamp::now().as_second() - if manner == Manner::Stale { STALE_SECONDS } else { 0 };
        let (kind, body) = self.scheme().dress(body.into_bytes(), timestamp);
        let mut signed = body.clone();
        // The signature is of the other bytes, so the body that arrives has its full effect if it gets through.
        if let (Manner::Tampered, Some(byte)) =
            (manner, signed.iter_mut().rfind(|byte| byte.is_ascii_alphanumeric()))
        {
            *byte = if *byte == b'1' { b'2' } else { b'1' };
        } else if manner == Manner::Tampered {
            signed.push(b'1');
        }
        // A token says nothing of the body, so there the nearest thing to tampering is a wrong one.
        let keys =
            if manner == Manner::WrongKey || (manner == Manner::Tampered && !self.scheme().signs_body()) {
                &self.wrong
            } else {
                &self.right
            };
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        let mut url = url.clone();
        if let Some(query) =
            keys.sign(&Message { id: &delivery, kind: "", timestamp, body: &signed }, &mut headers)
        {
            url.set_query(Some(&query));
        }
        if manner == Manner::Unsigned {
            self.scheme().signing_headers().for_each(|name| _ = headers.remove(name));
        }
        Request { method: Method::POST, url, headers, body: body.into() }
    }

    /// The id that a consumer would deduplicate on, where the scheme has one.
    pub fn event_id(&self, event: &Event) -> Option<String> {
        if let Some(name) = self.scheme().id_header() {
            let given = event.headers.get(name).and_then(|value| value.to_str().ok());
            return Some(given.unwrap_or(&event.delivery).to_owned());
        }
        let body: serde_json::Value = serde_json::from_str(&event.body).ok()?;
        let id = self.scheme().conventions.id.iter().find_map(|pointer| body.pointer(pointer))?;
        Some(id.as_str().map_or_else(|| id.to_string(), str::to_owned))
    }
}

impl From<Manner> for Signature {
    fn from(manner: Manner) -> Self {
        match manner {
            Manner::Unsigned => Self::Missing,
            Manner::WrongKey | Manner::Tampered => Self::Invalid,
            Manner::Stale => Self::Stale,
            _ => Self::Valid,
        }
    }
}

/// The same JSON in other bytes. Letters and digits stay, so that a search for the key still finds it.
fn respace(json: &str) -> String {
    let (mut out, mut in_string, mut chars) = (String::new(), false, json.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => out.extend([c].into_iter().chain(chars.next())),
            '/' if in_string => out.push_str("\\/"),
            _ if in_string && (c == '.' || !c.is_ascii()) => {
                out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
            ':' | ',' if !in_string => out.extend([' ', c, ' ', ' ']),
            _ => out.push(c),
        }
        in_string ^= c == '"';
    }
    out + "\n"
}

#[cfg(test)]
mod tests {
    use onceward_signature::{DEFAULT_TOLERANCE, Refusal, SCHEMES};
    use serde_json::Value;

    use super::*;

    const BODY: &str = r#"{"id":"evt_1","type":"a.b","note":"\"é😀\\ a/b, c: d","n":[1.5,2]}"#;

    #[test]
    fn respacing_changes_the_bytes_and_not_the_value() {
        let respaced = respace(BODY);
        assert!(respaced.contains(r#""type" :  "a\u002eb""#) && respaced.is_ascii(), "{respaced}");
        assert_eq!(
            serde_json::from_str::<Value>(&respaced).unwrap(),
            serde_json::from_str::<Value>(BODY).unwrap()
        );
    }

    #[test]
    fn a_verifier_finds_each_request_to_be_what_the_report_calls_it() {
        use Manner::*;
        let private = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        for scheme in SCHEMES.into_iter().filter(|scheme| scheme.needs_secret()) {
            let signer = Signer::new(
                scheme,
                Some(if scheme.name == "sendgrid" { &private } else { "whsec_c2VjcmV0" }),
                "http://127.0.0.1/",
            )
            .unwrap();
            for manner in [Plain, Respaced, Unsigned, WrongKey, Tampered, Stale] {
                let event = Event { delivery: "one".into(), headers: HeaderMap::new(), body: BODY.into() };
                let Request { headers, body, url, .. } =
                    signer.request(&"http://127.0.0.1/".parse().unwrap(), event, manner);
                let found = match signer.right.verify_with_query(
                    url.query().unwrap_or_default(),
                    &headers,
                    &body,
                    Timestamp::now().as_second(),
                    DEFAULT_TOLERANCE,
                ) {
                    Ok(_) if manner == Stale && !scheme.signs_time() => Signature::Stale,
                    Ok(_) => Signature::Valid,
                    Err(Refusal::Missing(_)) => Signature::Missing,
                    Err(Refusal::Invalid(_)) => Signature::Invalid,
                    Err(Refusal::Stale(_)) => Signature::Stale,
                };
                assert_eq!(found, manner.into(), "{} {manner:?}", scheme.name);
                assert_eq!(
                    headers.contains_key("x-hub-signature"),
                    ["github", "meta"].contains(&scheme.name) && manner != Unsigned
                );
            }
        }
    }
}
