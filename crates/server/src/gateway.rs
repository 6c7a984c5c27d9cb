//! Starting, reloading and stopping.

use std::{io, mem, net::SocketAddr, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use onceward_config::ConfigError;
use onceward_core::API_SOURCE;
use onceward_delivery::{BREAKERS, Fleet, StartError};
use onceward_guard::{Guards, ListenError};
use onceward_net::listener;
use onceward_outbox::Outboxes;
use onceward_projection::Projections;
use onceward_store::{OpenError, Postgres, Sqlite, Store, StoreError};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, Locations, Origin, Overrides,
    access::Tickets,
    app::{App, Live},
    breakers, duties, http,
    live::Broadcast,
    monitor, token,
};

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Guard(#[from] ListenError),
    #[error("cannot keep the secret for alerts in {0}: {1}; mend that, or give `secrets` in [alerts]")]
    AlertSecret(PathBuf, String),
    #[error("cannot keep the admin token in {0}: {1}; mend that, or set {variable}", variable = token::VARIABLE)]
    Token(PathBuf, io::Error),
}

pub struct Gateway {
    origin: Origin,
    overrides: Overrides,
    locations: Locations,
    address: SocketAddr,
    admin_token: String,
    app: Arc<App>,
    fleet: Fleet,
    guards: Guards,
    projections: Projections,
    outboxes: Outboxes,
    /// The listener and the monitor.
    tasks: JoinSet<()>,
}

impl Gateway {
    pub async fn start(origin: Origin, overrides: Overrides) -> Result<Self, GatewayError> {
        let config = Config::load(&origin, &overrides)?;
        let wanted = config.locations.listen;
        // Before the store, so that a start which fails here leaves no file behind.
        let bound = listener::bind(wanted).map_err(|error| GatewayError::Listen(wanted, error))?;
        let store: Arc<dyn Store> = match &config.locations.postgres {
            Some(address) => Arc::new(Postgres::open(address, &node_name(bound.1)).await?),
            None => Arc::new(Sqlite::open(&config.locations.store)?),
        };
        let started = Self::start_on(store.clone(), bound, config, origin, overrides).await;
        if started.is_err() {
            store.close().await;
        }
        started
    }

