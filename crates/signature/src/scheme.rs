//! The providers' rules, as data.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};

#[derive(Debug, PartialEq, Eq)]
pub struct Scheme {
    pub name: &'static str,
    pub conventions: Conventions,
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
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum KeyFormat {
    /// The secret's own bytes.
    Text,
    /// Base64 after `whsec_` (optional), `whpk_` or `whsk_`.
    StandardWebhooks,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Id,
    Timestamp,
    Body,
    Text(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TimestampAt {
    Nowhere,
    Header(&'static [&'static str]),
    /// An entry of the signature header, with this prefix.
    Entry(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Hex,
    Base64,
}

pub static SCHEMES: [&Scheme; 3] = [&STANDARD, &STRIPE, &GITHUB];

static STANDARD: Scheme = Scheme {
    name: "standard",
    conventions: Conventions {
        // In the order of `id_headers`, so that the id which counts is the one that was signed.
        id: &["header:svix-id", "header:webhook-id"],
        kind: &["/type"],
        stream: &["/data/id"],
        ..NO_CONVENTIONS
    },
    key_format: KeyFormat::StandardWebhooks,
    signed: &[Part::Id, Part::Text("."), Part::Timestamp, Part::Text("."), Part::Body],
    signature_headers: &["svix-signature", "webhook-signature"],
    separator: Some(' '),
    prefix: "v1,",
    encoding: Encoding::Base64,
    timestamp: TimestampAt::Header(&["svix-timestamp", "webhook-timestamp"]),
    id_headers: &["svix-id", "webhook-id"],
    ..BODY_HMAC
};

static STRIPE: Scheme = Scheme {
    name: "stripe",
    conventions: Conventions {
        id: &["/id"],
        kind: &["/type"],
        stream: &["/data/object/id", "/related_object/id"],
        ..NO_CONVENTIONS
    },
    signed: &[Part::Timestamp, Part::Text("."), Part::Body],
    signature_headers: &["stripe-signature"],
    separator: Some(','),
    prefix: "v1=",
    timestamp: TimestampAt::Entry("t="),
    ..BODY_HMAC
};

static GITHUB: Scheme = Scheme {
    name: "github",
    conventions: Conventions {
        id: &["header:x-github-delivery"],
        kind: &["header:x-github-event"],
        kind_refinement: &["/action"],
        // Not the repository: one failing event would hold all of its others.
        stream: &["/pull_request/id", "/issue/id"],
        descriptive_headers: &["x-github-"],
        json_form_field: Some("payload"),
    },
    signature_headers: &["x-hub-signature-256"],
    prefix: "sha256=",
    id_headers: &["x-github-delivery"],
    type_header: Some("x-github-event"),
    legacy_sha1: Some(("x-hub-signature", "sha1=")),
    ..BODY_HMAC
};

const NO_CONVENTIONS: Conventions = Conventions {
    id: &[],
    kind: &[],
    kind_refinement: &[],
    stream: &[],
    descriptive_headers: &[],
    json_form_field: None,
};

/// HMAC-SHA256 of the body in hex, which most schemes start from.
const BODY_HMAC: Scheme = Scheme {
    name: "",
    conventions: NO_CONVENTIONS,
    key_format: KeyFormat::Text,
    signed: &[Part::Body],
    signature_headers: &[],
    separator: None,
    prefix: "",
    encoding: Encoding::Hex,
    timestamp: TimestampAt::Nowhere,
    id_headers: &[],
    type_header: None,
    legacy_sha1: None,
};

#[derive(Debug, thiserror::Error)]
#[error("there is no scheme {0:?}; use one of {names}", names = SCHEMES.map(|scheme| scheme.name).join(", "))]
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

    pub fn signature_header(&self) -> &'static str {
        self.signature_headers[self.signature_headers.len() - 1]
    }

    /// Every header that signing puts a signature in.
    pub fn signing_headers(&self) -> impl Iterator<Item = &'static str> {
        [self.signature_header()].into_iter().chain(self.legacy_sha1.map(|(header, _)| header))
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
        self.signature_headers.contains(&name)
            || self.id_headers.contains(&name)
            || matches!(self.timestamp, TimestampAt::Header(names) if names.contains(&name))
            || self.legacy_sha1.is_some_and(|(header, _)| header == name)
    }

    /// The signed bytes, in pieces.
    pub(crate) fn pieces<'a>(
        &self,
        id: &'a [u8],
        timestamp: &'a str,
        body: &'a [u8],
    ) -> impl Iterator<Item = &'a [u8]> {
        self.signed.iter().map(move |part| match part {
            Part::Id => id,
            Part::Timestamp => timestamp.as_bytes(),
            Part::Body => body,
            Part::Text(text) => text.as_bytes(),
        })
    }
}

impl Encoding {
    pub(crate) fn encode(&self, bytes: &[u8]) -> String {
        match self {
            Self::Hex => hex::encode(bytes),
            Self::Base64 => BASE64.encode(bytes),
        }
    }

    pub(crate) fn decode(&self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64.decode(text).ok(),
        }
    }
}
