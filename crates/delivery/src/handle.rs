//! How an operator sees and steers a running destination.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    scheduler::Scheduler,
    wire::{DestinationStatus, Stuck, StuckKind, StuckList},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::driver::{Command, Driver};

/// A change holds in memory even while the store cannot take it, so the answer does not wait for longer.
const SAVE_PATIENCE: Duration = Duration::from_secs(5);

/// The destination was removed, or the server is stopping.
#[derive(Debug, Clone, Copy)]
pub struct Stopped;

#[derive(Clone)]
pub struct Handle {
    pub(crate) commands: mpsc::UnboundedSender<Command>,
}

impl Handle {
    pub async fn status(&self) -> Result<DestinationStatus, Stopped> {
        self.ask(|driver| status(driver)).await
    }

    /// What waits for a retry or a person: the first `limit`, held streams and older ones first.
    /// A stream's `backlog` and `event_id` are left for the caller, who has the store.
    pub async fn stuck(&self, limit: usize) -> Result<StuckList, Stopped> {
        self.ask(move |driver| stuck(driver, limit)).await
    }

    /// Changes the scheduler, and answers once that is saved.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Scheduler, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (saving, saved) = oneshot::channel();
        let result = self.ask(|driver| {
            driver.waiting_for_save.push(saving);
            change(&mut driver.scheduler, Timestamp::now())
        });
        let result = result.await?;
        _ = timeout(SAVE_PATIENCE, saved).await;
        Ok(result)
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        _ = self.commands.send(Box::new(|driver| _ = reply.send(question(driver))));
        answer.await.map_err(|_| Stopped)
    }
}

fn status(Driver { scheduler, destination, store, .. }: &Driver) -> DestinationStatus {
    let counts = scheduler.counts();
    DestinationStatus {
        name: destination.name.to_string(),
        origin: destination.target.origin.clone(),
        paused: scheduler.paused().map(|pause| pause.cause.clone()),
        cursor: scheduler.cursor(),
        lag: store.feed().head() - scheduler.cursor() + counts.queued,
        in_flight: counts.in_flight,
        retrying: counts.retrying,
        exhausted: counts.exhausted,
        delivered: counts.delivered,
        dead_letters: counts.dead_letters,
    }
}

fn stuck(driver: &Driver, limit: usize) -> StuckList {
    let name = &driver.destination.name;
    let paused = driver.scheduler.paused().map(|pause| Stuck {
        kind: StuckKind::Paused,
        destination: name.to_string(),
        stream: None,
        seq: None,
        event_id: None,
        attempts: None,
        since: pause.since,
        retry_at: None,
        backlog: status(driver).lag,
        cause: pause.cause.clone(),
        mend: format!("onceward resume --destination {name}"),
    });
    let mut failing: Vec<_> = driver.scheduler.failing().collect();
    failing
        .sort_unstable_by_key(|(.., failure)| (failure.retry_at.is_some(), failure.since, failure.position));
    let total = failing.len() + usize::from(paused.is_some());
    let streams = failing.into_iter().map(|(stream, seq, failure)| Stuck {
        kind: if failure.retry_at.is_some() { StuckKind::Retrying } else { StuckKind::Exhausted },
        destination: name.to_string(),
        stream: Some(Arc::clone(stream)),
        seq: Some(seq),
        event_id: None,
        attempts: Some(failure.attempts),
        since: failure.since,
        retry_at: failure.retry_at,
        backlog: 0,
        cause: failure.cause.clone(),
        mend: format!(
            "onceward retry --destination {name} --stream={}",
            shlex::try_quote(stream).unwrap_or_default()
        ),
    });
    StuckList { stuck: paused.into_iter().chain(streams).take(limit).collect(), total }
}
