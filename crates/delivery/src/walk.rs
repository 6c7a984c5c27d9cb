//! One scheduler, and the reads and sends that it has under way.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    Event, Filter, Page, Position,
    scheduler::{Action, LANE_BYTES, Place, Policy, Reply, Report, Saved, Scheduler, Track, Valve},
    trace::drop_quote,
};
use onceward_store::{Cursor, Lease, Limit, Scope, Store, StoreError};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use crate::{Destination, Envelope};

const CURSOR_PAGE: Limit = Limit { events: 256, bytes: 4 << 20 };
const STORE_RETRY_WAIT: Duration = Duration::from_secs(1);

pub(crate) enum Done {
    Scanned(Arc<Filter>, Page),
    Read(Arc<str>, Page),
    Sent(Arc<Event>, u32, Report),
    Saved,
}

/// Each result comes with the replay that it belongs to.
pub(crate) type Tasks = JoinSet<(Option<Arc<str>>, Done)>;

/// What a destination's walks share.
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub destination: Arc<Destination>,
    pub lease: Lease,
    pub valve: Valve,
    pub tasks: Tasks,
}

pub(crate) struct Walk {
    pub track: Track,
    pub scheduler: Scheduler,
    pub filter: Arc<Filter>,
    pub new_ids: bool,
    scan: Option<AbortHandle>,
}

impl Walk {
    pub async fn restore(
        store: &dyn Store,
        track: Track,
        policy: Policy,
        saved: Saved,
    ) -> Result<Self, StoreError> {
        let (filter, pending) =
            (Arc::new(policy.filter.clone()), store.read_at(saved.place.pending.clone()).await?);
        let scheduler = Scheduler::restore(policy, saved, pending, fastrand::u64(..));
        Ok(Self { track, scheduler, filter, new_ids: false, scan: None })
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.scheduler.save_cursor();
        self.filter = Arc::new(policy.filter.clone());
        self.scheduler.set_policy(policy);
    }

    pub fn stop_scanning(&mut self) {
        self.scan.iter().for_each(AbortHandle::abort);
        self.scheduler.save_cursor();
    }

    pub fn start_work(&mut self, now: Timestamp, shared: &mut Shared) {
        while let Some(action) = self.scheduler.poll_action(now, &mut shared.valve) {
            match action {
                Action::Send { event, attempt } => self.start_send(event, attempt, shared),
                Action::Read { stream, after, limit } => {
                    let (store, replay) = (shared.store.clone(), self.track.replay.clone());
                    let limit = Limit { events: limit, bytes: LANE_BYTES };
                    shared.tasks.spawn(async move {
                        let page = persist(|| store.read_stream(stream.clone(), after, limit)).await;
                        (replay, Done::Read(stream, page))
                    });
                }
            }
        }
        if self.scan.is_none() && self.scheduler.wants_events() {
            let (store, filter, after) = (shared.store.clone(), self.filter.clone(), self.scheduler.cursor());
            let replay = self.track.replay.clone();
            self.scan = Some(shared.tasks.spawn(async move {
                let cursor = || Cursor::new(store.clone(), Scope::Log(filter.clone()), after);
                let page = persist(|| async { cursor().next(CURSOR_PAGE).await }).await;
                (replay, Done::Scanned(filter, page))
            }));
        }
    }

    pub fn take_scan(&mut self, filter: &Arc<Filter>, page: Page) {
        self.scan = None;
        // A page read under the filter from before a reload would skip what the new one wants.
        if Arc::ptr_eq(filter, &self.filter) {
            self.scheduler.handle_events(page);
        }
    }

    fn start_send(&self, mut event: Arc<Event>, attempt: u32, shared: &mut Shared) {
        let (destination, replay) = (shared.destination.clone(), self.track.replay.clone());
        let has_gaps = event.seq > 1 && !self.filter.types.is_empty();
        let lookup = has_gaps.then(|| Arc::new(destination.policy.filter.clone()));
        let mut envelope = Envelope { previous_seq: event.seq - 1, attempt, replay, new_id: self.new_ids };
        let store = shared.store.clone();
        shared.tasks.spawn(async move {
            let before = store.feed().blanked();
            if event.position <= before.through {
                event = persist(|| store.read_at(vec![event.position])).await.remove(0);
            }
            if let Some(filter) = lookup {
                envelope.previous_seq =
                    persist(|| store.previous_seq(event.stream.clone(), event.seq, filter.clone())).await;
            }
            let mut report = destination.target.send(&event, &envelope).await;
            if let Reply::Failed { cause, .. } | Reply::Gone { cause } = &mut report.reply
                && let after = store.feed().blanked()
                && after != before
                && event.position <= after.through
            {
                drop_quote(cause);
            }
            (envelope.replay, Done::Sent(event, attempt, report))
        });
    }
}

/// For a walk that has done nothing yet.
pub(crate) fn starting_after(cursor: Position) -> Saved {
    Saved { place: Place { cursor, ..Place::default() }, waiting: Vec::new() }
}

/// Waits out a store that is full or failing. Nothing is lost meanwhile: the log and the last save still stand.
pub(crate) async fn persist<T, Try: Future<Output = Result<T, StoreError>>>(
    mut operation: impl FnMut() -> Try,
) -> T {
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
