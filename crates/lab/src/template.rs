//! Text that differs from trial to trial: placeholders, and the ids that `fresh` renames.

use std::sync::LazyLock;

use regex::Regex;

use crate::identity::Identity;

static PIECE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*(\w+)\s*(?::\s*([^{}]+?)\s*)?\}\}|\w+").expect("a fixed pattern"));
/// In JSON, a word that is a member's name or a state, such as `in_progress` beside `fresh = ["in_"]`.
static NOT_AN_ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""\w*(?:status|state|type|reason)"\s*:\s*"([a-z_]+)"|"([a-z_]+)"\s*:"#)
        .expect("a fixed pattern")
});

#[derive(Debug, Clone)]
enum Piece {
    Text(String),
    Key,
    Number,
    Id(usize),
    /// The tail of the renamed id with this ordinal.
    Renamed(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Template(Vec<Piece>);

/// What a lab file's texts may refer to.
#[derive(Debug, Default)]
pub struct Vocabulary {
    events: Vec<String>,
    prefixes: Vec<String>,
    /// Each captured id, and how much of its start is kept.
    renamed: Vec<(String, usize)>,
}

impl Vocabulary {
    pub fn new(events: Vec<String>, prefixes: Vec<String>) -> Self {
        Self { events, prefixes, renamed: Vec::new() }
    }

    /// Notes the ids in an event's body. Call it on every body before parsing any text.
    pub fn learn(&mut self, body: &str) {
        let words = NOT_AN_ID.captures_iter(body).filter_map(|found| found.get(1).or(found.get(2)));
        let not_ids: Vec<_> = words.map(|word| word.as_str()).collect();
        for word in PIECE.find_iter(body).filter(|word| !body[word.end()..].starts_with("{{")) {
            if !not_ids.contains(&word.as_str()) {
                self.rename(word.as_str());
            }
        }
    }

    pub fn renames_any_with(&self, prefix: &str) -> bool {
        self.renamed.iter().any(|(id, _)| id.starts_with(prefix))
    }

    fn rename(&mut self, word: &str) {
        let prefix =
            self.prefixes.iter().find(|prefix| word.len() > prefix.len() && word.starts_with(*prefix));
        if let (Some(prefix), None) = (prefix, self.ordinal(word)) {
            // `cs_test_a1B2` stays a `cs_test_`.
            let kept = word.rfind('_').map_or(0, |at| at + 1).max(prefix.len());
            self.renamed.push((word.to_owned(), kept));
        }
    }

    fn ordinal(&self, word: &str) -> Option<usize> {
        self.renamed.iter().position(|(id, _)| id == word)
    }

    /// `own` is the part of the story that a bare `{{id}}` means.
    pub fn parse(&mut self, text: &str, own: Option<usize>) -> Result<Template, String> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for found in PIECE.captures_iter(text) {
            let whole = found.get_match();
            let (kept, piece) = match found.get(1) {
                Some(name) => (0, self.placeholder(name.as_str(), found.get(2).map(|it| it.as_str()), own)?),
                None => {
                    // Outside the bodies, `cus_9Xy` is an id and the column `cus_name` is not.
                    if whole.as_str().contains(|c: char| c.is_ascii_digit())
                        && !text[whole.end()..].starts_with("{{")
                    {
                        self.rename(whole.as_str());
                    }
                    let ordinal = self.ordinal(whole.as_str());
                    (ordinal.map_or(0, |ordinal| self.renamed[ordinal].1), ordinal.map(Piece::Renamed))
                }
            };
            if let Some(piece) = piece {
                pieces.extend([Piece::Text(text[done..whole.start() + kept].to_owned()), piece]);
                done = whole.end();
            }
        }
        pieces.push(Piece::Text(text[done..].to_owned()));
        Ok(Template(pieces))
    }

    /// Braces that are not ours, as in a captured workflow file, stay text.
    fn placeholder(
        &self,
        name: &str,
        event: Option<&str>,
        own: Option<usize>,
    ) -> Result<Option<Piece>, String> {
        let only = (self.events.len() == 1).then_some(0);
        match (name, event) {
            ("key", None) => Ok(Some(Piece::Key)),
            ("n", None) => Ok(Some(Piece::Number)),
            ("id", None) => own.or(only).map(|part| Some(Piece::Id(part))).ok_or_else(|| {
                format!("{{{{id}}}} differs for each event; name one, as in {{{{id:{}}}}}", self.events[0])
            }),
            ("id", Some(event)) => match self.events.iter().position(|name| name == event) {
                Some(part) => Ok(Some(Piece::Id(part))),
                None => Err(format!("there is no event {event:?}; use one of: {}", self.events.join(", "))),
            },
            _ if ["key", "n", "id"].contains(&name.to_lowercase().as_str()) => Err(format!(
                "there is no placeholder {{{{{name}}}}} in that form; write {{{{{}}}}}",
                name.to_lowercase()
            )),
            _ => Ok(None),
        }
    }
}

impl Template {
    pub fn render(&self, identity: &Identity) -> String {
        let texts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Key => identity.key.clone(),
            Piece::Number => identity.number.to_string(),
            Piece::Id(part) => identity.id(*part),
            Piece::Renamed(ordinal) => format!("{}x{ordinal:03}", identity.key),
        });
        texts.collect()
    }

    /// Whether it differs between trials.
    pub fn varies(&self) -> bool {
        self.0.len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(bodies: &[&str], text: &str) -> Result<String, String> {
        let mut vocabulary = Vocabulary::new(vec!["a".into(), "b".into()], vec!["in_".into(), "cs_".into()]);
        bodies.iter().for_each(|body| vocabulary.learn(body));
        let identity = Identity { key: "K".into(), number: 7, deliveries: Vec::new() };
        Ok(vocabulary.parse(text, None)?.render(&identity))
    }

    #[test]
    fn placeholders_are_filled_and_other_braces_are_kept() {
        let text = r#"{"a":{"n":{{n}}},"k":"cs_1{{ key }}","e":"{{id:b}}","t":"${{ github.sha }} {{user}}"}"#;
        assert_eq!(
            render(&[text], text).unwrap(),
            r#"{"a":{"n":7},"k":"cs_1K","e":"Ke01","t":"${{ github.sha }} {{user}}"}"#
        );
        assert!(render(&[], "{{id}}").unwrap_err().contains("{{id:a}}"));
        assert!(render(&[], "{{KEY}}").unwrap_err().contains("write {{key}}"));
    }

    #[test]
    fn captured_ids_are_renamed_alike_everywhere_and_words_are_not() {
        let body = r#"{"id":"cs_test_a1B2","invoice":"in_demo","in_test":true,"status":"in_progress"}"#;
        assert_eq!(
            render(&[body], body).unwrap(),
            r#"{"id":"cs_test_Kx000","invoice":"in_Kx001","in_test":true,"status":"in_progress"}"#
        );
        let query = "SELECT in_total FROM t WHERE a = 'in_demo' AND b = 'cs_test_a1B2' AND c = 'in_99'";
        assert_eq!(
            render(&[body], query).unwrap(),
            "SELECT in_total FROM t WHERE a = 'in_Kx001' AND b = 'cs_test_Kx000' AND c = 'in_Kx002'"
        );
    }
}
