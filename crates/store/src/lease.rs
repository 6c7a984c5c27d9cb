//! The right to do a duty that only one node may do at a time.

use std::{future::pending, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// Dropping its last clone gives it up.
#[derive(Clone)]
pub struct Lease(pub(crate) Option<Arc<Tenure>>);

pub(crate) struct Tenure {
    /// New for each tenure. The database refuses a write that carries an old one.
    pub token: u64,
    /// Before the database lets it lapse, whatever the clocks say.
    pub until: Mutex<Instant>,
    pub handover: CancellationToken,
    pub lost: CancellationToken,
    pub given_up: Arc<Notify>,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.given_up.notify_one();
    }
}

impl Lease {
    /// For work that no other node can be doing, or that any may.
    pub const UNCONTESTED: Self = Self(None);

    /// Returns once another node may have taken over. The work must stop at once.
    pub async fn lost(&self) {
        let Some(tenure) = &self.0 else { return pending().await };
        let lapse = async {
            while let until = { *tenure.until.lock() }
                && until > Instant::now()
            {
                sleep_until(until).await;
            }
        };
        tenure.lost.run_until_cancelled(lapse).await;
    }

    /// Returns once the work is to be finished and handed to a node that has less.
    pub async fn handover(&self) {
        let Some(tenure) = &self.0 else { return pending().await };
        tenure.handover.cancelled().await;
    }

    /// Runs `work`, which is safe to drop at any moment, for as long as the duty is this node's.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.lost() => None,
            () = self.handover() => None,
            done = work => Some(done),
        }
    }

    /// A node that wakes from a freeze learns it from this, before any timer has fired.
    pub fn has_lapsed(&self) -> bool {
        self.0.as_ref().is_some_and(|tenure| *tenure.until.lock() <= Instant::now())
    }
}
