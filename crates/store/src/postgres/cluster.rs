//! This node among the others: it says that it lives, takes its share of the duties, and hears of their commits.
//!
//! It polls. `LISTEN` does not pass through PgBouncer, and `NOTIFY` would make all commits queue for one lock.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use onceward_core::{Duty, assign, wire::Node};
use onceward_postgres::{Cells, Error, Pool, Value, values};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    calls::Inbox,
    database::{Database, HEAD},
};
use crate::{Lease, StopOnPanic, StoreError, lease::Tenure};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A second less than the database gives it.
const TENURE: Duration = Duration::from_secs(5);
const RENEW: &str = "INSERT INTO onceward.nodes VALUES ($1, $2, $3, now() + interval '6 s')
    ON CONFLICT (id) DO UPDATE SET offers = excluded.offers, expires = excluded.expires";
const REAP: &str =
    "BEGIN; SET LOCAL lock_timeout = '200ms'; DELETE FROM onceward.nodes WHERE expires < now(); COMMIT";
/// Between looks at the log while other nodes run: just after one has written, and when all is quiet.
const BUSY_POLL: Duration = Duration::from_millis(3);
const QUIET_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Cluster(pub(super) Arc<Member>);

pub(super) struct Member {
    pub id: String,
    pub database: Arc<Database>,
    pub inbox: Inbox,
    address: String,
    /// A connection of its own, so that load on the others cannot cost it its leases.
    pool: Pool,
    duties: Mutex<Duties>,
    nodes: Mutex<Vec<Node>>,
    /// A duty is wanted or given up, or a node has come.
    changed: Arc<Notify>,
}

#[derive(Default)]
struct Duties {
    wanted: BTreeMap<String, oneshot::Sender<Lease>>,
    held: BTreeMap<String, Weak<Tenure>>,
}

impl Cluster {
    pub(super) fn new(database: Arc<Database>, address: &str) -> Self {
        let (pool, (inbox, duties, nodes, changed)) =
            (Pool::new(database.pool.address().clone(), 1), Default::default());
        Self(Arc::new(Member {
            id: crate::random_name(),
            database,
            inbox,
            address: address.into(),
            pool,
            duties,
            nodes,
            changed,
        }))
    }

    /// As of the last heartbeat.
    pub fn nodes(&self) -> Vec<Node> {
        self.0.nodes.lock().clone()
    }

    pub fn holds(&self, duty: &Duty) -> bool {
        self.0.duties.lock().held.get(&duty.to_string()).is_some_and(|tenure| tenure.strong_count() > 0)
    }

    pub(crate) async fn lease(&self, duty: &Duty<'_>) -> Lease {
        loop {
            let (offer, lease) = oneshot::channel();
            self.0.duties.lock().wanted.insert(duty.to_string(), offer);
            self.0.changed.notify_one();
            match lease.await {
                Ok(lease) => return lease,
                // A task that is on its way out has asked for the same.
                Err(_) => sleep(HEARTBEAT).await,
            }
        }
    }

    pub(super) async fn run(self) {
        let (_stop, member) = (StopOnPanic, &*self.0);
        let beat = async {
            loop {
                match member.beat().await {
                    Err(error) => member.database.note_write(Some(&error.into())),
                    Ok(()) if matches!(*member.database.write_error.lock(), Some(StoreError::Full)) => {}
                    Ok(()) => member.database.note_write(None),
                }
                _ = timeout(HEARTBEAT, member.changed.notified()).await;
            }
        };
        let listen = async {
            let mut wait = BUSY_POLL;
            loop {
                wait = match self.poll().await {
                    Ok(true) => BUSY_POLL,
                    Ok(false) if member.nodes.lock().len() > 1 => QUIET_POLL.min(wait * 5 / 4),
                    _ => HEARTBEAT / 2,
                };
                sleep(wait).await;
            }
        };
        tokio::join!(beat, listen);
    }

    /// Says whether there was news.
    async fn poll(&self) -> Result<bool, StoreError> {
        let select = format!(
            "SELECT {HEAD}, EXISTS (SELECT FROM onceward.calls WHERE node = $2 AND NOT is_taken) FROM onceward.log"
        );
        let (database, known) = (&self.0.database, self.0.database.known());
        let rows = database.read(&select, values![known.position, &self.0.id]).await?;
        let mut row = Cells::of(&rows[0]);
        let (head, is_called) = (database.head_in(&mut row, known)?, row.take());
        let is_news = head > database.feed.head() && self.0.nodes.lock().len() > 1;
        database.announce(head, &[]).await;
        if is_called {
            self.take_calls().await?;
        }
        Ok(is_news || is_called)
    }

