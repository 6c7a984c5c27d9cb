//! What every section of a lab file needs while it is read.

use std::{net::IpAddr, ops::Range};

use onceward_config::{ConfigError, File, Secrets, Text, parse_http_url, read_text};
use reqwest::Url;

use crate::template::{Template, Vocabulary};

pub struct Reader<'a> {
    pub file: &'a File,
    pub vocabulary: Vocabulary,
    pub secrets: Secrets,
    pub needs_tls: bool,
    allow_remote: bool,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a File, allow_remote: bool) -> Self {
        Self {
            file,
            vocabulary: Vocabulary::default(),
            secrets: Secrets::default(),
            needs_tls: false,
            allow_remote,
        }
    }

    pub fn template(&mut self, text: &Text) -> Result<Template, ConfigError> {
        self.file.check(text, |text| self.vocabulary.parse(text, None))
    }

    /// The text of `body` or of `file`, whichever is given.
    pub fn body(&self, body: Option<&Text>, path: Option<&Text>) -> Result<Option<Text>, ConfigError> {
        let Some(path) = path else { return Ok(body.cloned()) };
        let text = self.file.check(path, |path| {
            let path = self.file.beside(path);
            match body {
                Some(_) => Err("both `body` and `file` are given; keep one".to_owned()),
                None => {
                    read_text(&path).map_err(|error| format!("{} cannot be read: {error}", path.display()))
                }
            }
        })?;
        Ok(Some(Text::new(path.span(), text)))
    }

    pub fn url(&mut self, text: &str) -> Result<Url, String> {
        let url = parse_http_url(text)?;
        self.check_host(url.host_str().unwrap_or_default())?;
        self.needs_tls |= url.scheme() == "https";
        Ok(url)
    }

    /// A URL with no placeholders, all of whose tokens are secrets.
    pub fn fixed_url(&mut self, text: &Text) -> Result<Url, ConfigError> {
        let url = self.file.check(text, |text| self.url(&self.file.resolve(text)?))?;
        self.secrets.add_url(&url);
        Ok(url)
    }

    /// The lab forges requests, writes rows and takes any mail, so it keeps to this machine unless told otherwise.
    pub fn check_host(&self, host: &str) -> Result<(), String> {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        if self.allow_remote
            || host == "localhost"
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
        {
            return Ok(());
        }
        Err(format!(
            "{host} is not loopback; use 127.0.0.1, or pass --allow-remote if that system is yours to test"
        ))
    }

    pub fn fail<T>(&self, span: Range<usize>, message: impl ToString) -> Result<T, ConfigError> {
        Err(self.file.error(span, message))
    }

    pub fn check_unique<'n>(&self, names: impl Iterator<Item = &'n Text>) -> Result<(), ConfigError> {
        let mut seen = Vec::new();
        for name in names {
            if seen.contains(&name.get_ref()) {
                return self
                    .fail(name.span(), format!("the name {:?} is taken; give each its own", name.get_ref()));
            }
            seen.push(name.get_ref());
        }
        Ok(())
    }
}

pub fn check_pointer(text: &str) -> Result<(), String> {
    match text.is_empty() || text.starts_with('/') {
        true => Ok(()),
        false => Err("this is not a JSON pointer; write the path with slashes, as in \"/data/count\"".into()),
    }
}
