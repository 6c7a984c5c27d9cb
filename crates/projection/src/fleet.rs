//! Keeps the running projections in step with the configuration.

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc};

use onceward_store::{Store, StoreError};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{Projection, Settings, projection::SKIPS, supervisor};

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
    pub async fn apply(&mut self, all: Vec<Settings>) -> Result<(), StoreError> {
        let (mut skips, mut before) = (SKIPS.load(&*self.store).await?, mem::take(&mut self.running));
        for settings in all {
            let name = settings.name.clone();
            let (running, settings) = match before
                .remove(&name)
                .filter(|running| running.projection.settings().postgres == settings.postgres)
            {
                Some(running) => (running, Some(settings)),
                None => {
                    let ((orders, inbox), skips) =
                        (mpsc::unbounded_channel(), skips.remove(&*name).unwrap_or_default());
                    let projection =
                        Arc::new(Projection::new(settings, self.store.clone(), &self.folder, skips, orders));
                    (
                        Running {
                            task: tokio::spawn(supervisor::run(projection.clone(), inbox)),
                            projection,
                        },
                        None,
                    )
                }
            };
            // So that whoever has seen the reload end sees the rebuild begun.
            running.projection.reconfigure(settings).await;
            self.running.insert(name, running);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.running.clear();
    }
}
