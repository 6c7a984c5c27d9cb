//! What the routes share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64},
    },
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use onceward_core::{Duty, Throttle};
use onceward_delivery::{Handle, Orphans};
use onceward_guard::Guard;
use onceward_ingest::Source;
use onceward_outbox::Outbox;
use onceward_projection::Projection;
use onceward_store::Store;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    access::{Tickets, Tokens},
    activity::Samples,
    alerts::Alerts,
    http::Budget,
    live::Broadcast,
    refusals::Refusals,
    retention::{Pruning, Retention},
};

pub(crate) struct App {
    pub store: Arc<dyn Store>,
    pub tickets: Tickets,
    pub broadcast: Arc<Broadcast>,
    pub started: Timestamp,
    pub live: ArcSwap<Live>,
    pub reload_error: Mutex<Option<String>>,
    pub refusals: Refusals,
    pub samples: Samples,
    pub orphans: Orphans,
    pub pruning: Pruning,
    pub budget: Budget,
    pub stopping: CancellationToken,
}

/// What a reload replaces.
#[derive(Default)]
pub(crate) struct Live {
    pub sources: BTreeMap<Arc<str>, Arc<LiveSource>>,
    pub destinations: BTreeMap<Arc<str>, Handle>,
    pub guards: BTreeMap<Arc<str>, Arc<Guard>>,
    pub projections: BTreeMap<Arc<str>, Arc<Projection>>,
    pub outboxes: BTreeMap<Arc<str>, Arc<Outbox>>,
    pub alerts: Option<Arc<Alerts>>,
    pub tokens: Tokens,
    pub retention: Retention,
    pub cors_origins: Vec<String>,
    /// Every source that is configured or has events. The API may not write to their streams.
    pub owners: BTreeSet<String>,
}

pub(crate) struct LiveSource {
    pub source: Source,
    pub activity: Arc<Activity>,
    /// In the order of its secrets.
    pub secrets: Vec<Arc<SecretCount>>,
}

#[derive(Default)]
pub(crate) struct SecretCount {
    fingerprint: Vec<u8>,
    pub requests: AtomicU64,
    /// In Unix seconds.
    pub last_used: AtomicI64,
}

/// Outlives reloads.
#[derive(Default)]
pub(crate) struct Activity {
    pub new: AtomicU64,
    pub duplicate: AtomicU64,
    pub held: AtomicU64,
    pub set_aside: AtomicU64,
    pub refused: AtomicU64,
    pub stored_lines: Throttle,
    pub refused_lines: Throttle,
}

impl App {
    /// Bytes, on the store's disk.
    pub fn free_space(&self) -> Option<u64> {
        fs4::available_space(self.store.file()?.path()).ok()
    }
}

impl Live {
    pub fn duties(&self) -> impl Iterator<Item = Duty<'_>> {
        let projections = self.projections.keys().map(|name| Duty::Projection(name));
        self.destinations
            .keys()
            .map(|name| Duty::Destination(name))
            .chain(projections)
            .chain(self.outboxes.keys().map(|name| Duty::Outbox(name)))
    }

    pub fn reads_slot(&self, slot: &str) -> bool {
        self.outboxes.values().any(|outbox| outbox.settings.slot() == Some(slot))
    }

    /// `next` has all but the sources.
    pub fn succeed(&self, sources: Vec<Source>, mut next: Self) -> Self {
        next.owners = self.owners.clone();
        next.owners.extend(next.outboxes.keys().map(ToString::to_string));
        for source in sources {
            let activity =
                self.sources.get(&source.name).map(|before| before.activity.clone()).unwrap_or_default();
            let before = self.sources.get(&source.name).map_or(&[][..], |before| &before.secrets);
            let count = |fingerprint| {
                before
                    .iter()
                    .find(|it| it.fingerprint == fingerprint)
                    .cloned()
                    .unwrap_or_else(|| SecretCount { fingerprint, ..Default::default() }.into())
            };
            let secrets = source.keys.fingerprints().map(count).collect();
            next.owners.insert(source.name.to_string());
            next.sources.insert(source.name.clone(), Arc::new(LiveSource { source, activity, secrets }));
        }
        for source in self.sources.keys().filter(|&name| !next.sources.contains_key(name)) {
            tracing::warn!(%source, "removed; its webhooks now get 404");
        }
        next
    }
}
