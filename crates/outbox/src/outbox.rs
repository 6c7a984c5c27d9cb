//! One running outbox, as an operator meets it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use onceward_core::{Duty, wire::OutboxStatus};
use onceward_postgres::Pool;
use onceward_store::{Lease, StopOnPanic, Store};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use crate::{
    Settings,
    config::Mode,
    poll,
    slot::{self, Stage},
    table::Table,
    trouble::Trouble,
    wal::Reader,
};

const RETRY_WAIT: Duration = Duration::from_secs(1);

pub(crate) enum Order {
    Retry,
    DropSlot(oneshot::Sender<Result<(), String>>),
}

pub struct Outbox {
    pub settings: Settings,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) pool: Pool,
    pub(crate) rows: AtomicU64,
    pub(crate) retained_bytes: AtomicU64,
    trouble: Mutex<Option<(Trouble, Timestamp)>>,
    orders: mpsc::UnboundedSender<Order>,
}

impl Outbox {
    pub(crate) fn new(
        settings: Settings,
        store: Arc<dyn Store>,
        orders: mpsc::UnboundedSender<Order>,
    ) -> Self {
        let (pool, (rows, retained_bytes, trouble)) =
            (Pool::new(settings.address.clone(), 1), Default::default());
        Self { settings, store, pool, rows, retained_bytes, trouble, orders }
    }

    pub fn status(&self) -> OutboxStatus {
        let (slot, (trouble, trouble_since)) = (self.settings.slot(), self.trouble.lock().clone().unzip());
        OutboxStatus {
            name: self.settings.name.to_string(),
            slot: slot.map(Into::into),
            rows: self.rows.load(Relaxed),
            retained_wal_bytes: slot.map(|_| self.retained_bytes.load(Relaxed)),
            trouble: trouble.map(|it| it.cause),
            trouble_since,
        }
    }

    /// Says whether it had stopped.
    pub fn retry(&self) -> bool {
        self.trouble.lock().is_some() && self.orders.send(Order::Retry).is_ok()
    }

    /// It then reads nothing until it is retried.
    pub async fn drop_slot(&self) -> Result<(), String> {
        let (reply, done) = oneshot::channel();
        _ = self.orders.send(Order::DropSlot(reply));
        done.await.unwrap_or_else(|_| Err("the outbox is moving to another node; try again".into()))
    }

    pub(crate) fn note_trouble(&self, now: Option<Trouble>) {
        let (mut slot, source) = (self.trouble.lock(), &*self.settings.name);
        match (slot.as_ref().map(|(it, _)| &it.cause), &now) {
            (before, Some(Trouble { cause, .. })) if before != Some(cause) => {
                tracing::warn!(source, "the outbox is not read: {cause}")
            }
            (Some(_), None) => tracing::info!(source, "the outbox is read again"),
            _ => {}
        }
        *slot = now.map(|trouble| (trouble, slot.as_ref().map_or_else(Timestamp::now, |(_, since)| *since)));
    }

    /// Runs until it is aborted, which is safe at any moment.
    pub(crate) async fn run(self: Arc<Self>, mut orders: mpsc::UnboundedReceiver<Order>) {
        let (_stop, duty) = (StopOnPanic, Duty::Outbox(&self.settings.name));
        loop {
            let lease = tokio::select! {
                biased;
                lease = self.store.lease(&duty) => lease,
                () = async { while orders.recv().await.is_some() {} } => return,
            };
            lease.during(self.attend(&lease, &mut orders)).await;
            *self.trouble.lock() = None;
        }
    }

    async fn attend(&self, lease: &Lease, orders: &mut mpsc::UnboundedReceiver<Order>) {
        let mut has_consent = false;
        loop {
            let consent = std::mem::take(&mut has_consent);
            let attempt = async {
                let Err(trouble) = self.read(lease, consent).await;
                self.note_trouble(Some(trouble));
                sleep(RETRY_WAIT).await;
            };
            match tokio::select!(() = attempt => None, order = orders.recv() => order) {
                // Only to what the operator has been shown.
                Some(Order::Retry) => {
                    has_consent = self.trouble.lock().as_ref().is_some_and(|(it, _)| it.needs_consent)
                }
                Some(Order::DropSlot(reply)) => {
                    _ = reply.send(self.remove_slot(lease).await.map_err(|trouble| trouble.cause))
                }
                None => {}
            }
        }
    }

    async fn read(&self, lease: &Lease, has_consent: bool) -> Result<Infallible, Trouble> {
        let table = &Table::inspect(&self.pool, &self.settings).await?;
        match &self.settings.mode {
            Mode::Wal { slot } => Reader { outbox: self, table, slot, lease }.run(has_consent).await,
            Mode::Poll { interval, .. } => poll::run(self, table, *interval).await,
        }
    }

    async fn remove_slot(&self, lease: &Lease) -> Result<(), Trouble> {
        let slot = self.settings.slot().ok_or_else(|| Trouble::new("it polls, and so has no slot"))?;
        slot::remove(&self.pool, slot).await?;
        self.save_stage(lease, slot, Stage::Dropped).await?;
        // One that another user made for us stays, and costs nothing.
        _ = self.pool.run(&format!("DROP PUBLICATION IF EXISTS {slot}"), Vec::new()).await;
        Ok(())
    }
}
