//! Asking the node that does a duty, through the database.

use std::time::Duration;

use onceward_core::Duty;
use onceward_postgres::{Cells, values};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep},
};

use super::Cluster;
use crate::StoreError;

/// A node that has not picked a call up by then is frozen or gone.
const PICK_UP_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIME: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

pub struct Call {
    pub request: String,
    id: u64,
    cluster: Cluster,
}

pub(super) struct Inbox(mpsc::UnboundedSender<(u64, String)>, Mutex<mpsc::UnboundedReceiver<(u64, String)>>);

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self(sender, receiver.into())
    }
}

impl Cluster {
    /// `None` if no node has picked it up, and none will.
    pub async fn call(&self, duty: &Duty<'_>, request: &str) -> Result<Option<String>, StoreError> {
        let (database, began) = (&self.0.database, Instant::now());
        let insert = "WITH abandoned AS (DELETE FROM onceward.calls WHERE made < now() - interval '2 min')
                      INSERT INTO onceward.calls (node, request) SELECT node, $2 FROM onceward.leases WHERE duty = $1 RETURNING id";
        let rows = database.read(insert, values![duty.to_string(), request]).await?;
        let Some(id) = rows.first().map(|row| Cells::of(row).take::<u64>()) else { return Ok(None) };
        let collect = "WITH ended AS (DELETE FROM onceward.calls WHERE id = $1 AND (answer IS NOT NULL OR ($2 AND NOT is_taken)) RETURNING answer)
                       SELECT EXISTS (TABLE ended), (TABLE ended), is_taken FROM onceward.calls WHERE id = $1";
        let mut is_taken = false;
        while began.elapsed() < ANSWER_TIME {
            sleep(POLL).await;
            let rows = database.read(collect, values![id, began.elapsed() > PICK_UP_TIME]).await?;
            match rows.first().map(Cells::of).map(|mut row| (row.take(), row.take(), row.take())) {
                Some((true, answer, _)) => return Ok(answer),
                Some((false, _, taken)) => is_taken = taken,
                // It went with its node.
                None if is_taken => break,
                None => return Ok(None),
            }
        }
        Err(StoreError::Unanswered(duty.to_string()))
    }

    /// Waits for a call from another node.
    pub async fn next_call(&self) -> Call {
        let (id, request) = self.0.inbox.1.lock().await.recv().await.expect("the inbox keeps its sender");
        Call { request, id, cluster: self.clone() }
    }

    pub(super) async fn take_calls(&self) -> Result<(), StoreError> {
        let update = "UPDATE onceward.calls SET is_taken = true WHERE node = $1 AND NOT is_taken RETURNING id, request, made > now() - interval '5 s'";
        for mut row in self.0.database.read(update, values![&self.0.id]).await?.iter().map(Cells::of) {
            // An older one is from a caller that has died, and an order that late would be a surprise.
            if let (id, request, true) = (row.take(), row.take(), row.take()) {
                _ = self.0.inbox.0.send((id, request));
            }
        }
        Ok(())
    }
}

impl Call {
    pub async fn answer(self, answer: &str) {
        _ = self
            .cluster
            .0
            .database
            .read("UPDATE onceward.calls SET answer = $2 WHERE id = $1", values![self.id, answer])
            .await;
    }
}
