//! Secrets, made ready for a scheme.

use std::fmt;

use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT};

use crate::scheme::{KeyFormat, Scheme};

/// The prefix of an Ed25519 entry in Standard Webhooks.
pub(crate) const ED25519_PREFIX: &str = "v1a,";

/// A scheme with its secrets: several while one is being rotated.
pub struct Keys {
    pub(crate) scheme: &'static Scheme,
    pub(crate) keys: Vec<Key>,
}

pub(crate) enum Key {
    Shared { sha256: Box<hmac::Key>, sha1: Box<hmac::Key> },
    Ed25519 { public: Vec<u8>, private: Option<Ed25519KeyPair> },
}

/// Says what is wrong with a secret, and never what it is.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct BadKey {
    /// Which secret, from 0.
    pub index: usize,
    pub problem: &'static str,
}

impl Keys {
    pub fn new(
        scheme: &'static Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, BadKey> {
        let parse = |(index, secret): (usize, _)| {
            Key::parse(&scheme.key_format, AsRef::as_ref(&secret))
                .map_err(|problem| BadKey { index, problem })
        };
        let keys = secrets.into_iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() {
            return Err(BadKey { index: 0, problem: "there is no secret; give at least one" });
        }
        Ok(Self { scheme, keys })
    }

    /// As [`new`](Self::new), and refuses a key that can only verify.
    pub fn for_signing(
        scheme: &'static Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, BadKey> {
        let keys = Self::new(scheme, secrets)?;
        match keys.keys.iter().position(|key| matches!(key, Key::Ed25519 { private: None, .. })) {
            Some(index) => Err(BadKey {
                index,
                problem: "a public key (whpk_) cannot sign; give the private one (whsk_)",
            }),
            None => Ok(keys),
        }
    }

    /// One for each secret, by which to know it again after a reload. They are not for showing.
    pub fn fingerprints(&self) -> impl Iterator<Item = Vec<u8>> {
        self.keys.iter().map(|key| match key {
            Key::Shared { sha256, .. } => hmac::sign(sha256, b"\0fingerprint").as_ref().to_vec(),
            Key::Ed25519 { public, .. } => public.clone(),
        })
    }

    pub fn scheme(&self) -> &'static Scheme {
        self.scheme
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Keys({}, {} secrets)", self.scheme.name, self.keys.len())
    }
}

impl Key {
    fn parse(format: &KeyFormat, secret: &str) -> Result<Self, &'static str> {
        if *format == KeyFormat::Text {
            return Self::shared(secret.as_bytes());
        }
        let decode = |text| {
            STANDARD_PAD_INDIFFERENT.decode(text).map_err(|_| {
                "a Standard Webhooks secret is whsec_ and then base64, and this is not; \
                 copy it again, or make one with: echo whsec_$(openssl rand -base64 32)"
            })
        };
        if let Some(text) = secret.strip_prefix("whpk_") {
            let public = decode(text)?;
            (public.len() == 32)
                .then_some(Self::Ed25519 { public, private: None })
                .ok_or("a whpk_ key has 32 bytes")
        } else if let Some(text) = secret.strip_prefix("whsk_") {
            // Svix puts the public key after the seed.
            let bytes = decode(text)?;
            let seed = bytes.get(..32).filter(|_| matches!(bytes.len(), 32 | 64));
            let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed).ok());
            let pair = pair.ok_or("a whsk_ key has 32 or 64 bytes")?;
            Ok(Self::Ed25519 { public: pair.public_key().as_ref().to_vec(), private: Some(pair) })
        } else {
            Self::shared(&decode(secret.strip_prefix("whsec_").unwrap_or(secret))?)
        }
    }

    fn shared(bytes: &[u8]) -> Result<Self, &'static str> {
        if bytes.is_empty() {
            return Err("the secret is empty, so anyone could sign with it; give the real one");
        }
        let key = |algorithm| Box::new(hmac::Key::new(algorithm, bytes));
        Ok(Self::Shared { sha256: key(hmac::HMAC_SHA256), sha1: key(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY) })
    }
}

pub(crate) fn mac<'a>(key: &hmac::Key, pieces: impl Iterator<Item = &'a [u8]>) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    pieces.for_each(|piece| context.update(piece));
    context.sign()
}
