//! `[[effects]]` and `[[setup]]`

use std::ops::Range;

use http::Method;
use onceward_config::{ConfigError, Spanned, Text};
use onceward_postgres::Address;
use serde::Deserialize;
use serde_json::Value;
use tokio_postgres::config::Host;

use super::{Call, Reader, Sections, call::HeaderSection, reader::check_pointer};
use crate::{identity::Identity, probe::Probe, values::comparable};

const MAILBOX: &str = "mailbox";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    name: Option<Text>,
    sqlite: Option<Text>,
    postgres: Option<Text>,
    http: Option<Text>,
    command: Option<Text>,
    sql: Option<Text>,
    count: Option<Text>,
    value: Option<Text>,
    pointer: Option<Text>,
    method: Option<Text>,
    body: Option<Text>,
    #[serde(default)]
    headers: HeaderSection,
    expect: Option<Value>,
    order: Option<Order>,
}

#[derive(Deserialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Any,
    Strict,
}

pub struct Effect {
    pub name: String,
    pub source: Source,
    pub is_count: bool,
    pub expect: Option<Value>,
    pub any_order: bool,
}

pub enum Source {
    Probe(Box<Probe>),
    Mailbox,
}

pub(super) fn read(sections: &Sections, reader: &mut Reader) -> Result<Vec<Effect>, ConfigError> {
    let mailbox_name = sections.mailbox.as_ref().map(|_| Text::new(0..0, MAILBOX.to_owned()));
    reader.check_unique(
        mailbox_name.iter().chain(sections.effects.iter().filter_map(|it| it.get_ref().name.as_ref())),
    )?;
    let mut effects =
        sections.effects.iter().map(|section| effect(section, reader)).collect::<Result<Vec<_>, _>>()?;
    effects.extend(sections.mailbox.as_ref().map(Spanned::get_ref).map(|mailbox| Effect {
        name: MAILBOX.into(),
        source: Source::Mailbox,
        is_count: true,
        expect: mailbox.expect.map(Value::from),
        any_order: mailbox.order == Some(Order::Any),
    }));
    if effects.is_empty() {
        return reader.fail(0..0, "the lab has nothing to judge by; add [[effects]] or a [mailbox]");
    }
    Ok(effects)
}

fn effect(section: &Spanned<Section>, reader: &mut Reader) -> Result<Effect, ConfigError> {
    let (span, section) = (section.span(), section.get_ref());
    let Some(name) = &section.name else {
        return reader.fail(span, "`name` is missing; add it to this effect");
    };
    if let Some(sql) = &section.sql {
        return reader.fail(
            sql.span(),
            "an effect's query is its `count` or its `value`; rename `sql` to one of them",
        );
    }
    let queries: Vec<_> = [&section.count, &section.value, &section.pointer].into_iter().flatten().collect();
    if let Some(second) = queries.get(1) {
        return reader.fail(
            second.span(),
            "an effect has one of `count`, `value` and `pointer`; make two effects of it",
        );
    }
    let probe =
        section.probe(span.clone(), queries.first().copied(), "`count` or `value`", Method::GET, reader)?;
    if !probe.varies() {
        return reader.fail(span, "the effect would read the same for every trial; narrow it with {{key}}, {{n}} or an id that `fresh` renames, and put the same in that field of the events");
    }
    let is_count = section.count.is_some();
    if is_count && section.expect.as_ref().is_some_and(|expect| !expect.is_number()) {
        return reader.fail(span, "`expect` of a count is a number; write it without quotes");
    }
    let (name, source) = (name.get_ref().clone(), Source::Probe(probe.into()));
    Ok(Effect {
        name,
        source,
        is_count,
        expect: section.expect.clone().map(|expect| comparable(expect, &Identity::fresh(0))),
        any_order: section.order == Some(Order::Any),
    })
}

pub(super) fn setup(section: &Spanned<Section>, reader: &mut Reader) -> Result<Probe, ConfigError> {
    let (span, step) = (section.span(), section.get_ref());
    if step.count.is_some()
        || step.value.is_some()
        || step.pointer.is_some()
        || step.expect.is_some()
        || step.order.is_some()
    {
        return reader.fail(span, "a setup step reads nothing; give it `sql`, `http` or `command`, and put readings under [[effects]]");
    }
    step.probe(span, step.sql.as_ref(), "`sql`", Method::POST, reader)
}

impl Section {
    fn probe(
        &self,
        span: Range<usize>,
        query: Option<&Text>,
        query_key: &str,
        usual_method: Method,
        reader: &mut Reader,
    ) -> Result<Probe, ConfigError> {
        let file = reader.file;
        if self.http.is_none()
            && (self.method.is_some()
                || self.body.is_some()
                || !self.headers.is_empty()
                || self.pointer.is_some())
        {
            return reader
                .fail(span, "`method`, `body`, `headers` and `pointer` go with `http`; remove them");
        }
        let sql =
            |reader: &mut Reader| {
                reader.template(query.ok_or_else(|| {
                    file.error(span.clone(), format!("the query is missing; add {query_key}"))
                })?)
            };
        match (&self.sqlite, &self.postgres, &self.http, &self.command) {
            (Some(path), None, None, None) => {
                let path = file.check(path, |text| {
                    if text.starts_with("env:") { file.resolve(text) } else { Ok(text.clone()) }
                })?;
                Ok(Probe::Sqlite { path: file.beside(path), sql: sql(reader)? })
            }
            (None, Some(url), None, None) => {
                let config = file.check(url, |text| postgres(&file.resolve(text)?, reader))?;
                Ok(Probe::Postgres { config: config.into(), sql: sql(reader)?, client: None.into() })
            }
            (None, None, Some(url), None) => {
                query.map(|pointer| file.check(pointer, |text| check_pointer(text))).transpose()?;
                let call = Call::read(
                    url,
                    self.method.as_ref(),
                    self.body.as_ref(),
                    &self.headers,
                    usual_method,
                    reader,
                )?;
                Ok(Probe::Http {
                    call,
                    pointer: query.map(|text| reader.template(text)).transpose()?.unwrap_or_default(),
                })
            }
            (None, None, None, Some(command)) => match query {
                Some(query) => reader.fail(
                    query.span(),
                    "a command takes no query, since what it prints is the value; remove this",
                ),
                None => reader.template(command).map(Probe::Command),
            },
            _ => reader.fail(span, "give exactly one of `sqlite`, `postgres`, `http` and `command`"),
        }
    }
}

fn postgres(url: &str, reader: &mut Reader) -> Result<Address, String> {
    let address = Address::parse(url)?;
    let config = &address.config;
    reader.secrets.add(&String::from_utf8_lossy(config.get_password().unwrap_or_default()));
    for host in config.get_hosts() {
        if let Host::Tcp(host) = host {
            reader.check_host(host)?;
        }
    }
    config.get_hostaddrs().iter().try_for_each(|address| reader.check_host(&address.to_string()))?;
    Ok(address)
}
