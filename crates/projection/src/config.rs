//! A `[projections.NAME]` section.

use std::{collections::BTreeMap, ops::Range, path::Path, sync::Arc, time::Duration};

use onceward_config::{ConfigError, File, List, Spanned, Text};
use onceward_core::{Filter, Pattern};
use onceward_postgres::Address;
use serde::Deserialize;

use crate::{
    database::{Database, Fault, QueryLimits, Spot},
    definition::{Definition, Field},
    postgres::Postgres,
    sql::split,
    sqlite::Sqlite,
};

/// With a prefix and a generation, it must fit PostgreSQL's 63.
const MAX_NAME_CHARS: usize = 40;
/// Anything else could end the transaction, or outlast it.
const HANDLER_VERBS: [&str; 8] = ["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "WITH", "SELECT", "CALL"];
const SCHEMA_VERBS: [&str; 5] = ["CREATE", "ALTER", "INSERT", "COMMENT", "GRANT"];
/// These would not go with the version, or would take more than it with them.
const NOT_A_VERSIONS_OWN: [&str; 8] =
    ["ROLE", "USER", "GROUP", "DEFAULT", "EXTENSION", "SCHEMA", "TEMP", "TEMPORARY"];
/// So that a database which hangs does not hold up a start.
const CHECK_TIME: Duration = Duration::from_secs(10);
const RESERVED_PARAMETERS: [&str; 3] = ["min_position", "wait", "ticket"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectionConfig {
    pub sources: Spanned<List>,
    database: Option<Text>,
    schema: Text,
    on: Spanned<BTreeMap<String, Text>>,
    #[serde(default)]
    queries: BTreeMap<String, Text>,
    query_timeout: Option<Text>,
    max_rows: Option<Spanned<usize>>,
}

pub struct Settings {
    pub name: Arc<str>,
    pub(crate) definition: Definition,
    pub(crate) postgres: Option<Address>,
    pub(crate) limits: QueryLimits,
    spans: Spans,
}

/// Where each piece of SQL stands in the file.
struct Spans {
    schema: Range<usize>,
    handlers: Vec<Range<usize>>,
    queries: BTreeMap<String, Range<usize>>,
}

impl ProjectionConfig {
    /// `refines_types` says that one of its sources has types such as `event.action`. `store` is the store's own PostgreSQL.
    pub fn build(
        &self,
        name: &Text,
        refines_types: bool,
        store: Option<&Address>,
        file: &File,
    ) -> Result<Settings, ConfigError> {
        if name.get_ref().len() > MAX_NAME_CHARS
            || ["public", "onceward"].contains(&name.get_ref().as_str())
            || name.get_ref().starts_with("pg_")
        {
            return Err(file.error(name.span(), format!("its views get a schema of this name; choose another, of up to {MAX_NAME_CHARS} characters")));
        }
        file.check(&self.schema, |sql| check_schema(sql))?;
        let mut handlers: Vec<_> = self.on.get_ref().iter().collect();
        handlers.sort_by_key(|(_, sql)| sql.span().start);
        if handlers.is_empty() {
            return Err(file
                .error(self.on.span(), "there are no handlers; add TYPE = \"SQL\" for each type of event"));
        }
        handlers.iter().try_for_each(|(_, sql)| file.check(sql, |sql| check_handler(sql)))?;
        if let Some(misplaced) = ["query_timeout", "database", "schema"]
            .iter()
            .find_map(|key| self.queries.get(*key).filter(|sql| check_query(sql.get_ref()).is_err()))
        {
            return Err(file.error(
                misplaced.span(),
                format!("this is among the queries; move it up, under [projections.{}]", name.get_ref()),
            ));
        }
        self.queries.values().try_for_each(|sql| file.check(sql, |sql| check_query(sql)))?;
        let handler = |(kind, sql): &(&String, &Text)| {
            let mut filter = Filter { types: vec![Pattern::new(*kind)], ..Filter::default() };
            if refines_types {
                filter.cover_refinements();
            }
            (filter.types, unix_lines(sql))
        };
        let definition = Definition {
            sources: self.sources.get_ref().0.clone(),
            schema: unix_lines(&self.schema),
            handlers: handlers.iter().map(handler).collect(),
            queries: self.queries.iter().map(|(name, sql)| (name.clone(), unix_lines(sql))).collect(),
        };
        Ok(Settings {
            name: name.get_ref().as_str().into(),
            definition,
            postgres: self
                .database
                .as_ref()
                .map(|url| file.check(url, |url| Address::parse(&file.resolve(url)?)))
                .transpose()?
                .or(store.cloned()),
            limits: QueryLimits {
                time: file.duration(self.query_timeout.as_ref(), Duration::from_secs(5))?,
                rows: file.number(self.max_rows.as_ref(), 1..=1_000_000, 1000)?,
            },
            spans: Spans {
                schema: self.schema.span(),
                handlers: handlers.iter().map(|(_, sql)| sql.span()).collect(),
                queries: self.queries.iter().map(|(name, sql)| (name.clone(), sql.span())).collect(),
            },
        })
    }
}

/// So that saving the file on another system starts no rebuild.
fn unix_lines(sql: &Text) -> String {
    sql.get_ref().replace("\r\n", "\n")
}

fn check_schema(sql: &str) -> Result<(), String> {
    for statement in split(sql) {
        let second = statement.tokens().nth(1).unwrap_or_default().to_uppercase();
        if !SCHEMA_VERBS.contains(&statement.verb.as_str()) || NOT_A_VERSIONS_OWN.contains(&second.as_str()) {
            return Err(format!(
                "the schema is SQL, written here, that makes one version's own tables; each statement starts with one of {}; remove {} {second}",
                SCHEMA_VERBS.join(", "),
                statement.verb
            ));
        }
    }
    Ok(())
}

fn check_handler(sql: &str) -> Result<(), String> {
    for statement in split(sql) {
        if !HANDLER_VERBS.contains(&statement.verb.as_str()) {
            return Err(format!(
                "a statement starts with {}; start each with one of {}",
                statement.verb,
                HANDLER_VERBS.join(", ")
            ));
        }
        if let Some(unknown) = statement.parameters.iter().find(|name| Field::named(name).is_none()) {
            return Err(format!(
                "there is no :{unknown}; use :{}, as in :data ->> '{unknown}'",
                Field::NAMES.join(", :")
            ));
        }
    }
    Ok(())
}

fn check_query(sql: &str) -> Result<(), String> {
    let [statement] = &split(sql)[..] else {
        return Err("a query is one statement; make a query of each".into());
    };
    match statement.parameters.iter().find(|name| RESERVED_PARAMETERS.contains(&name.as_str())) {
        Some(name) => {
            Err(format!("the route has a parameter `{name}` of its own; give this one another name"))
        }
        None if !["SELECT", "WITH", "VALUES", "TABLE", "("].contains(&statement.verb.as_str()) => {
            Err("a query only reads; start it with SELECT or WITH".into())
        }
        None => Ok(()),
    }
}

impl Settings {
    /// `folder` is where SQLite's files go.
    pub(crate) fn database(&self, folder: &Path) -> Box<dyn Database> {
        match &self.postgres {
            Some(config) => Box::new(Postgres::new(&self.name, config.clone())),
            None => Box::new(Sqlite { folder: folder.to_owned(), name: self.name.to_string() }),
        }
    }

    pub fn kind_of_database(&self) -> &'static str {
        if self.postgres.is_some() { "PostgreSQL" } else { "SQLite" }
    }

    /// Prepares every statement. If the database cannot be reached it says why, and that is no fault of the file's.
    pub async fn check(&self, file: &File) -> Result<Option<String>, ConfigError> {
        let database = self.database(Path::new(""));
        let Ok(checked) = tokio::time::timeout(CHECK_TIME, database.check(&self.definition)).await else {
            return Ok(Some("its database did not answer in time".into()));
        };
        let (spot, cause) = match checked {
            Ok(()) => return Ok(None),
            Err((_, Fault::Unavailable(cause))) => return Ok(Some(cause)),
            Err((spot, fault)) => (spot, fault.cause().to_owned()),
        };
        let (span, what) = match spot {
            Spot::Schema => (self.spans.schema.clone(), "the schema".to_owned()),
            Spot::Query(name) => (self.spans.queries[&name].clone(), format!("the query {name}")),
            Spot::Handler(index, offset) => {
                let (types, sql) = &self.definition.handlers[index];
                let number = split(sql).iter().take_while(|statement| statement.offset <= offset).count();
                (self.spans.handlers[index].clone(), format!("statement {number} for {}", types[0].as_str()))
            }
        };
        let mend = if cause.contains("unknown datatype") {
            "a STRICT table takes INTEGER, REAL, TEXT, BLOB or ANY"
        } else {
            "mend the SQL"
        };
        Err(file.error(span, format!("{} refuses {what}: {cause}; {mend}", self.kind_of_database())))
    }
}
