//! Keeps the running destinations in step with the configuration.

use std::{collections::BTreeMap, mem, sync::Arc};

use onceward_core::{
    breaker::History,
    scheduler::{Progress, Saved, Track, Valve},
};
use onceward_store::{Store, StoreError};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{
    Destination, Handle, Start,
    driver::Driver,
    orphans::FILTERS,
    replays::{Replays, STARTS},
    walk::{Shared, Tasks, Walk, starting_after},
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Neither default is safe: one would send old events to a handler, the other would leave them out.
    #[error("the destination {0} is new, and the log already holds events from its sources")]
    Undecided(Arc<str>),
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
    _stop: oneshot::Sender<()>,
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
    pub async fn apply(
        &mut self,
        destinations: Vec<Destination>,
        breakers: &BTreeMap<String, History>,
    ) -> Result<(), StartError> {
        let destinations: Vec<_> = destinations.into_iter().map(Arc::new).collect();
        let mut loaded = Vec::new();
        for destination in
            destinations.iter().filter(|destination| !self.running.contains_key(&destination.name))
        {
            if let Some(drain) = self.draining.remove(&destination.name) {
                _ = drain.await;
            }
            loaded.push((destination, self.place_of(destination).await?));
        }
        let mut drivers = BTreeMap::new();
        for (destination, (saved, is_new)) in loaded {
            let history = breakers.get(&*destination.name).cloned().unwrap_or_default();
            drivers
                .insert(destination.name.clone(), self.restore(destination, saved, is_new, history).await?);
        }
        let filters = FILTERS.load(&*self.store).await?;
        for changed in destinations.iter().filter(|it| filters.get(&*it.name) != Some(&it.policy.filter)) {
            FILTERS.save(&*self.store, &changed.name, &changed.policy.filter).await?;
        }

        let mut before = mem::take(&mut self.running);
        for destination in destinations {
            let name = destination.name.clone();
            if let Some(driver) = drivers.remove(&name) {
                self.running.insert(name, start(driver));
            } else if let Some(running) = before.remove(&name) {
                _ = running.handle.ask(|driver| driver.reconfigure(destination)).await;
                self.running.insert(name, running);
            }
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

    /// Also says whether the destination is new.
    async fn place_of(&self, destination: &Destination) -> Result<(Saved, bool), StartError> {
        if let Some(saved) = self.store.load_progress(Track::live(destination.name.clone())).await? {
            return Ok((saved, false));
        }
        let (head, sources) = (self.store.feed().head(), self.store.sources().await?);
        let first = destination.policy.filter.sources.iter().filter_map(|source| sources.get(source)).min();
        let cursor = match (first, destination.start) {
            (None, _) | (_, Some(Start::Now)) => head,
            (Some(first), Some(Start::Beginning)) => first - 1,
            (Some(_), None) => return Err(StartError::Undecided(destination.name.clone())),
        };
        Ok((starting_after(cursor), true))
    }

    async fn restore(
        &self,
        destination: &Arc<Destination>,
        saved: Saved,
        is_new: bool,
        breaker: History,
    ) -> Result<Driver, StoreError> {
        let (store, track) = (self.store.clone(), Track::live(destination.name.clone()));
        if is_new {
            STARTS.save(&*store, &destination.name, &saved.place.cursor).await?;
            let progress = Progress { place: saved.place.clone(), ..Progress::default() };
            store.save_progress(track.clone(), Arc::new(progress)).await?;
        }
        let live = Walk::restore(&*store, track, destination.policy.clone(), saved).await?;
        let (replays, valve) =
            (Replays::restore(&*store, destination).await?, Valve::new(destination.limits, breaker));
        Ok(Driver::new(
            Shared { store, destination: destination.clone(), valve, tasks: Tasks::new() },
            live,
            replays,
        ))
    }
}

fn start(driver: Driver) -> Running {
    let ((commands, inbox), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
    let handle = Handle { commands, store: driver.shared.store.clone() };
    Running { handle, _stop: stop, task: tokio::spawn(driver.run(inbox, stopped)) }
}
