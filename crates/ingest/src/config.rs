//! A `[sources.NAME]` section.

use onceward_config::{ConfigError, File, List, Spanned, Text};
use onceward_core::Pattern;
use onceward_signature::{Description, Handshake, Keys};
use serde::Deserialize;

use crate::{Source, selector::Selectors};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    scheme: Text,
    hmac: Option<Description>,
    secrets: Option<Spanned<List>>,
    public_url: Option<Text>,
    verify_token: Option<Text>,
    id: Option<Spanned<List>>,
    #[serde(rename = "type")]
    kind: Option<Spanned<List>>,
    stream: Option<Spanned<List>>,
    sequence: Option<Spanned<List>>,
    terminal: Option<Spanned<List>>,
    tolerance: Option<Text>,
}

impl SourceConfig {
    pub fn build(&self, name: &str, file: &File) -> Result<Source, ConfigError> {
        let scheme = file.scheme(&self.scheme, self.hmac.as_ref())?;
        let secrets =
            self.secrets.as_ref().map(|list| file.resolve_all(list)).transpose()?.unwrap_or_default();
        let keys = Keys::new(scheme, secrets).map_err(|error| {
            file.error(self.secrets.as_ref().map_or(self.scheme.span(), Spanned::span), error)
        })?;
        let keys = match file.public_url(self.public_url.as_ref(), scheme)? {
            Some(url) => keys.at(&url),
            None if scheme.signs_url() => {
                let mend = format!(
                    r#"add public_url = "https://YOUR-HOST/in/{name}", exactly as the provider has it (--public-url without a file)"#
                );
                return Err(file.error(
                    self.scheme.span(),
                    format!("{} signs the URL that it calls; {mend}", scheme.name),
                ));
            }
            None => keys,
        };
        let verify_token = |text: &String| match scheme.handshake {
            Some(Handshake::Meta) => file.resolve(text),
            _ => Err("`verify_token` is for Meta's handshake; remove it".into()),
        };
        if let Some(tolerance) = self.tolerance.as_ref().filter(|_| !scheme.signs_time()) {
            let message =
                format!("{} signs no time, so `tolerance` would protect nothing; remove it", scheme.name);
            return Err(file.error(tolerance.span(), message));
        }

        if let (Some(terminal), None) = (&self.terminal, &self.sequence) {
            let message = "`terminal` needs `sequence`, or a terminal event that overtakes another would hide it; add that";
            return Err(file.error(terminal.span(), message));
        }

        let usual = &scheme.conventions;
        let mut selectors = Selectors::new(usual.json_form_field);
        let mut choose = |given: Option<&Spanned<List>>, usual: &[&str]| match given {
            Some(list) => file.check(list, |list| selectors.add(&list.0)),
            None => Ok(selectors.add(usual).expect("a scheme's own selectors are well formed")),
        };
        Ok(Source {
            name: name.into(),
            keys,
            verify_token: self
                .verify_token
                .as_ref()
                .map(|text| file.check(text, verify_token))
                .transpose()?,
            tolerance: file.duration(self.tolerance.as_ref(), scheme.tolerance)?,
            id: choose(self.id.as_ref(), usual.id)?,
            kind: choose(self.kind.as_ref(), usual.kind)?,
            kind_refinement: choose(None, if self.kind.is_none() { usual.kind_refinement } else { &[] })?,
            stream: choose(self.stream.as_ref(), usual.stream)?,
            sequence: choose(self.sequence.as_ref(), &[])?,
            terminal: self.terminal.iter().flat_map(|list| &list.get_ref().0).map(Pattern::new).collect(),
            selectors,
        })
    }
}
