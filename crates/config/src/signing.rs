//! The keys that every section with a `scheme` has.

use onceward_signature::{Description, Scheme};

use crate::{ConfigError, File, Text, parse_http_url};

impl File {
    pub fn scheme(&self, name: &Text, hmac: Option<&Description>) -> Result<&'static Scheme, ConfigError> {
        self.check(name, |name| Scheme::chosen(name, hmac))
    }

    /// As it is written, since a slash more or less changes the signature.
    pub fn public_url(&self, url: Option<&Text>, scheme: &Scheme) -> Result<Option<String>, ConfigError> {
        let read = |text: &String| match self.resolve(text)? {
            _ if !scheme.signs_url() => {
                Err(format!("{} does not sign the URL; remove `public_url`", scheme.name))
            }
            url => parse_http_url(&url).map(|_| url),
        };
        url.map(|url| self.check(url, read)).transpose()
    }
}
