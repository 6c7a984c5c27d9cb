//! Which events a reader or a destination wants.

use crate::Event;

/// Text in which `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some((prefix, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
        between
            .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
            .is_some()
    }
}

/// An empty list lets everything through.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    pub sources: Vec<String>,
    pub types: Vec<Pattern>,
    pub stream_prefix: String,
}

impl Filter {
    pub fn passes(&self, event: &Event) -> bool {
        self.passes_names(&event.source, &event.stream, &event.content.kind)
    }

    pub fn takes_source(&self, source: &str) -> bool {
        self.sources.is_empty() || self.sources.iter().any(|wanted| wanted == source)
    }

    /// Makes `issues` pass `issues.opened` too, for providers whose own docs name the first word alone.
    pub fn cover_refinements(&mut self) {
        let bare = self.types.iter().filter(|pattern| !pattern.0.contains('.'));
        self.types.extend(bare.map(|pattern| Pattern(format!("{}.*", pattern.0))).collect::<Vec<_>>());
    }

    /// Lets a store decide before it loads a body.
    pub fn passes_names(&self, source: &str, stream: &str, kind: &str) -> bool {
        self.takes_source(source)
            && stream.starts_with(&self.stream_prefix)
            && (self.types.is_empty() || self.types.iter().any(|pattern| pattern.matches(kind)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        for (pattern, text, expected) in [
            ("invoice.paid", "invoice.paid", true),
            ("invoice", "invoice.paid", false),
            ("invoice.*", "invoice.payment.failed", true),
            ("invoice.*", "invoiceitem.created", false),
            ("*.created", "customer.created", true),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
            ("ab*ba", "aba", false),
            ("*", "", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(text), expected, "{pattern} against {text}");
        }
    }
}
