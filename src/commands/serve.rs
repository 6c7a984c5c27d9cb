//! `onceward serve`

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use onceward_server::{DEFAULT_FILE, Gateway, Locations, Origin, Overrides};
use onceward_signature::Scheme;

use crate::{
    exit::Usage,
    logging,
    signals::{Order, Signals},
};

#[derive(clap::Args)]
pub struct Serve {
    /// The configuration [default: onceward.toml, if there is one]
    #[arg(long, short, value_name = "FILE", conflicts_with = "scheme")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:7420, or 0.0.0.0:$PORT]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The store: a file, or a postgres:// URL [default: onceward.db]
    #[arg(long, value_name = "STORE")]
    store: Option<String>,
    /// With no configuration: receive this provider at /in/SCHEME, with the secret in ONCEWARD_SECRET
    #[arg(long, value_parser = super::scheme_parser(), ignore_case = true)]
    scheme: Option<&'static Scheme>,
    /// Deliver to this handler, signed again with the same scheme and secret
    #[arg(long, value_name = "URL", requires = "scheme")]
    forward: Option<String>,
    /// For a scheme that signs it: the URL that the provider calls
    #[arg(long, value_name = "URL", requires = "scheme")]
    public_url: Option<String>,
    /// Where a new handler starts, when the store already holds events
    #[arg(long, value_parser = ["beginning", "now"], requires = "forward")]
    start: Option<String>,
    /// Refuse a SQLite store on the root file system, which in a container does not last
    #[arg(long, env = "ONCEWARD_REQUIRE_VOLUME")]
    require_volume: bool,
    #[arg(long, value_name = "FORMAT", env = "ONCEWARD_LOG_FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// error, warn or info
    #[arg(long, value_name = "LEVEL", env = "ONCEWARD_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let _log = logging::start(self.log_format, self.log_level);
        let mut signals = Signals::listen()?;

        let origin = match (self.scheme, self.config) {
            (Some(scheme), _) => {
                if Path::new(DEFAULT_FILE).exists() {
                    tracing::warn!("{DEFAULT_FILE} is not read, because --scheme is given");
                }
                Origin::Flags {
                    scheme: scheme.name.to_owned(),
                    forward: self.forward,
                    start: self.start,
                    public_url: self.public_url,
                }
            }
            (None, config) => config.map_or(Origin::Default, Origin::File),
        };
        let overrides = Overrides { listen: self.listen, port: env::var("PORT").ok(), store: self.store };
        if self.require_volume {
            require_volume(&Locations::load(&origin, &overrides)?)?;
        }
        let mut gateway = Gateway::start(origin, overrides).await?;
        while signals.next().await == Order::Reload {
            match gateway.reload().await {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => {
                    tracing::error!("not reloaded, so the configuration from before runs on: {error}")
                }
            }
        }

        tracing::info!("stopping once the requests and deliveries under way are finished");
        let insist = async { while signals.next().await != Order::Stop {} };
        tokio::select! {
            () = gateway.stop() => tracing::info!("stopped"),
            () = insist => bail!("stopped at once; deliveries that were under way are sent again after the next start"),
        }
        Ok(())
    }
}

fn require_volume(at: &Locations) -> Result<()> {
    #[cfg(unix)]
    let device = |path: &Path| path.metadata().ok().map(|it| std::os::unix::fs::MetadataExt::dev(&it));
    #[cfg(not(unix))]
    let device = |_: &Path| Some(0);
    let store = std::path::absolute(&at.store)?;
    // The folder, since the write-ahead log is beside the file.
    if at.postgres.is_none() && store.parent().and_then(device) == device(Path::new("/")) {
        bail!(Usage(format!(
            "{} is not on a volume, so its events would go with the container; mount one on its folder, or set `store` to PostgreSQL",
            store.display()
        )));
    }
    Ok(())
}
