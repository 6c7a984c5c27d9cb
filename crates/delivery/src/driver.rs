//! Runs one destination: does what its scheduler decides, and tells it what came of that.

use std::{future, mem, sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Throttle,
    scheduler::{Action, LANE_BYTES, Reply, Report, Scheduler, Settled},
};
use onceward_store::{Cursor, Limit, Scope, StopOnPanic, Store, StoreError};
use tokio::{
    sync::{mpsc, oneshot},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::Destination;

const CURSOR_PAGE: Limit = Limit { events: 256, bytes: 4 << 20 };
const STORE_RETRY_WAIT: Duration = Duration::from_secs(1);
/// Retries are due by the wall clock, which may jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// Within the 30 s that Kubernetes gives. What is still in flight then is sent again after the restart.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub(crate) type Command = Box<dyn FnOnce(&mut Driver) + Send>;

enum Done {
    Scanned(Arc<Filter>, Page),
    Read(Arc<str>, Page),
    Sent(Arc<Event>, u32, Report),
    Saved,
}

pub(crate) struct Driver {
    pub store: Arc<dyn Store>,
    pub destination: Arc<Destination>,
    pub scheduler: Scheduler,
    /// Dropped once all that has been decided so far is saved.
    pub waiting_for_save: Vec<oneshot::Sender<()>>,
    filter: Arc<Filter>,
    tasks: JoinSet<Done>,
    scan: Option<AbortHandle>,
    saving: bool,
    delivered_lines: Throttle,
    failed_lines: Throttle,
}

impl Driver {
    pub fn new(store: Arc<dyn Store>, destination: Arc<Destination>, scheduler: Scheduler) -> Self {
        Self {
            store,
            filter: Arc::new(destination.policy.filter.clone()),
            destination,
            scheduler,
            waiting_for_save: Vec::new(),
            tasks: JoinSet::new(),
            scan: None,
            saving: false,
            delivered_lines: Throttle::new(),
            failed_lines: Throttle::new(),
        }
    }

    pub fn reconfigure(&mut self, destination: Arc<Destination>) {
        self.scheduler.save_cursor();
        self.scheduler.set_policy(destination.policy.clone());
        self.filter = Arc::new(destination.policy.filter.clone());
        self.destination = destination;
    }

    /// Runs until `stop` is dropped, and then drains.
    pub async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Command>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let _stop = StopOnPanic;
        loop {
            self.start_work();
            tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(command) = commands.recv() => command(&mut self),
                Some(done) = self.tasks.join_next() => {
                    self.finish(done);
                    while let Some(done) = self.tasks.try_join_next() {
                        self.finish(done);
                    }
                }
                () = sleep_until(self.scheduler.wake_at()) => {}
            }
        }
        drop(commands);
        if timeout(DRAIN_TIME, self.drain()).await.is_err() {
            let destination = &*self.destination.name;
            tracing::warn!(
                destination,
                "stopped with deliveries unfinished; they are sent again after the next start"
            );
        }
    }

    async fn drain(&mut self) {
        self.scan.iter().for_each(AbortHandle::abort);
        self.scheduler.save_cursor();
        self.start_save();
        while let Some(done) = self.tasks.join_next().await {
            self.finish(done);
            self.start_save();
        }
    }

    fn start_work(&mut self) {
        // First, since the scheduler sends nothing more while too much is unsaved.
        self.start_save();
        let now = Timestamp::now();
        while let Some(action) = self.scheduler.poll_action(now) {
            match action {
                Action::Send { event, attempt } => self.start_send(event, attempt),
                Action::Read { stream, after, limit } => {
                    let (store, limit) = (self.store.clone(), Limit { events: limit, bytes: LANE_BYTES });
                    self.tasks.spawn(async move {
                        let page = persist(|| store.read_stream(stream.clone(), after, limit)).await;
                        Done::Read(stream, page)
                    });
                }
            }
        }
        if self.scan.is_none() && self.scheduler.wants_events() {
            let (store, filter, after) = (self.store.clone(), self.filter.clone(), self.scheduler.cursor());
            self.scan = Some(self.tasks.spawn(async move {
                let cursor = || Cursor::new(store.clone(), Scope::Log(filter.clone()), after);
                let page = persist(|| async { cursor().next(CURSOR_PAGE).await }).await;
                Done::Scanned(filter, page)
            }));
        }
    }

    fn start_send(&mut self, event: Arc<Event>, attempt: u32) {
        let destination = self.destination.clone();
        let has_gaps = event.seq > 1 && !self.filter.types.is_empty();
        let lookup = has_gaps.then(|| (self.store.clone(), self.filter.clone()));
        self.tasks.spawn(async move {
            let previous_seq = match lookup {
                Some((store, filter)) => {
                    persist(|| store.previous_seq(event.stream.clone(), event.seq, filter.clone())).await
                }
                None => event.seq - 1,
            };
            let report = destination.target.send(&event, previous_seq, attempt).await;
            Done::Sent(event, attempt, report)
        });
    }

    /// One at a time, so that saves apply in order.
    fn start_save(&mut self) {
        if self.saving {
            return;
        }
        let waiting = mem::take(&mut self.waiting_for_save);
        let Some(progress) = self.scheduler.poll_progress().map(Arc::new) else { return };
        let (store, name) = (self.store.clone(), self.destination.name.clone());
        self.saving = true;
        self.tasks.spawn(async move {
            persist(|| store.save_progress(name.clone(), progress.clone())).await;
            drop(waiting);
            Done::Saved
        });
    }

    fn finish(&mut self, done: Result<Done, tokio::task::JoinError>) {
        match done {
            Ok(Done::Scanned(filter, page)) => {
                self.scan = None;
                // A page read under the filter from before a reload would skip what the new one wants.
                if Arc::ptr_eq(&filter, &self.filter) {
                    self.scheduler.handle_events(page);
                }
            }
            Ok(Done::Read(stream, page)) => self.scheduler.handle_backlog(Timestamp::now(), stream, page),
            Ok(Done::Sent(event, attempt, report)) => self.settle(&event, attempt, report),
            Ok(Done::Saved) => self.saving = false,
            Err(error) => assert!(error.is_cancelled(), "{error}"),
        }
    }

    fn settle(&mut self, event: &Event, attempt: u32, report: Report) {
        let now = report.started + report.duration;
        let cause = match &report.reply {
            Reply::Accepted => String::new(),
            Reply::Failed { cause, .. } | Reply::Gone { cause } => cause.clone(),
        };
        let (destination, stream, seq) = (&*self.destination.name, &*event.stream, event.seq);
        let id = &*event.content.id;
        let warn = |next: &str, omitted: Option<u64>| {
            tracing::warn!(destination, stream, seq, id, attempt, cause, omitted, "not delivered: {next}");
        };
        // What needs a person is never left out of the log.
        match self.scheduler.handle_report(now, event.stream.clone(), report) {
            Settled::Delivered => {
                let log = |omitted| tracing::info!(destination, stream, seq, attempt, omitted, "delivered");
                self.delivered_lines.admit(now, log);
            }
            Settled::RetryAt(time) => {
                self.failed_lines.admit(now, |omitted| warn(&format!("trying again at {time:.0}"), omitted))
            }
            Settled::Held => warn("out of retries, so the stream is held; see `onceward stuck`", None),
            Settled::Skipped => warn("given up as a dead letter, and the stream goes on", None),
            Settled::Paused => warn("the destination is paused; see `onceward stuck`", None),
        }
    }
}

/// Waits out a store that is full or failing. Nothing is lost meanwhile: the log and the last save still stand.
async fn persist<T, Try: Future<Output = Result<T, StoreError>>>(mut operation: impl FnMut() -> Try) -> T {
    let mut reported = false;
    loop {
        match operation().await {
            Ok(value) => return value,
            Err(error) if !mem::replace(&mut reported, true) => {
                tracing::warn!("delivery is waiting: {error}")
            }
            Err(_) => {}
        }
        sleep(STORE_RETRY_WAIT).await;
    }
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