    /// So that its duties move at once.
    pub(super) async fn leave(&self) {
        _ = timeout(
            HEARTBEAT,
            self.0.pool.run("DELETE FROM onceward.nodes WHERE id = $1", values![&self.0.id]),
        )
        .await;
    }
}

impl Member {
    async fn beat(&self) -> Result<(), Error> {
        let offers = {
            let Duties { wanted, held } = &mut *self.duties.lock();
            wanted.retain(|_, offer| !offer.is_closed());
            held.retain(|_, tenure| tenure.strong_count() > 0);
            Value::array(wanted.keys().chain(held.keys()))
        };
        if *self.database.write_error.lock() == Some(StoreError::Replaced) {
            return Ok(());
        }
        let began = Instant::now();
        self.pool.run(RENEW, values![&self.id, &self.address, offers]).await?;
        let nodes = self
            .pool
            .run(
                "SELECT id, offers, address, expires < now() FROM onceward.nodes ORDER BY address, id",
                values![],
            )
            .await?;
        if nodes.iter().any(|node| node.get(3)) {
            self.reap().await;
        }
        let (mut offers, mut holders, mut tokens, mut listed) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new(), Vec::new());
        for mut row in self
            .pool
            .run("SELECT duty, node, token FROM onceward.leases", values![])
            .await?
            .iter()
            .map(Cells::of)
        {
            let (duty, node, token): (String, String, u64) = (row.take(), row.take(), row.take());
            tokens.extend((node == self.id).then(|| (duty.clone(), token)));
            holders.insert(duty, node);
        }
        for mut row in nodes.iter().filter(|node| !node.get::<_, bool>(3)).map(Cells::of) {
            let id: String = row.take();
            offers.insert(id.clone(), row.take());
            let duties =
                holders.iter().filter(|(_, holder)| **holder == id).map(|(duty, _)| duty.clone()).collect();
            listed.push(Node { is_answering: id == self.id, id, address: row.take(), duties });
        }
        *self.nodes.lock() = listed;

        let assigned = assign(&offers, &holders);
        for (duty, tenure) in
            self.duties.lock().held.iter().filter_map(|(duty, tenure)| Some((duty, tenure.upgrade()?)))
        {
            if tokens.get(duty) != Some(&tenure.token) {
                tenure.lost.cancel();
                continue;
            }
            tokens.remove(duty);
            *tenure.until.lock() = began + TENURE;
            if assigned.get(&**duty) != Some(&&*self.id) {
                tenure.handover.cancel();
            }
        }
        if !tokens.is_empty() {
            self.pool
                .run("DELETE FROM onceward.leases WHERE token = ANY($1)", vec![Value::array(tokens.values())])
                .await?;
            self.changed.notify_one();
        }
        for (duty, _) in
            assigned.into_iter().filter(|(duty, node)| *node == self.id && !holders.contains_key(*duty))
        {
            self.acquire(duty, began).await?;
        }
        Ok(())
    }

    /// A failure is left to the next heartbeat.
    async fn reap(&self) {
        let reaped = async {
            let connection = self.pool.take().await?;
            connection.script(REAP).await.map(|()| connection.release())
        };
        if let Err(error) = reaped.await {
            self.pool.clear_way(&error).await;
        }
    }

    async fn acquire(&self, duty: &str, renewed: Instant) -> Result<(), Error> {
        let insert = "INSERT INTO onceward.leases VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING token";
        let rows = self.pool.run(insert, values![duty, &self.id]).await?;
        let mut duties = self.duties.lock();
        if let Some(row) = rows.first()
            && let Some(offer) = duties.wanted.remove(duty)
        {
            let (until, (handover, lost)) = ((renewed + TENURE).into(), Default::default());
            let tenure = Arc::new(Tenure {
                token: Cells::of(row).take(),
                until,
                handover,
                lost,
                given_up: self.changed.clone(),
            });
            duties.held.insert(duty.into(), Arc::downgrade(&tenure));
            tracing::info!(duty, "this node takes over");
            _ = offer.send(Lease(Some(tenure)));
            // For the list of nodes.
            self.changed.notify_one();
        }
        Ok(())
    }
}
