//! How an operator sees and steers a running destination.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    Position,
    breaker::Breaker,
    wire::{DestinationStatus, Stuck, StuckKind, StuckList},
};
use onceward_store::{Store, Survey};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    Tally,
    driver::{Command, Driver},
    walk::Walk,
};

/// A change holds in memory even while the store cannot take it, so the answer does not wait for longer.
const SAVE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the server is stopping or reloading; try again")]
pub struct Stopped;

#[derive(Clone)]
pub struct Handle {
    pub(crate) commands: mpsc::UnboundedSender<Command>,
    pub(crate) store: Arc<dyn Store>,
}

impl Handle {
    pub async fn status(&self) -> Result<DestinationStatus, Stopped> {
        self.ask(status).await
    }

    pub async fn tally(&self) -> Result<Tally, Stopped> {
        self.ask(|driver| driver.journal.tally.clone()).await
    }

    /// What waits: the first `limit`, held streams and older ones first.
    /// A stream's `backlog` is only a bound and its `event_id` is absent, since they take reads.
    pub async fn stuck(&self, limit: usize, only: Option<String>) -> Result<StuckList, Stopped> {
        self.ask(move |driver| stuck(driver, limit, only.as_deref())).await
    }

    /// When the oldest event was stored that is still to be delivered for the first time.
    pub async fn oldest_waiting(&self) -> Result<Option<Timestamp>, Stopped> {
        let where_from = self.ask(|driver| {
            let (finished, cursor) =
                (driver.live.scheduler.finished_through(), driver.live.scheduler.cursor());
            let after = if finished == cursor { cursor.max(driver.nothing_wanted_through) } else { finished };
            (after, finished == cursor, driver.live.filter.clone())
        });
        let (after, is_past_cursor, filter) = where_from.await?;
        let survey = Survey::after(after)
            .finish(&*self.store, filter.clone(), 1)
            .await
            .unwrap_or(Survey::after(after));
        let through = survey.next - survey.events;
        let remember = self.ask(move |driver| {
            if is_past_cursor && Arc::ptr_eq(&filter, &driver.live.filter) {
                driver.nothing_wanted_through = through;
            }
        });
        remember.await.map(|()| survey.first.map(|(_, time)| time))
    }

