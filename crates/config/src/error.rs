//! A fault in a file, worded for the person who must mend it.

/// The line itself is never shown, since it may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    /// `FILE:LINE:COLUMN`, or whatever else was being read.
    pub place: String,
    /// The cause, then the mend.
    pub message: String,
}

impl ConfigError {
    pub fn new(place: impl Into<String>, message: impl ToString) -> Self {
        Self { place: place.into(), message: message.to_string() }
    }
}

/// Rewords one of serde's messages in the file's own terms, without the value that it quotes.
pub(crate) fn reword(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let choice = |what: &str| {
        let (word, known) = quoted.split_first()?;
        Some(match crate::closest(word, known.iter().copied()) {
            Some(meant) => format!("unknown {what} `{word}`; did you mean `{meant}`?"),
            None => format!("unknown {what} `{word}`; use one of: {}", known.join(", ")),
        })
    };
    let reworded = if message.starts_with("unknown field") {
        choice("key")
    } else if message.starts_with("unknown variant") {
        choice("value")
    } else if message.starts_with("missing field") {
        quoted.first().map(|key| format!("`{key}` is missing; add it to this section"))
    } else if message.starts_with("invalid type: integer") && message.ends_with("a string") {
        Some(
            r#"wrong kind of value; write text in quotes, and give a duration its unit, as in "15s""#
                .to_owned(),
        )
    } else if message.starts_with("invalid type: map") && message.ends_with("a string") {
        Some(
            "a table stands where text belongs; check the section's name and the number of its brackets"
                .to_owned(),
        )
    } else if message.starts_with("invalid type") || message.starts_with("invalid value") {
        message
            .rsplit_once(", expected ")
            .map(|(_, wanted)| format!("wrong kind of value; write {}", in_toml_terms(wanted)))
    } else {
        None
    };
    reworded.unwrap_or_else(|| message.to_owned())
}

fn in_toml_terms(wanted: &str) -> &str {
    match wanted {
        "a string" => "text in quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list in [brackets]",
        "i64" | "u16" | "u32" | "u64" | "usize" => "a whole number, without quotes",
        "f64" => "a number, without quotes",
        _ if wanted == "a map" || wanted.starts_with("struct ") => {
            "a table, as [section.NAME] or { key = \"value\" }"
        }
        _ => wanted,
    }
}

/// What usually mends a line that is not TOML at all.
pub(crate) fn syntax_mend(message: &str, line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "the line has a no-break space; type it again"
    } else if message.contains("duplicate") {
        "keep only one of the two"
    } else if line.contains('\\') {
        "put text with backslashes in 'single quotes'"
    } else {
        "write key = \"value\", with text in quotes and every bracket closed"
    }
}
