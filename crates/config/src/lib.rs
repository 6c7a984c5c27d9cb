//! Reads Onceward's TOML files. Every error gives the file, the line and the mend, and none repeats a secret.
//!
//! Each crate describes its own section with serde and [`Spanned`] values, and checks them through a [`File`].

mod breaker;
mod error;
mod file;
mod list;
mod secrets;
mod signing;
mod values;

pub use breaker::BreakerConfig;
pub use error::ConfigError;
pub use file::{File, read_text, without_byte_order_mark};
pub use list::List;
pub use secrets::Secrets;
pub use toml::{Spanned, Table, Value};
pub use values::{parse_address, parse_duration, parse_http_url};

/// A string and where it stands in the file.
pub type Text = Spanned<String>;

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word.to_lowercase(), candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map(|(_, candidate)| candidate)
}
