//! Says where in a request a value is: `/json/pointer`, `header:Name`, `form:Field` or `body`.

use std::cell::OnceCell;

use http::{HeaderMap, HeaderName};
use onceward_core::{digest, usable_name};

use crate::pointers::Pointers;

#[derive(Debug)]
enum Selector {
    Pointer { slot: usize },
    Header(HeaderName),
    Form(String),
    Body,
}

/// Selectors to try in turn.
#[derive(Debug)]
pub(crate) struct Choice {
    selectors: Vec<Selector>,
    /// As the user wrote them, for the trace.
    pub written: String,
}

impl Choice {
    pub fn is_empty(&self) -> bool {
        self.selectors.is_empty()
    }
}

/// What all of one source's choices share, so that a body is parsed once.
#[derive(Debug)]
pub(crate) struct Selectors {
    pointers: Pointers,
    json_form_field: Option<&'static str>,
}

impl Selectors {
    pub fn new(json_form_field: Option<&'static str>) -> Self {
        Self { pointers: Pointers::default(), json_form_field }
    }

    pub fn add(&mut self, texts: &[impl AsRef<str>]) -> Result<Choice, String> {
        let texts: Vec<_> = texts.iter().map(|text| text.as_ref().trim()).collect();
        let selectors = texts.iter().map(|text| self.parse(text)).collect::<Result<_, _>>()?;
        Ok(Choice { selectors, written: texts.join(" or ") })
    }

    fn parse(&mut self, text: &str) -> Result<Selector, String> {
        match text.split_once(':').map(|(place, name)| (place, name.trim())) {
            _ if text.starts_with('/') => Ok(Selector::Pointer { slot: self.pointers.add(text) }),
            _ if text == "body" => Ok(Selector::Body),
            Some(("header", name)) => name
                .parse()
                .map(Selector::Header)
                .map_err(|_| format!("{name:?} is not a header's name; check its spelling")),
            Some(("form", field)) if !field.is_empty() => Ok(Selector::Form(field.to_owned())),
            _ => Err(format!(
                "{text:?} says nowhere to look; write a JSON pointer such as \"/{}\", or \"header:Name\", \"form:Field\" or \"body\"",
                text.trim_start_matches(['$', '.']).replace('.', "/")
            )),
        }
    }

    pub fn read<'a>(&'a self, headers: &'a HeaderMap, body: &'a [u8]) -> Reading<'a> {
        Reading { selectors: self, headers, body, found: OnceCell::new() }
    }
}

/// One request being read.
pub(crate) struct Reading<'a> {
    selectors: &'a Selectors,
    headers: &'a HeaderMap,
    body: &'a [u8],
    found: OnceCell<Option<Vec<Option<String>>>>,
}

impl Reading<'_> {
    /// The first value that is present and not empty.
    pub fn value(&self, choice: &Choice) -> Option<String> {
        choice.selectors.iter().find_map(|selector| match selector {
            Selector::Pointer { slot } => usable_name(self.json()?[*slot].as_ref()?.as_bytes()),
            Selector::Header(name) => usable_name(self.headers.get(name)?.as_bytes()),
            Selector::Form(field) => usable_name(&self.form_field(field)?),
            Selector::Body => Some(digest([self.body])),
        })
    }

    /// Whether a pointer was tried and the body turned out not to be JSON.
    pub fn met_bad_json(&self) -> bool {
        self.found.get().is_some_and(Option::is_none)
    }

    fn json(&self) -> Option<&Vec<Option<String>>> {
        let Selectors { pointers, json_form_field } = self.selectors;
        let in_form = || pointers.find(&self.form_field((*json_form_field)?)?);
        self.found.get_or_init(|| pointers.find(self.body).or_else(in_form)).as_ref()
    }

    /// As bytes: a lossy decoding could make two ids one.
    fn form_field(&self, field: &str) -> Option<Vec<u8>> {
        let mut pairs = self.body.split(|&byte| byte == b'&');
        let pair = pairs.find(|pair| {
            let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
            form_urlencoded::parse(name).any(|(name, _)| name == field)
        })?;
        let value = pair.splitn(2, |&byte| byte == b'=').nth(1)?;
        let spaced: Vec<_> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        Some(percent_encoding::percent_decode(&spaced).collect())
    }
}
