//! Keeps the running projections in step with the configuration.

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc};

use onceward_store::Store;
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{Projection, Settings, supervisor};

pub struct Projections {
    store: Arc<dyn Store>,
    /// Where SQLite's files go.
    folder: PathBuf,
    running: BTreeMap<Arc<str>, Running>,
}

struct Running {
    projection: Arc<Projection>,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Projections {
    pub fn new(store: Arc<dyn Store>, folder: PathBuf) -> Self {
        Self { store, folder, running: BTreeMap::new() }
    }

    pub fn handles(&self) -> BTreeMap<Arc<str>, Arc<Projection>> {
        self.running.iter().map(|(name, running)| (name.clone(), running.projection.clone())).collect()
    }

    /// One that is removed keeps its tables, and carries on from there if it comes back.
    pub async fn apply(&mut self, all: Vec<Settings>) {
        let mut before = mem::take(&mut self.running);
        for settings in all {
            let name = settings.name.clone();
            let kept = before
                .remove(&name)
                .filter(|running| running.projection.settings().postgres == settings.postgres);
            let running = if let Some(running) = kept {
                // So that whoever has seen the reload end sees the rebuild begun.
                running.projection.reconfigure(settings).await;
                running
            } else {
                let (orders, inbox) = mpsc::unbounded_channel();
                let projection =
                    Arc::new(Projection::new(settings, self.store.clone(), &self.folder, orders));
                Running { task: tokio::spawn(supervisor::run(projection.clone(), inbox)), projection }
            };
            self.running.insert(name, running);
        }
    }

    pub fn stop(&mut self) {
        self.running.clear();
    }
}
