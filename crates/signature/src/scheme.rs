//! What a scheme can say.

use std::time::Duration;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD},
};
use serde::Deserialize;

use crate::{SCHEMES, providers::STANDARD};

#[derive(Debug, PartialEq, Eq)]
pub struct Scheme {
    pub name: &'static str,
    pub conventions: Conventions,
    /// How far a signed time may be from ours, unless the user says otherwise.
    pub tolerance: Duration,
    pub handshake: Option<Handshake>,
    pub(crate) method: Method,
    pub(crate) key_format: KeyFormat,
    pub(crate) signed: &'static [Part],
    /// In each list of header names, the first that is present is read and the last is written.
    pub(crate) signature_headers: &'static [&'static str],
    /// What stands between the entries of the signature header, where it may carry several.
    pub(crate) separator: Option<char>,
    pub(crate) prefix: &'static str,
    pub(crate) encoding: Encoding,
    pub(crate) timestamp: TimestampAt,
    pub(crate) id_headers: &'static [&'static str],
    pub(crate) type_header: Option<&'static str>,
    /// An older HMAC-SHA1 header and its prefix: written for the consumers that still read it, and never trusted.
    pub(crate) legacy_sha1: Option<(&'static str, &'static str)>,
}

/// Where a provider puts the facts about an event, in the syntax of a source's `id`, `type` and `stream`.
#[derive(Debug, PartialEq, Eq)]
pub struct Conventions {
    pub id: &'static [&'static str],
    pub kind: &'static [&'static str],
    /// Joined to the type with a dot, where it is present.
    pub kind_refinement: &'static [&'static str],
    pub stream: &'static [&'static str],
    /// Headers that start with one of these describe the event, and travel with it.
    pub descriptive_headers: &'static [&'static str],
    /// The form field that holds the JSON when the body is a form.
    pub json_form_field: Option<&'static str>,
    /// A body is an array, and each element an event.
    pub comes_in_batches: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    Slack,
    Zoom,
    Meta,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Hmac(Hash),
    EcdsaP256,
    /// The header is the secret itself.
    Token,
    Unchecked,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hash {
    Sha1,
    #[default]
    Sha256,
    Sha512,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyFormat {
    /// The secret's own bytes.
    #[default]
    Text,
    Hex,
    Base64,
    /// Base64 after `whsec_` (optional), `whpk_` or `whsk_`.
    #[serde(skip)]
    StandardWebhooks,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Id,
    Timestamp,
    Body,
    Url,
    /// Twilio's: a form's fields in order, or for another body nothing, since the URL then has its hash.
    Fields,
    Text(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TimestampAt {
    Nowhere,
    Header(&'static [&'static str]),
    /// An entry of the signature header, with this prefix.
    Entry(&'static str),
    /// A member of the body, in milliseconds. Its copy in a header is not signed.
    Member {
        name: &'static str,
        copied_to: &'static str,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    #[default]
    Hex,
    Base64,
    Base64url,
    #[serde(skip)]
    Plain,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no scheme {0:?}; use one of {names}, or describe one as hmac", names = SCHEMES.map(|scheme| scheme.name).join(", "))]
pub struct UnknownScheme(String);

impl Scheme {
    /// Standard Webhooks.
    pub const STANDARD: &'static Self = &STANDARD;

    pub fn named(name: &str) -> Result<&'static Self, UnknownScheme> {
        let found = SCHEMES.into_iter().find(|scheme| scheme.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownScheme(name.to_owned()))
    }

    pub fn signs_time(&self) -> bool {
        self.timestamp != TimestampAt::Nowhere
    }

    pub fn signs_url(&self) -> bool {
        self.signed.contains(&Part::Url)
    }

    pub fn signs_body(&self) -> bool {
        !self.signed.is_empty()
    }

    pub fn needs_secret(&self) -> bool {
        self.method != Method::Unchecked
    }

    pub fn signature_header(&self) -> Option<&'static str> {
        self.signature_headers.last().copied()
    }

    /// Every header that signing puts a signature in.
    pub fn signing_headers(&self) -> impl Iterator<Item = &'static str> {
        self.signature_header().into_iter().chain(self.legacy_sha1.map(|(header, _)| header))
    }

    /// The header that carries an event's id, where the body does not.
    pub fn id_header(&self) -> Option<&'static str> {
        self.id_headers.last().copied()
    }

    /// The header that carries an event's type, where the body does not.
    pub fn type_header(&self) -> Option<&'static str> {
        self.type_header
    }

    /// Whether signing sets this header, which must be in lower case.
    pub fn owns_header(&self, name: &str) -> bool {
        self.id_headers.contains(&name) || self.is_part_of_signature(name)
    }

    /// Such a header is never kept or passed on.
    pub fn is_part_of_signature(&self, name: &str) -> bool {
        let is_time = match self.timestamp {
            TimestampAt::Header(names) => names.contains(&name),
            TimestampAt::Member { copied_to, .. } => copied_to == name,
            _ => false,
        };
        is_time
            || self.signature_headers.contains(&name)
            || self.legacy_sha1.is_some_and(|(header, _)| header == name)
    }

    /// The signed bytes, in pieces.
    pub(crate) fn pieces<'a>(&self, facts: Facts<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.signed.iter().map(move |part| match part {
            Part::Id => facts.id,
            Part::Timestamp => facts.timestamp.as_bytes(),
            Part::Body | Part::Fields => facts.body,
            Part::Url => facts.url.as_bytes(),
            Part::Text(text) => text.as_bytes(),
        })
    }
}

/// What a scheme may sign.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub id: &'a [u8],
    pub timestamp: &'a str,
    pub url: &'a str,
    pub body: &'a [u8],
}

impl Encoding {
    pub(crate) fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Hex => hex::encode(bytes),
            Self::Base64 => BASE64.encode(bytes),
            Self::Base64url => URL_SAFE_NO_PAD.encode(bytes),
            Self::Plain => String::from_utf8_lossy(bytes).into(),
        }
    }

    pub(crate) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64.decode(text).ok(),
            Self::Base64url => URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok(),
            Self::Plain => Some(text.into()),
        }
    }
}
