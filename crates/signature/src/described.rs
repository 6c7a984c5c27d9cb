//! The scheme `hmac`, which the user describes.

use std::sync::Mutex;

use http::HeaderName;
use serde::Deserialize;

use crate::{
    Scheme,
    providers::{BODY_HMAC, GUESSED},
    scheme::{Conventions, Encoding, Hash, KeyFormat, Method, Part, TimestampAt},
};

/// Schemes live as long as the process, so a reload takes the one that it made before.
static MADE: Mutex<Vec<(Description, &'static Scheme)>> = Mutex::new(Vec::new());

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Description {
    header: String,
    algorithm: Hash,
    encoding: Encoding,
    key: KeyFormat,
    prefix: String,
    signed: Option<String>,
    separator: Option<char>,
    timestamp: Option<String>,
    id_header: Option<String>,
}

impl Scheme {
    /// By its name, with a description if that is `hmac`.
    pub fn chosen(name: &str, description: Option<&Description>) -> Result<&'static Self, String> {
        let description = match (name.eq_ignore_ascii_case("hmac"), description) {
            (true, Some(description)) => description,
            (true, None) => {
                return Err(
                    r#"the scheme hmac needs its description; add hmac = { header = "X-Signature" }"#.into(),
                );
            }
            (false, Some(_)) => {
                return Err(
                    r#"`hmac` goes only with scheme = "hmac"; check how that is spelled, or remove `hmac`"#
                        .into(),
                );
            }
            (false, None) => return Self::named(name).map_err(|error| error.to_string()),
        };
        let mut made = MADE.lock().expect("no holder panics");
        if let Some((_, scheme)) = made.iter().find(|(known, _)| known == description) {
            return Ok(scheme);
        }
        let scheme = Box::leak(description.build().map_err(|cause| format!("in `hmac`, {cause}"))?.into());
        made.push((description.clone(), scheme));
        Ok(scheme)
    }
}

fn keep(text: &str) -> &'static str {
    text.to_owned().leak()
}

fn header(key: &str, name: &str) -> Result<&'static [&'static str], String> {
    let name: HeaderName = name.trim().parse().map_err(|_| format!("`{key}` must name a header"))?;
    Ok(vec![keep(name.as_str())].leak())
}

fn parts(mut rest: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while let Some((text, after)) = rest.split_once('{') {
        let (word, after) = after.split_once('}').unwrap_or_default();
        parts.push(Part::Text(keep(text)));
        parts.push(match word {
            "body" => Part::Body,
            "timestamp" => Part::Timestamp,
            "id" => Part::Id,
            "url" => Part::Url,
            _ => return Err("`signed` has other braces than {body}, {timestamp}, {id} and {url}".into()),
        });
        rest = after;
    }
    parts.push(Part::Text(keep(rest)));
    Ok(parts)
}

impl Description {
    fn build(&self) -> Result<Scheme, String> {
        let signed = parts(self.signed.as_deref().unwrap_or("{body}"))?;
        let timestamp = match self.timestamp.as_ref().map(|place| place.split_once(':')) {
            None => TimestampAt::Nowhere,
            Some(Some(("header", name))) => TimestampAt::Header(header("timestamp", name)?),
            Some(Some(("entry", prefix))) if self.separator.is_some() => TimestampAt::Entry(keep(prefix)),
            _ => return Err(
                r#"`timestamp` is "header:NAME", or with a `separator` "entry:PREFIX", such as "entry:t=""#
                    .into(),
            ),
        };
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii() && !c.is_control());
        for (is_so, mend) in [
            (signed.contains(&Part::Body), "`signed` must hold {body}, or anyone could change it"),
            (
                signed.contains(&Part::Timestamp) == self.timestamp.is_some(),
                "`timestamp` and {timestamp} in `signed` go together; give both",
            ),
            (!signed.contains(&Part::Id) || self.id_header.is_some(), "{id} in `signed` needs `id_header`"),
            (
                is_plain(&format!(
                    "{}{}{}",
                    self.prefix,
                    self.separator.unwrap_or(' '),
                    self.timestamp.as_deref().unwrap_or_default()
                )),
                "`prefix`, `separator` and `timestamp` must be plain ASCII",
            ),
        ] {
            is_so.ok_or(mend)?;
        }
        let id_headers = self.id_header.as_ref().map(|name| header("id_header", name)).transpose()?;
        let id = id_headers.map_or(GUESSED.id, |names| vec![keep(&format!("header:{}", names[0]))].leak());
        Ok(Scheme {
            name: "hmac",
            conventions: Conventions { id, descriptive_headers: id_headers.unwrap_or_default(), ..GUESSED },
            method: Method::Hmac(self.algorithm),
            key_format: self.key,
            signed: signed.leak(),
            signature_headers: header("header", &self.header)?,
            separator: self.separator,
            prefix: keep(&self.prefix),
            encoding: self.encoding,
            timestamp,
            id_headers: id_headers.unwrap_or(&["webhook-id"]),
            ..BODY_HMAC
        })
    }
}