    async fn start_on(
        store: Arc<dyn Store>,
        (socket, address): (TcpListener, SocketAddr),
        config: Config,
        origin: Origin,
        overrides: Overrides,
    ) -> Result<Self, GatewayError> {
        let locations = config.locations.clone();
        let token_file = token::path(&locations.store);
        let (token, token_place) = match token::from_environment() {
            Some(token) => (token, token::VARIABLE.to_owned()),
            None => match token::read_or_generate(&token_file, token::fresh) {
                Ok(token) => (token, token_file.display().to_string()),
                Err(error) => return Err(GatewayError::Token(token_file, error)),
            },
        };
        // The usual soft limit of 1,024 is below what the connections of one busy gateway need.
        let open_files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(1024);
        let owners = store.sources().await?.into_keys().filter(|name| name != API_SOURCE).collect();
        let app = Arc::new(App {
            store: store.clone(),
            tickets: Tickets::load(&*store).await?,
            broadcast: Broadcast::new(store.clone(), open_files),
            orphans: Default::default(),
            pruning: Default::default(),
            started: Timestamp::now(),
            live: ArcSwap::from_pointee(Live { owners, ..Live::default() }),
            reload_error: Default::default(),
            refusals: Default::default(),
            samples: Default::default(),
            budget: Default::default(),
            stopping: CancellationToken::new(),
        });
        let projections = Projections::new(store.clone(), locations.store.with_extension("projections"));
        let mut gateway = Self {
            projections,
            origin,
            overrides,
            locations,
            address,
            admin_token: token,
            app,
            outboxes: Outboxes::new(store.clone()),
            fleet: Fleet::new(store),
            guards: Guards::default(),
            tasks: JoinSet::new(),
        };
        gateway.apply(config).await?;

        let routes = http::handler(gateway.app.clone(), &gateway.admin_token);
        gateway.tasks.spawn(listener::serve(socket, routes, gateway.app.stopping.clone()));
        gateway.tasks.spawn(monitor::run(gateway.app.clone()));
        gateway.tasks.spawn(duties::answer_calls(gateway.app.clone()));
        if gateway.locations.postgres.is_some() && token_place != token::VARIABLE {
            tracing::warn!(
                "this node has an admin token of its own; with several nodes, give them all one {}",
                token::VARIABLE
            );
        }
        let (store, events) = (gateway.locations.store_name(), gateway.app.store.feed().head());
        tracing::info!(url = %format!("http://{address}"), %store, events, token_in = %token_place, "listening");
        Ok(gateway)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// After an error, the configuration from before runs on.
    pub async fn reload(&mut self) -> Result<(), GatewayError> {
        let reloaded = self.read_again().await;
        *self.app.reload_error.lock() = reloaded.as_ref().err().map(ToString::to_string);
        reloaded
    }

    async fn read_again(&mut self) -> Result<(), GatewayError> {
        let config = Config::load(&self.origin, &self.overrides)?;
        if config.locations != self.locations {
            tracing::warn!("`listen` and `store` stay as they were until the next start");
        }
        self.apply(config).await
    }

    /// Finishes the requests and deliveries under way, saves, and closes the store.
    pub async fn stop(mut self) {
        self.app.stopping.cancel();
        self.projections.stop();
        self.outboxes.apply(Vec::new());
        // While the destinations still answer.
        _ = breakers::save_all(&self.app).await;
        tokio::join!(self.fleet.drain(), self.guards.drain(), self.tasks.join_all());
        self.app.store.close().await;
    }

    async fn apply(&mut self, mut config: Config) -> Result<(), GatewayError> {
        config.check_tokens_against(&self.admin_token)?;
        let targets: Vec<_> =
            config.destinations.iter().map(|it| (it.name.clone(), it.target.origin.clone())).collect();
        config.check_projections().await?.iter().for_each(|cause| tracing::warn!("{cause}"));
        let secret_file = self.locations.store.with_extension("alerts.secret");
        let alerts = config.alerts.take().map(|alerts| alerts.start(&secret_file)).transpose();
        let alerts = alerts.map_err(|cause| GatewayError::AlertSecret(secret_file, cause))?.map(Arc::new);
        let guards = self.guards.prepare(mem::take(&mut config.guards))?;
        let breakers = BREAKERS.load(&*self.app.store).await?;
        let app = self.app.clone();
        let _no_pruning = app.pruning.suspend().await;
        self.fleet.apply(mem::take(&mut config.destinations)).await.map_err(|error| match &error {
            StartError::Store(error) => GatewayError::Store(error.clone()),
            StartError::Pruned(name) => config
                .error_at_destination(name, format!(r#"{error}; set start = "now", and then send what is left with `onceward replay --since`"#))
                .into(),
            StartError::Undecided(name) => {
                let mend = match self.origin {
                    Origin::Flags { .. } => {
                        "add --start beginning to deliver them, or --start now to leave them out"
                    }
                    _ => r#"add start = "beginning" to deliver them, or start = "now" to leave them out"#,
                };
                config.error_at_destination(name, format!("{error}; {mend}")).into()
            }
        })?;
        self.guards.apply(guards, &breakers);
        self.projections.apply(mem::take(&mut config.projections)).await;
        for outbox in &config.outboxes {
            tracing::info!(source = %outbox.name, database = %outbox.address, table = outbox.table, slot = outbox.slot(), "reading");
        }
        self.outboxes.apply(mem::take(&mut config.outboxes));
        for (guard, address) in self.guards.addresses() {
            tracing::info!(guard, url = %format!("http://{address}"), "guarding");
        }
        if config.sources.is_empty()
            && self.outboxes.handles().is_empty()
            && self.guards.addresses().next().is_none()
        {
            tracing::info!(
                "there are no sources, so only the API takes events; `onceward init` writes a configuration"
            );
        }
        for source in &config.sources {
            let url = format!("http://{}/in/{}", self.address, source.name);
            tracing::info!(scheme = %source.scheme().name, %url, "receiving");
        }
        for (destination, origin) in targets {
            tracing::info!(%destination, %origin, "delivering");
        }
        let before = self.app.live.load_full();
        let next = Live {
            tokens: before.tokens.succeed(config.tokens, &self.admin_token, &self.app.stopping),
            cors_origins: config.cors_origins,
            retention: config.retention,
            destinations: self.fleet.handles(),
            guards: self.guards.handles(),
            projections: self.projections.handles(),
            outboxes: self.outboxes.handles(),
            alerts,
            ..Live::default()
        };
        self.app.live.store(Arc::new(before.succeed(config.sources, next)));
        before.tokens.revoke_all_but(&self.app.live.load().tokens);
        Ok(())
    }
}

/// In a container, every node listens on the same address.
fn node_name(address: SocketAddr) -> String {
    let host = std::env::var("HOSTNAME").ok().filter(|_| address.ip().is_unspecified());
    host.map_or_else(|| address.to_string(), |host| format!("{host}:{}", address.port()))
}
