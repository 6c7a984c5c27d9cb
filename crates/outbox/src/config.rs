//! A `[sources.NAME]` section that has `outbox`.

use std::{sync::Arc, time::Duration};

use onceward_config::{ConfigError, File, List, Spanned, Text};
use onceward_core::{Pattern, digest};
use onceward_postgres::{Address, Pool};
use serde::Deserialize;

use crate::{slot, table::Table};

/// Debezium's, in the order that a row's cells have everywhere here.
pub(crate) const COLUMNS: [&str; 5] = ["id", "aggregatetype", "aggregateid", "type", "payload"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutboxConfig {
    outbox: Text,
    table: Option<String>,
    mode: Spanned<ModeName>,
    #[serde(default)]
    columns: Columns,
    sequence: Option<String>,
    terminal: Option<Spanned<List>>,
    order_by: Option<String>,
    mark: Option<Text>,
    interval: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ModeName {
    Wal,
    Poll,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Columns {
    id: Option<String>,
    aggregatetype: Option<String>,
    aggregateid: Option<String>,
    r#type: Option<String>,
    payload: Option<String>,
}

#[derive(PartialEq)]
pub struct Settings {
    pub name: Arc<str>,
    pub address: Address,
    pub table: String,
    /// [`COLUMNS`] as this table calls them, and then `sequence` if there is one. An empty `aggregatetype` is left out.
    pub(crate) columns: Vec<String>,
    pub(crate) terminal: Vec<Pattern>,
    pub(crate) order_by: Option<String>,
    pub(crate) mode: Mode,
}

#[derive(PartialEq)]
pub(crate) enum Mode {
    /// Its publication has the same name.
    Wal {
        slot: String,
    },
    Poll {
        mark: Option<String>,
        interval: Duration,
    },
}

impl OutboxConfig {
    pub fn build(&self, name: &str, file: &File) -> Result<Settings, ConfigError> {
        let address = file.check(&self.outbox, |url| Address::parse(&file.resolve(url)?))?;
        let table = self.table.clone().unwrap_or_else(|| "outbox".into());
        let mode = match (self.mode.get_ref(), self.mark.as_ref().or(self.interval.as_ref())) {
            (ModeName::Wal, Some(given)) => {
                return Err(file.error(given.span(), r#"this goes with mode = "poll"; remove it"#));
            }
            (ModeName::Wal, None) => {
                // Slots are named across all databases of a server, in lower case and 63 bytes.
                let unique = digest([name, address.database(), &table].map(str::as_bytes));
                Mode::Wal {
                    slot: format!("onceward_{:.40}_{unique:.8}", name.to_lowercase().replace('-', "_")),
                }
            }
            (ModeName::Poll, _) if self.order_by.is_none() => {
                return Err(file.error(self.mode.span(), r#"polling needs to know which row is older; add order_by = "COLUMN", such as a bigserial"#));
            }
            (ModeName::Poll, _) => Mode::Poll {
                mark: self.mark.as_ref().map(|column| column.get_ref().clone()),
                interval: file.duration(self.interval.as_ref(), Duration::from_millis(100))?,
            },
        };
        if let (Some(terminal), None) = (&self.terminal, &self.sequence) {
            return Err(file.error(terminal.span(), "`terminal` needs `sequence`, or a terminal event that overtakes another would hide it; add that"));
        }
        let Columns { id, aggregatetype, aggregateid, r#type, payload } = &self.columns;
        let named = [id, aggregatetype, aggregateid, r#type, payload].into_iter().zip(COLUMNS);
        Ok(Settings {
            name: name.into(),
            address,
            table,
            columns: named
                .map(|(own, usual)| own.clone().unwrap_or(usual.into()))
                .chain(self.sequence.clone())
                .collect(),
            terminal: self.terminal.iter().flat_map(|list| &list.get_ref().0).map(Pattern::new).collect(),
            order_by: self.order_by.clone(),
            mode,
        })
    }
}

impl Settings {
    pub fn slot(&self) -> Option<&str> {
        if let Mode::Wal { slot } = &self.mode { Some(slot) } else { None }
    }

    /// Whether each would take rows that the other then never sees.
    pub fn competes_with(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.address.to_string(), it.table.trim_start_matches("public.").to_owned());
        match (&self.mode, &other.mode) {
            (Mode::Poll { mark: one, .. }, Mode::Poll { mark: another, .. }) => {
                place(self) == place(other) && (one == another || one.is_none() || another.is_none())
            }
            _ => false,
        }
    }

    /// Looks at the table, the rights and the server, and changes nothing. The error has the statement that mends it.
    pub async fn check(&self) -> Result<(), String> {
        let pool = Pool::new(self.address.clone(), 1);
        let checked = async {
            let table = Table::inspect(&pool, self).await?;
            match self.slot() {
                Some(slot) => {
                    crate::wal::try_connecting(&self.address, slot).await?;
                    slot::publish(&pool, &table, slot, "ROLLBACK").await
                }
                None => Ok(()),
            }
        };
        checked.await.map_err(|trouble| trouble.cause)
    }
}
