//! Keeps the running destinations in step with the configuration.

use std::{collections::BTreeMap, mem, sync::Arc};

use onceward_core::scheduler::{Place, Progress, Saved, Scheduler};
use onceward_store::{Store, StoreError};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{Destination, Handle, Start, driver::Driver};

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
    pub async fn apply(&mut self, destinations: Vec<Destination>) -> Result<(), StartError> {
        let mut loaded = Vec::new();
        for destination in
            destinations.iter().filter(|destination| !self.running.contains_key(&destination.name))
        {
            if let Some(drain) = self.draining.remove(&destination.name) {
                _ = drain.await;
            }
            loaded.push((destination, self.place_of(destination).await?));
        }
        let mut schedulers = BTreeMap::new();
        for (destination, (saved, is_new)) in loaded {
            schedulers.insert(destination.name.clone(), self.restore(destination, saved, is_new).await?);
        }

        let mut before = mem::take(&mut self.running);
        for destination in destinations.into_iter().map(Arc::new) {
            let name = destination.name.clone();
            if let Some(scheduler) = schedulers.remove(&name) {
                self.running.insert(name, start(Driver::new(self.store.clone(), destination, scheduler)));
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
        if let Some(saved) = self.store.load_progress(destination.name.clone()).await? {
            return Ok((saved, false));
        }
        let (head, sources) = (self.store.feed().head(), self.store.sources().await?);
        let first = destination.policy.filter.sources.iter().filter_map(|source| sources.get(source)).min();
        let cursor = match (first, destination.start) {
            (None, _) | (_, Some(Start::Now)) => head,
            (Some(first), Some(Start::Beginning)) => first - 1,
            (Some(_), None) => return Err(StartError::Undecided(destination.name.clone())),
        };
        Ok((Saved { place: Place { cursor, ..Place::default() }, waiting: Vec::new() }, true))
    }

    async fn restore(
        &self,
        destination: &Destination,
        saved: Saved,
        is_new: bool,
    ) -> Result<Scheduler, StoreError> {
        if is_new {
            let progress = Progress { place: saved.place.clone(), ..Progress::default() };
            self.store.save_progress(destination.name.clone(), Arc::new(progress)).await?;
        }
        let pending = self.store.read_at(saved.place.pending.clone()).await?;
        Ok(Scheduler::restore(destination.policy.clone(), saved, pending, fastrand::u64(..)))
    }
}

fn start(driver: Driver) -> Running {
    let ((commands, inbox), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
    Running { handle: Handle { commands }, _stop: stop, task: tokio::spawn(driver.run(inbox, stopped)) }
}
