//! An HTTP request that a lab file spells out: a setup step, a reading, or one of the app's own routes.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use onceward_config::{ConfigError, Text};

use super::Reader;
use crate::{identity::Identity, sender::Request, template::Template};

pub type HeaderSection = BTreeMap<String, Text>;

#[derive(Default)]
pub struct Headers(Vec<(HeaderName, Template)>);

pub struct Call {
    method: Method,
    pub url: Template,
    headers: Headers,
    pub body: Template,
}

impl Headers {
    /// `own` is the event that they belong to.
    pub(super) fn read(
        section: &HeaderSection,
        own: Option<usize>,
        reader: &mut Reader,
    ) -> Result<Self, ConfigError> {
        let headers = section.iter().map(|(name, value)| {
            reader.file.check(value, |written| {
                let parsed: HeaderName = name
                    .parse()
                    .map_err(|_| format!("{name:?} is not a header's name; use letters, digits and -"))?;
                if parsed == header::CONTENT_LENGTH || parsed == header::TRANSFER_ENCODING {
                    return Err(format!("the lab sets {name} itself; remove it"));
                }
                let value = reader.file.resolve(written)?;
                HeaderValue::from_str(&value)
                    .map_err(|_| format!("the value of {name} has a control character; remove it"))?;
                if value != *written
                    || ["auth", "cookie", "key", "secret", "token"]
                        .iter()
                        .any(|word| parsed.as_str().contains(word))
                {
                    reader.secrets.add_words(&value);
                }
                Ok((parsed, reader.vocabulary.parse(&value, own)?))
            })
        });
        headers.collect::<Result<_, _>>().map(Self)
    }

    pub fn render(&self, identity: &Identity) -> HeaderMap {
        let value =
            |template: &Template| template.render(identity).try_into().expect("checked when it was read");
        self.0.iter().map(|(name, template)| (name.clone(), value(template))).collect()
    }

    pub fn varies(&self) -> bool {
        self.0.iter().any(|(_, template)| template.varies())
    }
}

impl Call {
    pub(super) fn read(
        url: &Text,
        method: Option<&Text>,
        body: Option<&Text>,
        headers: &HeaderSection,
        usual_method: Method,
        reader: &mut Reader,
    ) -> Result<Self, ConfigError> {
        let url = reader.file.check(url, |text| {
            let template = reader.vocabulary.parse(&reader.file.resolve(text)?, None)?;
            let [one, other] = [(); 2].map(|()| reader.url(&template.render(&Identity::fresh(0))));
            let (one, other) = (one?, other?);
            reader.secrets.add_url(&one);
            match one.origin() == other.origin() {
                true => Ok(template),
                false => Err("the host differs from trial to trial; keep placeholders to the path and query"
                    .to_owned()),
            }
        })?;
        let method = method.map(|method| reader.file.check(method, |name| parse_method(name))).transpose()?;
        Ok(Self {
            method: method.unwrap_or(if body.is_some() { Method::POST } else { usual_method }),
            url,
            headers: Headers::read(headers, None, reader)?,
            body: body.map(|body| reader.template(body)).transpose()?.unwrap_or_default(),
        })
    }

    pub fn request(&self, identity: &Identity) -> Request {
        let (mut headers, body) = (self.headers.render(identity), self.body.render(identity));
        if !body.is_empty() {
            let is_json = body.trim_start().starts_with(['{', '[']);
            let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        } else if !self.method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let url = self.url.render(identity).parse().expect("checked when it was read");
        Request { method: self.method.clone(), url, headers, body: body.into() }
    }
}

pub(super) fn parse_method(name: &str) -> Result<Method, String> {
    name.to_uppercase()
        .parse()
        .map_err(|_| format!("{name:?} is not an HTTP method; write GET, POST or the like"))
}
