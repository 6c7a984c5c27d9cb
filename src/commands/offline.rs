//! The flags of commands that work on the store while no server uses it.

use std::path::PathBuf;

use anyhow::Result;
use onceward_server::{Locations, Origin, Overrides};

#[derive(clap::Args)]
pub struct Offline {
    /// The configuration that names the store [default: onceward.toml, if there is one]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The store [default: onceward.db]
    #[arg(long, value_name = "FILE")]
    store: Option<String>,
}

impl Offline {
    pub fn locations(self) -> Result<Locations> {
        let overrides = Overrides { store: self.store, ..Overrides::default() };
        Ok(Locations::load(&self.config.map_or(Origin::Default, Origin::File), &overrides)?)
    }
}
