//! A `[sources.NAME]` section.

use onceward_config::{ConfigError, File, List, Spanned, Text};
use onceward_core::Pattern;
use onceward_signature::{DEFAULT_TOLERANCE, Keys, Scheme};
use serde::Deserialize;

use crate::{Source, selector::Selectors};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    scheme: Text,
    secrets: Spanned<List>,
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
        let scheme = file.check(&self.scheme, |name| Scheme::named(name))?;
        let secrets = file.resolve_all(&self.secrets)?;
        let keys = file.check(&self.secrets, |_| Keys::new(scheme, secrets))?;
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
            tolerance: file.duration(self.tolerance.as_ref(), DEFAULT_TOLERANCE)?,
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
