//! Runs one destination: does what its schedulers decide, and tells them what came of that.

use std::{future, iter, mem, pin::pin, sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{Event, Position, scheduler::Report};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinError,
    time::{Instant, sleep, timeout},
};

use crate::{
    Destination,
    journal::Journal,
    replays::Replays,
    walk::{Done, Shared, Walk, persist},
};

/// Retries are due by the wall clock, which may jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const LONGEST_SAVE_PAUSE: Duration = Duration::from_millis(10);
/// Within the 30 s that Kubernetes gives. What is still in flight then is sent again after the restart.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub(crate) type Command = Box<dyn FnOnce(&mut Driver) + Send>;

pub(crate) struct Driver {
    pub shared: Shared,
    pub live: Walk,
    pub replays: Replays,
    pub journal: Journal,
    /// Dropped once all that has been decided so far is saved.
    pub waiting_for_save: Vec<oneshot::Sender<()>>,
    /// No wanted event lies between the cursor and here, which spares a paused destination's metrics the search.
    pub nothing_wanted_through: Position,
    saving: bool,
}

impl Driver {
    pub fn new(shared: Shared, live: Walk, replays: Replays) -> Self {
        let (journal, waiting_for_save, nothing_wanted_through, saving) = Default::default();
        Self { shared, live, replays, journal, waiting_for_save, nothing_wanted_through, saving }
    }

    pub fn reconfigure(&mut self, destination: Arc<Destination>) {
        self.live.set_policy(destination.policy.clone());
        self.replays.reconfigure(&destination);
        self.shared.valve.set_limits(destination.limits);
        // The reload may be the mend.
        self.shared.valve.breaker.probe_soon(Timestamp::now());
        (self.shared.destination, self.nothing_wanted_through) = (destination, 0);
    }

    pub fn walks(&mut self) -> impl Iterator<Item = &mut Walk> {
        iter::once(&mut self.live).chain(self.replays.running())
    }

    /// Runs until `stop` returns, and then drains.
    pub async fn run(
        mut self,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        stop: impl Future<Output = ()>,
    ) {
        let mut stop = pin!(stop);
        loop {
            if self.shared.lease.has_lapsed() {
                return;
            }
            let wake_at = self.start_work();
            tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(command) = commands.recv() => command(&mut self),
                Some(done) = self.shared.tasks.join_next() => {
                    self.finish(done);
                    while let Some(done) = self.shared.tasks.try_join_next() {
                        self.finish(done);
                    }
                }
                () = sleep_until(wake_at) => {}
            }
        }
        let drained = tokio::select! {
            drained = timeout(DRAIN_TIME, self.drain()) => drained,
            never = refuse(commands) => never,
        };
        if drained.is_err() {
            let destination = &*self.shared.destination.name;
            tracing::warn!(
                destination,
                "stopped with deliveries unfinished; they are sent again after the next start"
            );
        }
    }

    async fn drain(&mut self) {
        self.walks().for_each(Walk::stop_scanning);
        self.start_save();
        while let Some(done) = self.shared.tasks.join_next().await {
            self.finish(done);
            self.start_save();
        }
    }

    /// Says when to come back at the latest.
    fn start_work(&mut self) -> Option<Timestamp> {
        // First, since a scheduler sends nothing more while too much is unsaved.
        self.start_save();
        let (now, is_paused) = (Timestamp::now(), self.live.scheduler.paused().is_some());
        // Live events come first, so a replay gets only the slots and the rate that they leave.
        let walks = iter::once(&mut self.live).chain(self.replays.running().filter(|_| !is_paused));
        let wakes = walks.filter_map(|walk| {
            walk.start_work(now, &mut self.shared);
            walk.scheduler.wake_at()
        });
        wakes.min().into_iter().chain(self.shared.valve.wake_at(now)).min()
    }

    /// One at a time, so that saves apply in order.
    fn start_save(&mut self) {
        if self.saving {
            return;
        }
        let waiting = mem::take(&mut self.waiting_for_save);
        let walks = iter::once(&mut self.live).chain(self.replays.all());
        let progress =
            walks.filter_map(|walk| Some((Arc::new(walk.scheduler.poll_progress()?), walk.track.clone())));
        let (progress, endings): (Vec<_>, _) = (progress.collect(), self.replays.take_endings());
        if progress.is_empty() && endings.is_empty() {
            return;
        }
        let (store, lease) = (self.shared.store.clone(), self.shared.lease.clone());
        self.saving = true;
        self.shared.tasks.spawn(async move {
            let began = Instant::now();
            for (progress, track) in progress {
                persist(|| store.save_progress(track.clone(), progress.clone(), &lease)).await;
            }
            for ending in endings {
                persist(|| ending.save(&*store)).await;
            }
            drop(waiting);
            // Saves then keep to a small share of the store's time, and each carries more.
            sleep((began.elapsed() * 8).min(LONGEST_SAVE_PAUSE)).await;
            (None, Done::Saved)
        });
    }

    fn finish(&mut self, done: Result<(Option<Arc<str>>, Done), JoinError>) {
        let (replay, done) = match done {
            Ok(done) => done,
            Err(error) => return assert!(error.is_cancelled(), "{error}"),
        };
        // A cancelled replay is kept only until its last send is answered.
        let Some(walk) =
            iter::once(&mut self.live).chain(self.replays.all()).find(|walk| walk.track.replay == replay)
        else {
            return;
        };
        match done {
            Done::Scanned(filter, page) => walk.take_scan(&filter, page),
            Done::Read(stream, page) => walk.scheduler.handle_backlog(Timestamp::now(), stream, page),
            Done::Sent(event, attempt, report) => {
                if let Some((now, cause)) =
                    settle(walk, &mut self.shared, &mut self.journal, &event, attempt, report)
                {
                    self.live.scheduler.pause(now, cause);
                }
            }
            Done::Saved => self.saving = false,
        }
    }
}

/// Whoever asks meanwhile learns at once that no driver is there. It never returns.
pub(crate) async fn refuse<T>(commands: &mut mpsc::UnboundedReceiver<Command>) -> T {
    while commands.recv().await.is_some() {}
    future::pending().await
}

/// Gives the time and cause if a replay was told to stop, which holds for the whole destination.
fn settle(
    walk: &mut Walk,
    shared: &mut Shared,
    journal: &mut Journal,
    event: &Event,
    attempt: u32,
    report: Report,
) -> Option<(Timestamp, String)> {
    let (now, cause) = (report.started + report.duration, journal.count(&report));
    let settled = walk.scheduler.handle_report(now, event.stream.clone(), report, &mut shared.valve);
    journal.log(now, &shared.destination.name, event, attempt, cause.as_deref(), settled);
    cause.filter(|_| walk.track.replay.is_some() && walk.scheduler.resume()).map(|cause| (now, cause))
}

async fn sleep_until(time: Option<Timestamp>) {
    match time {
        Some(time) => {
            sleep(
                Duration::try_from(time.duration_since(Timestamp::now()))
                    .unwrap_or_default()
                    .min(LONGEST_SLEEP),
            )
            .await
        }
        None => future::pending().await,
    }
}