    pub async fn with_breaker<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Breaker, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.ask(|driver| work(&mut driver.shared.valve.breaker, Timestamp::now())).await
    }

    /// Of one failing stream or of all, in replays too. An open breaker probes at once. Gives how many there were.
    pub async fn retry(&self, only: Option<String>) -> Result<usize, Stopped> {
        self.change(move |driver, now| {
            driver.shared.valve.breaker.probe_soon(now);
            driver.walks().map(|walk| walk.scheduler.retry(now, only.as_deref())).sum()
        })
        .await
    }

    /// With `seen`, only the event that has that mark in the list of what is stuck.
    pub async fn skip(&self, only: Option<String>, seen: Option<String>) -> Result<usize, Stopped> {
        self.change(move |driver, now| {
            let is_meant = |walk: &&mut Walk| {
                let mut failing = walk.scheduler.failing();
                seen.as_ref().is_none_or(|seen| {
                    failing.any(|(stream, _, failure)| {
                        only.as_deref() == Some(stream) && mark(failure.position, &walk.track.replay) == *seen
                    })
                })
            };
            driver.walks().filter(is_meant).map(|walk| walk.scheduler.skip(now, only.as_deref())).sum()
        })
        .await
    }

    /// Drops what handlers have answered from every cause that is in memory, and saves that.
    pub async fn drop_quotes(&self) -> Result<(), Stopped> {
        self.change(|driver, _| {
            driver.shared.valve.breaker.drop_quotes();
            driver.walks().for_each(|walk| walk.scheduler.drop_quotes());
        })
        .await
    }

    /// Says whether that is a change.
    pub async fn pause(&self) -> Result<bool, Stopped> {
        self.change(|driver, now| driver.live.scheduler.pause(now, "paused by an operator".into())).await
    }

    pub async fn resume(&self) -> Result<bool, Stopped> {
        self.change(|driver, _| driver.live.scheduler.resume()).await
    }

    /// Answers once the change is saved.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Driver, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (saving, saved) = oneshot::channel();
        let result = self.ask(|driver| {
            driver.waiting_for_save.push(saving);
            change(driver, Timestamp::now())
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

fn status(Driver { live, shared, replays, journal, .. }: &mut Driver) -> DestinationStatus {
    let (scheduler, counts) = (&live.scheduler, live.scheduler.counts());
    let all: Vec<_> = replays.running().map(|walk| walk.scheduler.counts()).chain([counts]).collect();
    DestinationStatus {
        name: shared.destination.name.to_string(),
        origin: shared.destination.target.origin.clone(),
        paused: scheduler.paused().map(|pause| pause.cause.clone()),
        breaker: shared.valve.breaker.state(Timestamp::now()),
        cursor: scheduler.cursor(),
        lag: shared.store.feed().head() - scheduler.cursor() + counts.queued,
        behind_failures: counts.behind_failures,
        in_flight: counts.in_flight,
        retrying: all.iter().map(|counts| counts.retrying).sum(),
        exhausted: all.iter().map(|counts| counts.exhausted).sum(),
        delivered: counts.delivered,
        dead_letters: counts.dead_letters,
        latency: journal.tally.latency(),
        sources: shared.destination.policy.filter.sources.clone(),
    }
}

fn mark(position: Position, replay: &Option<Arc<str>>) -> String {
    format!("{position}{}", replay.as_deref().unwrap_or_default())
}

fn stuck(driver: &mut Driver, limit: usize, only: Option<&str>) -> StuckList {
    let DestinationStatus { name, lag, behind_failures, .. } = status(driver);
    let paused = driver.live.scheduler.paused().map(|pause| {
        let mend = format!("onceward resume --destination {name}");
        Stuck::whole(StuckKind::Paused, &name, pause.since, lag + behind_failures, pause.cause.clone(), mend)
    });
    let whole: Vec<_> = paused
        .into_iter()
        .chain(Stuck::of_breaker(
            &name,
            &mut driver.shared.valve.breaker,
            Timestamp::now(),
            lag + behind_failures,
        ))
        .collect();
    let replays = driver.replays.list();
    let left = |id: &Arc<str>| {
        replays
            .iter()
            .find(|it| it.id == *id)
            .map(|it| it.events.saturating_sub(it.delivered + it.dead_letters))
    };
    let walks = driver.walks().map(|walk| &*walk);
    let mut failing: Vec<_> =
        walks.flat_map(|walk| walk.scheduler.failing().map(|it| (it, &walk.track.replay))).collect();
    failing.retain(|((stream, ..), _)| only.is_none_or(|only| only == &***stream));
    failing.sort_unstable_by_key(|((.., failure), _)| {
        (failure.retry_at.is_some(), failure.since, failure.position)
    });
    let total = failing.len() + whole.len();
    let streams = failing.into_iter().map(|((stream, seq, failure), replay)| {
        let kind = if failure.retry_at.is_some() { StuckKind::Retrying } else { StuckKind::Exhausted };
        let mend = format!(
            "onceward retry --destination {name} --stream={}",
            shlex::try_quote(stream).unwrap_or_default()
        );
        Stuck {
            replay: replay.clone(),
            stream: Some(Arc::clone(stream)),
            seq: Some(seq),
            position: Some(failure.position),
            attempts: Some(failure.attempts),
            retry_at: failure.retry_at,
            seen: Some(mark(failure.position, replay)),
            ..Stuck::whole(
                kind,
                &name,
                failure.since,
                replay.as_ref().and_then(left).unwrap_or(u64::MAX),
                failure.cause.clone(),
                mend,
            )
        }
    });
    StuckList { stuck: whole.into_iter().chain(streams).take(limit).collect(), total }
}
