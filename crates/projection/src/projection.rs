//! A running projection, as operators meet it.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use onceward_core::{
    Duty, Filter, Position,
    wire::{FailedEvent, ProjectionState, ProjectionStatus, ProjectionTrouble},
};
use onceward_store::{Notes, Store, StoreError};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    time::{Instant, timeout},
};

use crate::{
    Settings,
    database::{CONCURRENT_QUERIES, Database},
    supervisor::Order,
    version::Version,
};

/// The positions that an operator has let a projection pass over, which a rebuild then may too.
pub(crate) const SKIPS: Notes<BTreeSet<Position>> = Notes::of_kind("skipped");
/// An order holds even if the database is too slow to show it yet.
const ORDER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct Versions {
    pub active: Option<Arc<Version>>,
    pub building: Option<Arc<Version>>,
}

impl Versions {
    pub fn all(&self) -> impl Iterator<Item = &Arc<Version>> {
        self.active.iter().chain(&self.building)
    }
}

pub struct Projection {
    pub(crate) name: Arc<str>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) database: Box<dyn Database>,
    pub(crate) versions: Mutex<Versions>,
    /// What keeps the versions from being arranged.
    pub(crate) trouble: Mutex<Option<ProjectionTrouble>>,
    /// Sent to when a position, a version or a trouble changes.
    pub(crate) changes: watch::Sender<()>,
    /// Sent to when an operator says to try again.
    pub(crate) nudges: watch::Sender<()>,
    settings: Mutex<Arc<Settings>>,
    orders: mpsc::UnboundedSender<Order>,
    pub(crate) skips: Mutex<BTreeSet<Position>>,
    /// Versions that have gone, and may still have queries on them.
    pub(crate) retiring: Mutex<Vec<Arc<Version>>>,
    pub(crate) observed: tokio::sync::Mutex<Option<Instant>>,
    pub(crate) turns: Semaphore,
}

impl Projection {
    pub(crate) fn new(
        settings: Settings,
        store: Arc<dyn Store>,
        folder: &Path,
        orders: mpsc::UnboundedSender<Order>,
    ) -> Self {
        let (versions, trouble, changes, nudges, skips, retiring, observed) = Default::default();
        let (name, database, turns) =
            (settings.name.clone(), settings.database(folder), Semaphore::new(CONCURRENT_QUERIES));
        Self {
            name,
            store,
            database,
            versions,
            trouble,
            changes,
            nudges,
            settings: Arc::new(settings).into(),
            orders,
            skips,
            retiring,
            observed,
            turns,
        }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// The events that its newest version takes.
    pub fn filter(&self) -> Filter {
        self.settings().definition.filter()
    }

    /// The events that the version which answers takes, and whether it still follows the log.
    pub fn answering(&self) -> Option<(Filter, bool)> {
        self.versions.lock().active.as_ref().map(|version| ((*version.filter).clone(), version.can_follow))
    }

    pub(crate) fn is_run_here(&self) -> bool {
        self.store.attends(&Duty::Projection(&self.name))
    }

    pub(crate) fn is_skipped(&self, position: Position) -> bool {
        self.skips.lock().contains(&position)
    }

    /// A trouble that goes on keeps its time, and is logged once.
    pub(crate) fn note_trouble(
        &self,
        slot: &Mutex<Option<ProjectionTrouble>>,
        now: Option<ProjectionTrouble>,
    ) {
        let (mut slot, sameness) = (slot.lock(), |it: &ProjectionTrouble| (it.is_failure, it.event.clone()));
        let is_new = slot.as_ref().map(sameness) != now.as_ref().map(sameness);
        if let (Some(old), Some(now), false) = (&mut *slot, &now, is_new) {
            old.cause.clone_from(&now.cause);
        } else if is_new {
            if let Some(ProjectionTrouble { cause, event, .. }) = &now {
                // An error at an event may quote its data.
                let (cause, event) =
                    (event.is_none().then_some(cause), event.as_ref().map(|event| &*event.id));
                tracing::warn!(projection = %self.name, event, cause, "the projection cannot go on; see `onceward stuck`");
            }
            *slot = now;
            self.changes.send_replace(());
        }
    }

    pub(crate) async fn reconfigure(&self, settings: Settings) {
        *self.settings.lock() = settings.into();
        self.order(false).await;
    }

    /// Waits until it has read its versions, or has found that it cannot.
    pub async fn settled(&self) {
        let mut changes = self.changes.subscribe();
        let is_known = || self.versions.lock().all().next().is_some() || self.trouble.lock().is_some();
        _ = timeout(Duration::from_secs(1), async {
            while !is_known() && changes.changed().await.is_ok() {}
        })
        .await;
    }

    /// Builds it again from position 0, beside the version that answers.
    pub async fn rebuild(&self) {
        self.order(true).await;
    }

    async fn order(&self, rebuild: bool) {
        let (_done, done) = oneshot::channel();
        _ = self.orders.send(Order { rebuild, _done });
        _ = timeout(ORDER_PATIENCE, done).await;
    }

    /// What is wrong with each version.
    pub fn troubles(&self) -> Vec<ProjectionTrouble> {
        let versions = self.versions.lock().clone();
        let of = |version: &Option<Arc<Version>>| version.as_ref()?.trouble.lock().clone();
        let beside = |mut trouble: ProjectionTrouble| {
            if versions.active.is_some() && trouble.is_failure {
                trouble.cause = format!(
                    "the new version cannot be built: {}; the old one still answers, so mend the SQL or put it back",
                    trouble.cause
                );
            }
            trouble
        };
        let own = self.trouble.lock().clone();
        [own, of(&versions.building).map(beside), of(&versions.active)].into_iter().flatten().collect()
    }

    /// Gives how many versions had failed.
    pub fn retry(&self) -> usize {
        self.nudges.send_replace(());
        self.troubles().len()
    }

    /// The events that its versions are stopped at.
    pub fn failed_events(&self) -> Vec<FailedEvent> {
        let mut events =
            Vec::from_iter(self.troubles().into_iter().filter_map(|trouble| Some(*trouble.event?)));
        events.dedup();
        events
    }

    /// Lets it pass over that event, if it fails on it.
    pub async fn skip(&self, event: &FailedEvent) -> Result<(), StoreError> {
        let mut skips = self.skips.lock().clone();
        skips.insert(event.position);
        SKIPS.save(&*self.store, &self.name, &skips).await?;
        self.skips.lock().extend(skips);
        self.retry();
        Ok(())
    }

    pub fn status(&self) -> ProjectionStatus {
        let Versions { active, building } = self.versions.lock().clone();
        let trouble = self.troubles().into_iter().next();
        let newest = building.as_ref().map_or(active.as_ref(), Some).map(|version| &version.trouble);
        let has_failed = newest
            .into_iter()
            .chain([&self.trouble])
            .any(|it| it.lock().as_ref().is_some_and(|it| it.is_failure));
        let state = match (&active, &building) {
            _ if has_failed => ProjectionState::Failed,
            (Some(_), None) => ProjectionState::Live,
            _ => ProjectionState::Rebuilding,
        };
        let position =
            active.as_ref().filter(|active| active.can_follow).map_or(0, |active| active.position());
        ProjectionStatus {
            name: self.name.to_string(),
            state,
            position,
            lag: self.store.feed().head().saturating_sub(position),
            version: active.map(|active| active.generation),
            rebuild_position: building.map(|building| building.position()),
            skipped: self.skips.lock().len(),
            trouble,
        }
    }
}
