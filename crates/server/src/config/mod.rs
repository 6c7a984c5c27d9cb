//! `onceward.toml` as a whole.

mod locations;
mod origin;

use std::collections::BTreeMap;

use futures_util::future::join_all;
pub use locations::{Locations, Overrides};
use onceward_config::{ConfigError, File, List, Spanned, Text};
use onceward_core::API_SOURCE;
use onceward_delivery::{Destination, DestinationConfig, KnownSource};
use onceward_guard::GuardConfig;
use onceward_ingest::{Source, SourceConfig};
use onceward_outbox::OutboxConfig;
use onceward_projection::ProjectionConfig;
pub use origin::{DEFAULT_FILE, Origin};
use serde::Deserialize;

use crate::{
    access::{Scope, TokenConfig, parse_origin},
    alerts::{AlertSettings, AlertsConfig},
    retention::{Retention, RetentionConfig},
};

const MAX_NAME_CHARS: usize = 64;

pub struct Config {
    pub locations: Locations,
    pub sources: Vec<Source>,
    pub outboxes: Vec<onceward_outbox::Settings>,
    pub destinations: Vec<Destination>,
    pub guards: Vec<onceward_guard::Settings>,
    pub alerts: Option<AlertSettings>,
    pub projections: Vec<onceward_projection::Settings>,
    pub tokens: Vec<Scope>,
    pub retention: Retention,
    pub cors_origins: Vec<String>,
    file: File,
    sections: Sections,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    listen: Option<Text>,
    store: Option<Text>,
    #[serde(default)]
    sources: BTreeMap<Spanned<String>, SourceConfig>,
    #[serde(default)]
    destinations: BTreeMap<Spanned<String>, DestinationConfig>,
    #[serde(default)]
    guards: BTreeMap<Spanned<String>, GuardConfig>,
    #[serde(default)]
    projections: BTreeMap<Spanned<String>, ProjectionConfig>,
    alerts: Option<AlertsConfig>,
    #[serde(default)]
    retention: RetentionConfig,
    #[serde(default)]
    tokens: BTreeMap<Spanned<String>, TokenConfig>,
    cors_origins: Option<Spanned<List>>,
}

impl Config {
    /// Reads, checks and resolves everything. It opens neither the store nor a port.
    pub fn load(origin: &Origin, overrides: &Overrides) -> Result<Self, ConfigError> {
        let file = origin.read()?;
        let (sections, outbox_sections): (Sections, BTreeMap<Text, OutboxConfig>) =
            file.parse_apart("sources", "outbox")?;
        let locations =
            Locations::choose(&file, sections.listen.as_ref(), sections.store.as_ref(), overrides)?;
        let source_name = |name| {
            file.check(name, |name: &String| match check_name(name)? {
                API_SOURCE => {
                    Err("`api` stands for appended events; give this source another name".to_owned())
                }
                name => Ok(name),
            })
        };
        let sources = sections
            .sources
            .iter()
            .map(|(name, it)| it.build(source_name(name)?, &file))
            .collect::<Result<Vec<_>, _>>()?;
        let outboxes = outbox_sections
            .iter()
            .map(|(name, it)| it.build(source_name(name)?, &file))
            .collect::<Result<Vec<_>, _>>()?;
        for (index, name) in outbox_sections.keys().enumerate() {
            if let Some(rival) = outboxes[..index].iter().find(|other| other.competes_with(&outboxes[index]))
            {
                return Err(file.error(name.span(), format!("{} polls the same table, and each would get only some rows; keep one source, or give each its own `mark`", rival.name)));
            }
        }
        let known: Vec<_> = sources
            .iter()
            .map(|source| KnownSource { name: &source.name, refines_types: source.refines_types() })
            .chain(outboxes.iter().map(|outbox| KnownSource { name: &outbox.name, refines_types: false }))
            .collect();
        let mut destinations = Vec::new();
        for (name, destination) in &sections.destinations {
            destinations.push(destination.build(
                file.check(name, |name| check_name(name))?,
                &known,
                &file,
            )?);
        }
        let mut guards: Vec<onceward_guard::Settings> = Vec::new();
        for (name, guard) in &sections.guards {
            let guard = guard.build(file.check(name, |name| check_name(name))?, &file)?;
            let mut taken = guards.iter().map(|other| other.listen).chain([locations.listen]);
            if sections.destinations.contains_key(name) {
                return Err(file.error(
                    name.span(),
                    "a destination has this name, and each breaker needs its own; rename the guard",
                ));
            } else if guard.listen.port() != 0 && taken.any(|address| address == guard.listen) {
                return Err(file.error(
                    name.span(),
                    format!("{} is taken; give this guard a port of its own", guard.listen),
                ));
            }
            guards.push(guard);
        }
        let alerts = sections.alerts.as_ref().map(|alerts| alerts.build(&file)).transpose()?;
        let (mut projections, names) =
            (Vec::new(), Vec::from_iter(known.iter().map(|source| source.name).chain([API_SOURCE])));
        for (name, projection) in &sections.projections {
            file.check(name, |name| check_name(name))?;
            let own = file.sources(&projection.sources, &names)?;
            let refines_types =
                known.iter().any(|source| source.refines_types && own.iter().any(|name| name == source.name));
            projections.push(projection.build(name, refines_types, locations.postgres.as_ref(), &file)?);
        }
        let mut tokens = Vec::new();
        for (name, token) in &sections.tokens {
            tokens.push(token.build(file.check(name, |name| check_name(name))?, &tokens, &file)?);
        }
        let origins = |list| {
            file.check(list, |list: &List| {
                list.0.iter().map(|text| parse_origin(&file.resolve(text)?)).collect()
            })
        };
        let cors_origins = sections.cors_origins.as_ref().map(origins).transpose()?.unwrap_or_default();
        Ok(Self {
            locations,
            sources,
            outboxes,
            destinations,
            guards,
            alerts,
            projections,
            tokens,
            retention: sections.retention.build(&file)?,
            cors_origins,
            file,
            sections,
        })
    }

    /// One secret for both would lock the admin out.
    pub(crate) fn check_tokens_against(&self, admin_token: &str) -> Result<(), ConfigError> {
        let mut tokens = self.sections.tokens.keys().zip(&self.tokens);
        tokens.find(|(_, token)| token.secret == admin_token).map_or(Ok(()), |(name, _)| {
            Err(self.file.error(name.span(), "this token's secret is the admin token; give it its own"))
        })
    }

    /// Has each projection's database prepare its SQL. Tells of those that could not be reached.
    pub async fn check_projections(&self) -> Result<Vec<String>, ConfigError> {
        let mut unchecked = Vec::new();
        let checks = join_all(self.projections.iter().map(|projection| projection.check(&self.file))).await;
        for (projection, cause) in self.projections.iter().zip(checks) {
            unchecked.extend(cause?.map(|cause| {
                format!("the SQL of the projection {} is not checked: {cause}", projection.name)
            }));
        }
        Ok(unchecked)
    }

    /// Points at a destination's section.
    pub(crate) fn error_at_destination(&self, name: &str, message: String) -> ConfigError {
        let section = self.sections.destinations.keys().find(|key| key.get_ref() == name);
        self.file.error(section.map(Spanned::span).unwrap_or_default(), message)
    }
}

/// A name goes into URLs, stream names and commands.
fn check_name(name: &str) -> Result<&str, String> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    match is_plain && name.len() <= MAX_NAME_CHARS {
        true => Ok(name),
        false => Err(format!(
            "{name:?} cannot be a name; use up to {MAX_NAME_CHARS} ASCII letters, digits, - and _"
        )),
    }
}
