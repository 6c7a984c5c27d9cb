//! Secrets, made ready for a scheme.

use std::fmt;

use aws_lc_rs::{
    hmac,
    signature::{
        ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair,
        ParsedPublicKey,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};

use crate::scheme::{Hash, KeyFormat, Method, Scheme};

/// The prefix of an Ed25519 entry in Standard Webhooks.
pub(crate) const ED25519_PREFIX: &str = "v1a,";

/// A scheme with its secrets: several while one is being rotated.
pub struct Keys {
    pub(crate) scheme: &'static Scheme,
    pub(crate) keys: Vec<Key>,
    url: String,
}

pub(crate) enum Key {
    Shared(Box<Shared>),
    Ed25519 { public: Vec<u8>, private: Option<Ed25519KeyPair> },
    P256 { public: Vec<u8>, private: Option<EcdsaKeyPair> },
}

pub(crate) struct Shared {
    pub bytes: Vec<u8>,
    /// One for each [`Hash`].
    ready: [hmac::Key; 3],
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
            Key::parse(scheme, AsRef::as_ref(&secret)).map_err(|problem| BadKey { index, problem })
        };
        let keys = secrets.into_iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
        match (keys.is_empty(), scheme.needs_secret()) {
            (true, true) => Err(BadKey {
                index: 0,
                problem: r#"there is no secret; give at least one, as in secrets = ["env:NAME"]"#,
            }),
            (false, false) => Err(BadKey {
                index: 0,
                problem: "the scheme none uses no secret; remove it, or name the sender's scheme",
            }),
            _ => Ok(Self { scheme, keys, url: String::new() }),
        }
    }

    /// As [`new`](Self::new), and refuses a key that can only verify.
    pub fn for_signing(
        scheme: &'static Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, BadKey> {
        let keys = Self::new(scheme, secrets)?;
        let problem = |(index, key): (usize, &Key)| match key {
            Key::Ed25519 { private: None, .. } => Some(BadKey {
                index,
                problem: "a public key (whpk_) cannot sign; give the private one (whsk_)",
            }),
            Key::P256 { private: None, .. } => Some(BadKey {
                index,
                problem: "a public key cannot sign; make a private one with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256, name it in a [destinations.NAME] section, and give the handler its public half",
            }),
            _ => None,
        };
        keys.keys.iter().enumerate().find_map(problem).map_or(Ok(()), Err).map(|()| keys)
    }

    /// For a scheme that signs the URL: the one that the sender calls.
    pub fn at(self, url: &str) -> Self {
        Self { url: url.into(), ..self }
    }

    /// Keys of the same kinds that nobody else has, to forge with.
    pub fn impostor(&self) -> Self {
        let other = |key: &Key| match key {
            Key::Shared(_) => Key::shared(b"a key that the consumer has not").ok(),
            Key::Ed25519 { .. } => Ed25519KeyPair::generate().ok().map(Key::ed25519),
            Key::P256 { .. } => EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok().map(Key::p256),
        };
        Self { keys: self.keys.iter().filter_map(other).collect(), url: self.url.clone(), ..*self }
    }

    /// One for each secret, by which to know it again after a reload. They are not for showing.
    pub fn fingerprints(&self) -> impl Iterator<Item = Vec<u8>> {
        self.keys.iter().map(|key| match key {
            Key::Shared(key) => key.mac(Hash::Sha256, [&b"\0fingerprint"[..]].into_iter()).as_ref().to_vec(),
            Key::Ed25519 { public, .. } | Key::P256 { public, .. } => public.clone(),
        })
    }

    pub fn scheme(&self) -> &'static Scheme {
        self.scheme
    }

    /// The request's own query stands in place of the URL's.
    pub(crate) fn url_with(&self, query: &str) -> String {
        if query.is_empty() || self.url.is_empty() {
            self.url.clone()
        } else {
            format!("{}?{query}", self.url.split('?').next().unwrap_or_default())
        }
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Keys({}, {} secrets)", self.scheme.name, self.keys.len())
    }
}

impl Key {
    fn parse(scheme: &Scheme, secret: &str) -> Result<Self, &'static str> {
        match (scheme.method, scheme.key_format) {
            (Method::EcdsaP256, _) => Self::parse_p256(secret)
                .ok_or("this is not a P-256 key in base64 or PEM; copy the verification key again"),
            (Method::Token, _) if secret.contains(char::is_control) => {
                Err("a token travels in a header; remove its control characters")
            }
            (_, KeyFormat::Text) => Self::shared(secret.as_bytes()),
            (_, KeyFormat::Hex) => Self::shared(
                &hex::decode(secret).map_err(|_| "the secret is not hex; copy it again, or change `key`")?,
            ),
            (_, KeyFormat::Base64) => Self::shared(
                &BASE64
                    .decode(secret)
                    .map_err(|_| "the secret is not base64; copy it again, or change `key`")?,
            ),
            (_, KeyFormat::StandardWebhooks) => Self::parse_standard(secret),
        }
    }

    fn parse_standard(secret: &str) -> Result<Self, &'static str> {
        let decode = |text| {
            BASE64.decode(text).map_err(|_| {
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
            seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed).ok())
                .map(Self::ed25519)
                .ok_or("a whsk_ key has 32 or 64 bytes")
        } else {
            Self::shared(&decode(secret.trim_prefix("whsec_"))?)
        }
    }

    fn parse_p256(secret: &str) -> Option<Self> {
        let der = BASE64
            .decode(String::from_iter(
                secret.lines().map(str::trim).filter(|line| !line.starts_with("-----")),
            ))
            .ok()?;
        let private =
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, &der).ok().map(Self::p256);
        private.or_else(|| {
            ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &der)
                .is_ok()
                .then_some(Self::P256 { public: der, private: None })
        })
    }

    fn ed25519(pair: Ed25519KeyPair) -> Self {
        Self::Ed25519 { public: pair.public_key().as_ref().to_vec(), private: Some(pair) }
    }

    fn p256(pair: EcdsaKeyPair) -> Self {
        Self::P256 { public: pair.public_key().as_ref().to_vec(), private: Some(pair) }
    }

    fn shared(bytes: &[u8]) -> Result<Self, &'static str> {
        if bytes.is_empty() {
            return Err("the secret is empty, so anyone could sign with it; give the real one");
        }
        let ready = [hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, hmac::HMAC_SHA256, hmac::HMAC_SHA512]
            .map(|algorithm| hmac::Key::new(algorithm, bytes));
        Ok(Self::Shared(Shared { bytes: bytes.into(), ready }.into()))
    }
}

impl Shared {
    pub fn mac<'a>(&self, hash: Hash, pieces: impl Iterator<Item = &'a [u8]>) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.ready[hash as usize]);
        pieces.for_each(|piece| context.update(piece));
        context.sign()
    }
}
