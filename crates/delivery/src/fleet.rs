//! Keeps the running destinations in step with the configuration.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use onceward_core::{
    Duty, Position,
    breaker::History,
    scheduler::{Track, Valve},
};
use onceward_store::{Lease, Notes, StopOnPanic, Store, StoreError};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::sleep,
};

use crate::{
    Destination, Handle, Start,
    driver::{Command, Driver, refuse},
    orphans::FILTERS,
    replays::{Replays, STARTS},
    walk::{Shared, Tasks, Walk},
};

/// So that a restart forgets neither an outage nor an operator's hold. Guards' are here too.
pub const BREAKERS: Notes<History> = Notes::of_kind("breaker");

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Neither default is safe: one would send old events to a handler, the other would leave them out.
    #[error("the destination {0} is new, and the log already holds events from its sources")]
    Undecided(Arc<str>),
    #[error(
        "the destination {0} cannot start at the beginning, since [retention] has pruned some of its events"
    )]
    Pruned(Arc<str>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Fleet {
    store: Arc<dyn Store>,
    running: BTreeMap<Arc<str>, Running>,
    /// Removed ones, which may still be finishing their deliveries.
    draining: BTreeMap<Arc<str>, JoinHandle<()>>,
}

struct Running {
    handle: Handle,
    /// Dropping it starts the drain.
    settings: watch::Sender<Arc<Destination>>,
    task: JoinHandle<()>,
}

impl Fleet {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, running: BTreeMap::new(), draining: BTreeMap::new() }
    }

    pub fn handles(&self) -> BTreeMap<Arc<str>, Handle> {
        self.running.iter().map(|(name, running)| (name.clone(), running.handle.clone())).collect()
    }

    /// Starts, updates and stops destinations. After an error, those that were running run on as they were.
    /// One that is removed keeps its place in the store, and carries on from there if it comes back.
    pub async fn apply(&mut self, destinations: Vec<Destination>) -> Result<(), StartError> {
        let (store, mut new) = (&*self.store, Vec::new());
        for destination in destinations.iter().filter(|it| !self.running.contains_key(&it.name)) {
            if let Some(drain) = self.draining.remove(&destination.name) {
                _ = drain.await;
            }
            new.extend(
                first_place(&self.store, destination).await?.map(|cursor| (&destination.name, cursor)),
            );
        }
        for (name, cursor) in new {
            store.begin_track(Track::live(name.clone()), cursor).await?;
            STARTS.agree(store, name, cursor).await?;
        }
        let filters = FILTERS.load(store).await?;
        for changed in destinations.iter().filter(|it| filters.get(&*it.name) != Some(&it.policy.filter)) {
            FILTERS.save(store, &changed.name, &changed.policy.filter).await?;
        }

        let mut before = mem::take(&mut self.running);
        for destination in destinations.into_iter().map(Arc::new) {
            let name = destination.name.clone();
            let running = if let Some(running) = before.remove(&name) {
                running.settings.send_replace(destination.clone());
                _ = running.handle.ask(|driver| driver.reconfigure(destination)).await;
                running
            } else {
                let ((commands, inbox), (settings, latest)) =
                    (mpsc::unbounded_channel(), watch::channel(destination));
                let task = tokio::spawn(attend(self.store.clone(), latest, inbox));
                Running { handle: Handle { commands, store: self.store.clone() }, settings, task }
            };
            self.running.insert(name, running);
        }
        for destination in before.keys() {
            tracing::warn!(%destination, "removed; what it has not been sent waits until it returns");
        }
        self.retire(before);
        Ok(())
    }

    /// Sends nothing new, and returns when what was in flight is answered and saved.
    pub async fn drain(&mut self) {
        let running = mem::take(&mut self.running);
        self.retire(running);
        for task in mem::take(&mut self.draining).into_values() {
            _ = task.await;
        }
    }

    fn retire(&mut self, running: BTreeMap<Arc<str>, Running>) {
        self.draining.extend(running.into_iter().map(|(name, running)| (name, running.task)));
    }
}

/// `None` for a destination that has a place already.
async fn first_place(
    store: &Arc<dyn Store>,
    destination: &Destination,
) -> Result<Option<Position>, StartError> {
    // In this order, since another node that starts now saves a place before it takes any event.
    let (head, sources) = (store.feed().head(), store.sources().await?);
    if store.load_progress(Track::live(destination.name.clone())).await?.is_some() {
        return Ok(None);
    }
    let first = destination.policy.filter.sources.iter().filter_map(|source| sources.get(source)).min();
    match (first, destination.start) {
        (None, _) | (_, Some(Start::Now)) => Ok(Some(head)),
        (Some(first), Some(Start::Beginning)) => {
            match store.clone().must_be_whole(destination.policy.filter.clone().into(), first - 1).await {
                Err(StoreError::Pruned { .. }) => Err(StartError::Pruned(destination.name.clone())),
                whole => Ok(whole.map(|()| Some(first - 1))?),
            }
        }
        (Some(_), None) => Err(StartError::Undecided(destination.name.clone())),
    }
}

/// Delivers whenever the destination is this node's duty, until the sender of `settings` is dropped.
async fn attend(
    store: Arc<dyn Store>,
    settings: watch::Receiver<Arc<Destination>>,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    let (_stop, name) = (StopOnPanic, settings.borrow().name.clone());
    let removed = || {
        let mut settings = settings.clone();
        async move { _ = settings.wait_for(|_| false).await }
    };
    loop {
        let duty = Duty::Destination(&name);
        let lease = tokio::select! {
            biased;
            () = removed() => return,
            lease = store.lease(&duty) => lease,
            never = refuse(&mut commands) => never,
        };
        let destination = settings.borrow().clone();
        match restore(store.clone(), destination, lease.clone()).await {
            Ok(driver) => {
                let stop = async { tokio::select!(() = removed() => (), () = lease.handover() => ()) };
                tokio::select!(biased; () = lease.lost() => (), () = driver.run(&mut commands, stop) => ());
            }
            Err(error) => {
                tracing::warn!(destination = %name, "delivery is waiting: {error}");
                tokio::select!(() = sleep(Duration::from_secs(1)) => (), never = refuse(&mut commands) => never);
            }
        }
    }
}

async fn restore(
    store: Arc<dyn Store>,
    destination: Arc<Destination>,
    lease: Lease,
) -> Result<Driver, StoreError> {
    let (track, breaker) =
        (Track::live(destination.name.clone()), BREAKERS.load(&*store).await?.remove(&*destination.name));
    let forgotten = || {
        StoreError::Failed("this destination's place was forgotten while it was configured here, and a restart begins it anew".into())
    };
    let saved = store.load_progress(track.clone()).await?.ok_or_else(forgotten)?;
    let live = Walk::restore(&*store, track, destination.policy.clone(), saved).await?;
    let (replays, valve) = (
        Replays::restore(&*store, &destination).await?,
        Valve::new(destination.limits, breaker.unwrap_or_default()),
    );
    Ok(Driver::new(Shared { store, destination, lease, valve, tasks: Tasks::new() }, live, replays))
}
