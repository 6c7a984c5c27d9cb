//! `onceward migrate`

use anyhow::{Result, bail};
use onceward_config::{File, Table};
use onceward_postgres::Address;
use onceward_store::Stage;

use super::offline::Offline;
use crate::{
    exit::Usage,
    output::{count, progress_bar, say},
};

#[derive(clap::Args)]
pub struct Migrate {
    /// An empty database: postgres://…, or env:NAME to keep its password off the command line
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    store: Offline,
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let from = self.store.locations()?;
        if from.postgres.is_some() {
            bail!(Usage(
                "the configuration names PostgreSQL already; give the SQLite file with --store".into()
            ));
        }
        let to = File::from_flags(&Table::new()).resolve(&self.to).and_then(|url| Address::parse(&url));
        let (to, bar) = (to.map_err(|cause| Usage(format!("--to: {cause}")))?, progress_bar());
        let report = |stage, done, total| {
            if done == 1 {
                bar.reset();
                bar.set_length(total);
                bar.set_prefix(if stage == Stage::Copying { "Copying " } else { "Checking " });
            }
            bar.set_position(done);
        };
        let events = onceward_store::migrate(&from.store, &to, report).await?;
        drop(bar);
        say!("Copied {} to {to}, and read every row back: nothing differs.", count(events, "event"))?;
        Ok(say!("Set `store` to that database. {} is as it was, and marked as moved.", from.store.display())?)
    }
}
