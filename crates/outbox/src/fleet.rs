//! Keeps the running outboxes in step with the configuration.

use std::{collections::BTreeMap, mem, sync::Arc};

use onceward_store::Store;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Outbox, Settings};

pub struct Outboxes {
    store: Arc<dyn Store>,
    running: BTreeMap<Arc<str>, (Arc<Outbox>, AbortOnDropHandle<()>)>,
}

impl Outboxes {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, running: BTreeMap::new() }
    }

    pub fn handles(&self) -> BTreeMap<Arc<str>, Arc<Outbox>> {
        self.running.iter().map(|(name, (outbox, _))| (name.clone(), outbox.clone())).collect()
    }

    pub fn apply(&mut self, all: Vec<Settings>) {
        let mut before = mem::take(&mut self.running);
        for settings in all {
            let (name, kept) = (
                settings.name.clone(),
                before.remove(&settings.name).filter(|(outbox, _)| outbox.settings == settings),
            );
            let running = kept.unwrap_or_else(|| {
                let (orders, inbox) = mpsc::unbounded_channel();
                let outbox = Arc::new(Outbox::new(settings, self.store.clone(), orders));
                (outbox.clone(), AbortOnDropHandle::new(tokio::spawn(outbox.run(inbox))))
            });
            self.running.insert(name, running);
        }
    }
}
