//! The file that is read, or the flags that stand in for it.

use std::path::{Path, PathBuf};

use onceward_config::{ConfigError, File, Table};

pub const DEFAULT_FILE: &str = "onceward.toml";

/// Where the configuration comes from, so that a reload can go there again.
#[derive(Debug, Clone)]
pub enum Origin {
    File(PathBuf),
    /// `onceward.toml` if there is one, and otherwise nothing but the API.
    Default,
    /// One source named after its scheme, with `ONCEWARD_SECRET`, and a handler that is sent the same scheme.
    Flags {
        scheme: String,
        forward: Option<String>,
        start: Option<String>,
        public_url: Option<String>,
    },
}

impl Origin {
    pub(super) fn read(&self) -> Result<File, ConfigError> {
        match self {
            Self::File(path) => File::read(path),
            Self::Default if Path::new(DEFAULT_FILE).exists() => File::read(Path::new(DEFAULT_FILE)),
            Self::Default => Ok(File::from_flags(&Table::new())),
            Self::Flags { scheme, forward, start, public_url } => {
                let section = |name: &str, pairs: &[(&str, Option<&str>)]| {
                    let pairs =
                        pairs.iter().filter_map(|(key, value)| Some((key.to_string(), (*value)?.into())));
                    Table::from_iter([(name.to_owned(), Table::from_iter(pairs).into())]).into()
                };
                let shared = [
                    ("scheme", Some(scheme.as_str())),
                    ("secrets", (scheme != "none").then_some("env:ONCEWARD_SECRET")),
                ];
                let source = [
                    ("public_url", public_url.as_deref()),
                    ("verify_token", (scheme == "meta").then_some("env:ONCEWARD_VERIFY_TOKEN")),
                ];
                let mut table =
                    Table::from_iter([("sources".to_owned(), section(scheme, &[shared, source].concat()))]);
                if let Some(url) = forward {
                    let own =
                        [("url", Some(url.as_str())), ("sources", Some(scheme)), ("start", start.as_deref())];
                    table.insert(
                        "destinations".to_owned(),
                        section(&format!("{scheme}-handler"), &[&shared[..], &own].concat()),
                    );
                }
                Ok(File::from_flags(&table))
            }
        }
    }
}
