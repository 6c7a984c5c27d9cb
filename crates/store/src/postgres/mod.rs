//! The store in the schema `onceward` of a PostgreSQL database, which several nodes may share.

mod batch;
mod calls;
mod cluster;
mod contract;
mod database;
mod events;
mod guess;
pub(crate) mod open;
mod progress;
mod removal;
pub(crate) mod search;
mod streams;
#[cfg(test)]
mod tests;
mod trace;
mod withheld;
mod writer;

use std::sync::Arc;

pub use calls::Call;
pub use cluster::Cluster;
use database::Database;
use onceward_core::rules::{Done, Work};
use onceward_postgres::Address;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{OpenError, StoreError};

pub struct Postgres {
    database: Arc<Database>,
    cluster: Cluster,
    running: Mutex<Option<Running>>,
}

struct Running {
    jobs: mpsc::UnboundedSender<writer::Job>,
    writer: JoinHandle<()>,
    membership: JoinHandle<()>,
}

impl Postgres {
    /// Makes the schema if there is none. `node` is what this node is called in `status`.
    pub async fn open(address: &Address, node: &str) -> Result<Self, OpenError> {
        let (database, (jobs, queue)) = (Arc::new(Database::open(address).await?), mpsc::unbounded_channel());
        let cluster = Cluster::new(database.clone(), node);
        let running = Running {
            jobs,
            writer: tokio::spawn(writer::run(database.clone(), queue)),
            membership: tokio::spawn(cluster.clone().run()),
        };
        Ok(Self { database, cluster, running: Some(running).into() })
    }

    async fn submit(&self, work: Work) -> Result<Done, StoreError> {
        let (reply, answer) = oneshot::channel();
        _ = self.running.lock().as_ref().ok_or(StoreError::Closed)?.jobs.send((work, reply));
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.running.get_mut().iter().for_each(|running| running.membership.abort());
    }
}
