//! What the routes share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicU64},
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use onceward_core::Throttle;
use onceward_delivery::Handle;
use onceward_ingest::Source;
use onceward_store::Store;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{http::Budget, refusals::Refusals};

pub(crate) struct App {
    pub store: Arc<dyn Store>,
    pub token: String,
    pub started: Timestamp,
    pub live: ArcSwap<Live>,
    pub reload_error: Mutex<Option<String>>,
    pub refusals: Refusals,
    pub budget: Budget,
    pub stopping: CancellationToken,
}

/// What a reload replaces.
#[derive(Default)]
pub(crate) struct Live {
    pub sources: BTreeMap<Arc<str>, Arc<LiveSource>>,
    pub destinations: BTreeMap<Arc<str>, Handle>,
    /// Every source that is configured or has events. The API may not write to their streams.
    pub owners: BTreeSet<String>,
}

pub(crate) struct LiveSource {
    pub source: Source,
    pub activity: Arc<Activity>,
}

/// Outlives reloads.
#[derive(Default)]
pub(crate) struct Activity {
    pub new: AtomicU64,
    pub duplicate: AtomicU64,
    pub refused: AtomicU64,
    pub stored_lines: Throttle,
    pub refused_lines: Throttle,
}

impl Live {
    pub fn succeed(&self, sources: Vec<Source>, destinations: BTreeMap<Arc<str>, Handle>) -> Self {
        let mut next = Self { sources: BTreeMap::new(), destinations, owners: self.owners.clone() };
        for source in sources {
            let activity =
                self.sources.get(&source.name).map(|before| before.activity.clone()).unwrap_or_default();
            next.owners.insert(source.name.to_string());
            next.sources.insert(source.name.clone(), Arc::new(LiveSource { source, activity }));
        }
        for source in self.sources.keys().filter(|&name| !next.sources.contains_key(name)) {
            tracing::warn!(%source, "removed; its webhooks now get 404");
        }
        next
    }
}
