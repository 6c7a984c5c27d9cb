//! Where the server listens and stores.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use onceward_config::{ConfigError, File, Text, parse_address};
use onceward_postgres::Address;
use serde::Deserialize;

use super::Origin;

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);
const DEFAULT_STORE: &str = "onceward.db";

/// What the command line and the environment say over the file.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub listen: Option<String>,
    /// `PORT`, as hosting platforms set it.
    pub port: Option<String>,
    pub store: Option<String>,
}

/// What cannot change without a restart, and all that a client command needs.
#[derive(Debug, Clone, PartialEq)]
pub struct Locations {
    pub listen: SocketAddr,
    /// The store's file, beside which the token is kept. On PostgreSQL it is where that file would be.
    pub store: PathBuf,
    pub postgres: Option<Address>,
}

impl Locations {
    /// Needs none of the secrets, and passes over mistakes in the other sections.
    pub fn load(origin: &Origin, overrides: &Overrides) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Top {
            listen: Option<Text>,
            store: Option<Text>,
        }
        let file = origin.read()?;
        let Top { listen, store } = file.parse_leniently()?;
        Self::choose(&file, listen.as_ref(), store.as_ref(), overrides)
    }

    pub(super) fn choose(
        file: &File,
        listen: Option<&Text>,
        store: Option<&Text>,
        overrides: &Overrides,
    ) -> Result<Self, ConfigError> {
        let in_file =
            listen.map(|text| file.check(text, |text| parse_address(&file.resolve(text)?))).transpose()?;
        let listen = match (&overrides.listen, overrides.port.as_deref().map(str::trim)) {
            (Some(flag), _) => {
                parse_address(flag).map_err(|message| ConfigError::new("--listen", message))?
            }
            (None, None | Some("")) => in_file.unwrap_or(DEFAULT_LISTEN),
            (None, Some(port)) => {
                let port = port
                    .parse()
                    .map_err(|_| ConfigError::new("PORT", "it is not a port; give a number up to 65535"))?;
                // A platform that sets PORT reaches the process from outside.
                SocketAddr::new(in_file.map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip()), port)
            }
        };
        let ((path, postgres), is_flag) = match (&overrides.store, store) {
            (Some(flag), _) => {
                (parse_store(flag).map_err(|message| ConfigError::new("--store", message))?, true)
            }
            (None, Some(text)) => (file.check(text, |text| parse_store(&file.resolve(text)?))?, false),
            (None, None) => ((DEFAULT_STORE.into(), None), false),
        };
        Ok(Self {
            listen,
            store: if is_flag && postgres.is_none() { path } else { file.beside(path) },
            postgres,
        })
    }

    /// With no credentials.
    pub fn store_name(&self) -> String {
        self.postgres.as_ref().map_or_else(|| self.store.display().to_string(), Address::to_string)
    }
}

fn parse_store(text: &str) -> Result<(PathBuf, Option<Address>), String> {
    if Address::is_url(text) {
        Ok((DEFAULT_STORE.into(), Some(Address::parse(text)?)))
    } else if text.trim().is_empty() || text.contains("://") || text == ":memory:" || text.contains("host=") {
        Err(format!("the store must be a file's path, such as \"{DEFAULT_STORE}\", or a postgres:// URL"))
    } else {
        Ok((text.into(), None))
    }
}
