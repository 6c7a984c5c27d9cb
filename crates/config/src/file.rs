//! A TOML file, and the values that it points to.

use std::{
    env,
    fmt::Display,
    fs, io, mem,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{ConfigError, List, Text, error, parse_duration};

/// Reads UTF-8, or whatever a byte order mark says the file is.
pub fn read_text(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")),
    }
}

/// Text that Windows has saved, as plain UTF-8. Anything else stays byte for byte.
pub fn without_byte_order_mark(bytes: Vec<u8>) -> Vec<u8> {
    encoding_rs::Encoding::for_bom(&bytes)
        .map(|_| encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes())
        .unwrap_or(bytes)
}

#[derive(Debug)]
pub struct File {
    /// Absent when the text was made from flags, so that its lines mean nothing to the user.
    path: Option<PathBuf>,
    text: String,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path);
        let text = text.map_err(|error| {
            ConfigError::new(path.display().to_string(), format!("cannot be read: {error}"))
        })?;
        Ok(Self { path: Some(path.to_owned()), text })
    }

    /// Settings that came from the command line, to be checked like any file.
    pub fn from_flags(table: &toml::Table) -> Self {
        Self { path: None, text: table.to_string() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        self.typed(self.document()?)
    }

    fn document(&self) -> Result<Spanned<DeTable<'_>>, ConfigError> {
        DeTable::parse(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = self.text.lines().nth(self.locate(span.start).0 - 1).unwrap_or_default();
            self.error(span, format!("{}; {}", error.message(), error::syntax_mend(error.message(), line)))
        })
    }

    fn typed<T: DeserializeOwned>(&self, table: Spanned<DeTable>) -> Result<T, ConfigError> {
        T::deserialize(toml::Deserializer::from(table))
            .map_err(|error| self.error(error.span().unwrap_or_default(), error::reword(error.message())))
    }

    /// As [`parse`](Self::parse), where the tables under `section` that have `key` are of a kind of their own.
    pub fn parse_apart<T: DeserializeOwned, U: DeserializeOwned>(
        &self,
        section: &str,
        key: &str,
    ) -> Result<(T, U), ConfigError> {
        let (mut document, mut apart) = (self.document()?, DeTable::new());
        if let Some(DeValue::Table(tables)) = document.get_mut().get_mut(section).map(Spanned::get_mut) {
            (apart, *tables) =
                mem::take(tables).into_iter().partition(|(_, table)| table.get_ref().get(key).is_some());
        }
        Ok((self.typed(document)?, self.typed(Spanned::new(0..0, apart))?))
    }

    /// Passes over lines that are not TOML.
    pub fn parse_leniently<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        T::deserialize(toml::Deserializer::from(DeTable::parse_recoverable(&self.text).0))
            .or_else(|_| self.parse())
    }

    /// `message` gives the cause, then the mend.
    pub fn error(&self, span: Range<usize>, message: impl ToString) -> ConfigError {
        let (line, column) = self.locate(span.start);
        let place = self.path.as_ref().map(|path| format!("{}:{line}:{column}", path.display()));
        ConfigError::new(place.unwrap_or_else(|| "the command line".into()), message)
    }

    /// Runs `check` on a value, and puts its complaint at the value's line.
    pub fn check<'a, T, U, E: ToString>(
        &self,
        value: &'a Spanned<T>,
        check: impl FnOnce(&'a T) -> Result<U, E>,
    ) -> Result<U, ConfigError> {
        check(value.get_ref()).map_err(|message| self.error(value.span(), message))
    }

    fn locate(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        (before.split('\n').count(), before.rsplit('\n').next().unwrap_or_default().chars().count() + 1)
    }

    /// A path as written in the file, which is relative to the file.
    pub fn beside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }

    /// Follows `env:NAME` and `file:PATH`; anything else stands for itself.
    pub fn resolve(&self, text: &str) -> Result<String, String> {
        let (origin, value) = if let Some(name) = text.strip_prefix("env:").map(str::trim) {
            // A secret may have been pasted where its variable's name belongs.
            let is_name = name.len() < 16 || is_variable_name(name);
            let origin = format!("the environment variable {}", if is_name { name } else { "named there" });
            let value =
                env::var(name).map_err(|_| format!("{origin} is not set; export it before you start"))?;
            (origin, value)
        } else if let Some(path) = text.strip_prefix("file:").map(|path| self.beside(path.trim())) {
            let origin = format!("the file {}", path.display());
            let value = read_text(&path).map_err(|error| format!("{origin} cannot be read: {error}"))?;
            (origin, value)
        } else if looks_like_a_reference(text) {
            return Err("this looks like a variable or a file, and would be taken as it stands; write \"env:NAME\" or \"file:PATH\"".into());
        } else {
            return Ok(text.to_owned());
        };
        match value.trim() {
            "" => Err(format!("{origin} is empty; put the value in it")),
            value if value.contains('\n') && !value.starts_with("-----BEGIN ") => {
                Err(format!("{origin} has several lines; keep only the value"))
            }
            value => Ok(value.to_owned()),
        }
    }

    pub fn resolve_all(&self, list: &Spanned<List>) -> Result<Vec<String>, ConfigError> {
        self.check(list, |list| list.0.iter().map(|text| self.resolve(text)).collect())
    }

    /// A list of sources, each of which must be one of `names`.
    pub fn sources(&self, list: &Spanned<List>, names: &[&str]) -> Result<Vec<String>, ConfigError> {
        self.check(list, |List(sources)| {
            match sources.iter().find(|source| !names.contains(&source.as_str())) {
                None if sources.is_empty() => {
                    Err(format!("`sources` is empty; list some of: {}", names.join(", ")))
                }
                None => Ok(sources.clone()),
                Some(unknown) => Err(match crate::closest(unknown, names.iter().copied()) {
                    Some(meant) => format!("there is no source {unknown:?}; did you mean {meant:?}?"),
                    None => format!("there is no source {unknown:?}; use some of: {}", names.join(", ")),
                }),
            }
        })
    }

    pub fn number<T: Copy + Display + PartialOrd>(
        &self,
        number: Option<&Spanned<T>>,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T, ConfigError> {
        let Some(number) = number else { return Ok(default) };
        self.check(number, |&number| match range.contains(&number) {
            true => Ok(number),
            false => Err(format!(
                "{number} is out of range; give a number from {} to {}",
                range.start(),
                range.end()
            )),
        })
    }

    /// A duration that must be more than zero.
    pub fn duration(&self, text: Option<&Text>, default: Duration) -> Result<Duration, ConfigError> {
        let Some(text) = text else { return Ok(default) };
        self.check(text, |text| match parse_duration(text)? {
            Duration::ZERO => Err("the duration is zero; give a longer one".to_owned()),
            duration => Ok(duration),
        })
    }
}

fn is_variable_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_uppercase())
        && text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// `$NAME`, `${NAME}`, `%NAME%` or `ENV:NAME` would make a key that anyone can guess.
fn looks_like_a_reference(text: &str) -> bool {
    let prefix = text.split_once(':').map(|(prefix, _)| prefix.trim().to_lowercase());
    matches!(prefix.as_deref(), Some("env" | "file"))
        || (text.starts_with(['$', '%']) && is_variable_name(text.trim_matches(['$', '%', '{', '}'])))
}
