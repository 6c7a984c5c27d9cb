//! `onceward erase`, `backup` and `restore`

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, bail};
use onceward_core::wire::{EraseOrder, Erasure};
use onceward_store::{Restored, restore_postgres, restore_sqlite};
use reqwest::Method;
use tempfile::NamedTempFile;

use super::{mend::confirm, offline::Offline};
use crate::{
    client::{NO_HURRY, Remote},
    exit::Usage,
    output::{count, printable, say},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Erase {
    /// Every event of this stream
    #[arg(long, group = "which")]
    stream: Option<String>,
    /// Every event that has this text, in this case, in its body or headers
    #[arg(long, group = "which", value_name = "TEXT")]
    containing: Option<String>,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, which must not exist yet
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `backup`. Leave it out if the store has been put back by other means, as on PostgreSQL
    file: Option<PathBuf>,
    #[command(flatten)]
    store: Offline,
    /// Do not ask before going on without a file, on SQLite
    #[arg(long, short)]
    yes: bool,
}

impl Erase {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let request = |dry_run| {
            let order =
                EraseOrder { stream: self.stream.clone(), containing: self.containing.clone(), dry_run };
            client.request(Method::POST, &["erase"]).json(&order).timeout(NO_HURRY)
        };
        if !self.dry_run && !self.yes {
            let found: Erasure = client.call(request(true)).await?;
            confirm(&format!(
                "{} will lose body, headers and trace for good.",
                count(found.events, "event")
            ))?;
        }
        let show = |done: &Erasure| {
            say!("{} {}.", if self.dry_run { "Would erase" } else { "Erased" }, count(done.events, "event"))?;
            for name in &done.projections {
                say!(
                    "The projection {name} may still hold what is erased or pruned, until: onceward rebuild {name}"
                )?;
            }
            for name in &done.names {
                say!(
                    "The text is in the name {}, and ids, types and stream names are kept.",
                    printable(name)
                )?;
            }
            done.last_step.iter().try_for_each(|step| say!("To clear the database's files, {step}."))
        };
        client.call_and_print(request(self.dry_run), show).await.map(drop)
    }
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let (client, path) = (self.remote.connect()?, std::path::absolute(&self.file)?);
        if path.exists() {
            bail!(Usage(format!("{} exists; name a new file", self.file.display())));
        }
        let unwritable = || format!("cannot write {}", self.file.display());
        // So that a backup which was cut short never has the name of a whole one.
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(unwritable)?;
        let mut response = client.open(client.request(Method::GET, &["backup"]).timeout(NO_HURRY)).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| client.unreachable(&error))? {
            file.write_all(&chunk).with_context(unwritable)?;
        }
        file.as_file().sync_all().with_context(unwritable)?;
        let bytes = file.persist_noclobber(&path).with_context(unwritable)?.metadata()?.len();
        if self.remote.json {
            return Ok(say!("{}", serde_json::json!({"file": self.file, "bytes": bytes}))?);
        }
        Ok(say!("Wrote {}, {:.1} MB.", self.file.display(), bytes as f64 / 1e6)?)
    }
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let at = self.store.locations()?;
        if at.postgres.is_none() && self.file.is_none() && !self.yes {
            confirm(
                "No backup is named, so the store keeps its events, gets a new epoch, and has its destinations paused.",
            )?;
        }
        let Restored { events, last_time, paused, kept } = match (&at.postgres, &self.file) {
            (Some(address), None) => restore_postgres(address).await?,
            (Some(_), Some(_)) => bail!(Usage("the store is in PostgreSQL; put its data back with pg_restore, and then run this with no file".into())),
            (None, file) => restore_sqlite(&at.store, file.as_deref())?,
        };
        let (store, events) = (
            at.postgres
                .as_ref()
                .map_or(std::path::absolute(&at.store)?.display().to_string(), ToString::to_string),
            count(events, "event"),
        );
        match (&self.file, &kept) {
            (Some(_), Some(_)) => say!("Restored {events} into {store}, under a new epoch."),
            (Some(_), None) => say!(
                "Restored {events} into {store}. No store was there: if the gateway's is elsewhere, give --config."
            ),
            (None, _) => say!("No file was given, so {store} keeps its {events}, under a new epoch."),
        }?;
        if let Some(time) = last_time {
            say!("What came after {time:.0} is not in it: have providers and producers send that again.")?;
        }
        kept.iter().try_for_each(|file| say!("The store from before is in {}.", file.display()))?;
        Ok(paused
            .iter()
            .try_for_each(|name| say!("{name} is paused, until: onceward resume --destination {name}"))?)
    }
}
