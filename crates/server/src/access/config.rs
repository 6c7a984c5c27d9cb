//! `[tokens.NAME]` and `cors_origins`

use onceward_config::{ConfigError, File, List, Text, parse_http_url};
use onceward_core::Pattern;
use serde::Deserialize;

const MIN_SECRET_BYTES: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenConfig {
    secret: Text,
    #[serde(default)]
    read: List,
    #[serde(default)]
    append: List,
    #[serde(default)]
    query: List,
}

#[derive(PartialEq, Eq)]
pub struct Scope {
    pub name: String,
    pub(crate) secret: String,
    pub(super) read: Vec<Pattern>,
    pub(super) append: Vec<Pattern>,
    pub(super) query: Vec<Pattern>,
}

impl TokenConfig {
    pub fn build(&self, name: &str, earlier: &[Scope], file: &File) -> Result<Scope, ConfigError> {
        let secret = file.check(&self.secret, |text| match file.resolve(text)? {
            secret if secret.len() < MIN_SECRET_BYTES => {
                Err(format!("a secret under {MIN_SECRET_BYTES} characters can be guessed; make one with: openssl rand -hex 32"))
            }
            secret if !secret.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err("a header cannot carry this secret; make one with: openssl rand -hex 32".to_owned())
            }
            secret if earlier.iter().any(|other| other.secret == secret) => {
                Err("another token has this secret; give each its own".to_owned())
            }
            secret => Ok(secret),
        })?;
        let patterns = |list: &List| list.0.iter().map(Pattern::new).collect();
        Ok(Scope {
            name: name.to_owned(),
            secret,
            read: patterns(&self.read),
            append: patterns(&self.append),
            query: patterns(&self.query),
        })
    }
}

/// As a browser would send it.
pub(crate) fn parse_origin(text: &str) -> Result<String, String> {
    match parse_http_url(text)
        .ok()
        .filter(|url| url.path() == "/" && url.query().is_none() && !text.contains('*'))
    {
        _ if text == "*" => Ok(text.to_owned()),
        Some(url) => Ok(url.origin().ascii_serialization()),
        None => Err(format!(
            "{text:?} is not an origin; write the scheme and host, as in \"https://app.example.com\", or \"*\" alone"
        )),
    }
}
