//! Sending events again. A replay is a second walk through the log, with the order, retries and durability of the first.

use std::{collections::BTreeSet, mem, sync::Arc};

use jiff::Timestamp;
use onceward_core::{
    Filter, Pattern, Position, Selection,
    scheduler::{Policy, Track},
    wire::{Replay, ReplayOrder, ReplayState},
};
use onceward_store::{Notes, Store, StoreError, Survey};
use serde::{Deserialize, Serialize};

use crate::{
    Destination, Handle, Stopped,
    walk::{Walk, starting_after},
};

const NOTES: Notes<Note> = Notes::of_kind("replay");
/// Where each destination began in the log.
pub(crate) const STARTS: Notes<Position> = Notes::of_kind("start");
const MAX_RUNNING: usize = 4;
const KEPT_ENDED: usize = 20;
/// A replay gets this fraction of the destination's slots at most.
const SHARE: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(
        "{MAX_RUNNING} replays to this destination are running; wait for one, or cancel one that `onceward replays` lists"
    )]
    TooMany,
    #[error(
        "the replay {0} is still sending dead letters, and a second would send them twice; retry its streams, or cancel it"
    )]
    Overlaps(Arc<str>),
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Serialize, Deserialize)]
struct Note {
    replay: Replay,
    /// Where it starts, and what it sends. Dropped when it ends.
    plan: Option<(Position, Arc<Selection>)>,
}

/// One destination's.
#[derive(Default)]
pub(crate) struct Replays {
    active: Vec<(Replay, Walk)>,
    /// Oldest first.
    ended: Vec<Replay>,
    unsaved: Vec<Ending>,
}

pub(crate) struct Ending {
    replay: Replay,
    /// An old one that makes room for it.
    expired: Option<Arc<str>>,
}

fn track(replay: &Replay) -> Track {
    Track { destination: replay.destination.clone(), replay: Some(replay.id.clone()) }
}

fn policy(destination: &Destination, selection: Option<Arc<Selection>>) -> Policy {
    let live = destination.policy.clone();
    Policy {
        filter: Filter { selection, ..live.filter },
        concurrency: (live.concurrency / SHARE).max(1),
        ..live
    }
}

fn with_progress((replay, walk): &(Replay, Walk)) -> Replay {
    let counts = walk.scheduler.counts();
    let is_running = usize::from(replay.state == ReplayState::Running);
    let (failing, exhausted) =
        (is_running * (counts.retrying + counts.exhausted), is_running * counts.exhausted);
    Replay {
        delivered: counts.delivered,
        dead_letters: counts.dead_letters,
        failing,
        exhausted,
        ..replay.clone()
    }
}

impl Note {
    async fn walk(&self, store: &dyn Store, destination: &Destination) -> Result<Option<Walk>, StoreError> {
        let Some((after, selection)) = self.plan.clone() else { return Ok(None) };
        let saved = store.load_progress(track(&self.replay)).await?.unwrap_or_else(|| starting_after(after));
        let mut walk =
            Walk::restore(store, track(&self.replay), policy(destination, Some(selection)), saved).await?;
        walk.new_ids = self.replay.order.new_ids;
        Ok(Some(walk))
    }
}

impl Ending {
    pub async fn save(&self, store: &dyn Store) -> Result<(), StoreError> {
        NOTES.save(store, &self.replay.id, &Note { replay: self.replay.clone(), plan: None }).await?;
        if let Some(expired) = &self.expired {
            NOTES.remove(store, expired).await?;
        }
        store.forget_progress(track(&self.replay)).await
    }
}

impl Replays {
    pub async fn restore(store: &dyn Store, destination: &Destination) -> Result<Self, StoreError> {
        let mut notes: Vec<_> = NOTES
            .load(store)
            .await?
            .into_values()
            .filter(|note| note.replay.destination == destination.name)
            .collect();
        notes.sort_by_key(|note| note.replay.started);
        let mut replays = Self::default();
        for note in notes {
            match note.walk(store, destination).await? {
                Some(walk) => replays.active.push((note.replay, walk)),
                None => replays.ended.push(note.replay),
            }
        }
        Ok(replays)
    }

    pub async fn forget(store: &dyn Store, destination: &str) -> Result<(), StoreError> {
        for (id, _) in
            NOTES.load(store).await?.iter().filter(|(_, note)| &*note.replay.destination == destination)
        {
            NOTES.remove(store, id).await?;
        }
        Ok(())
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Walk> {
        self.active.iter_mut().map(|(_, walk)| walk)
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut Walk> {
        self.active
            .iter_mut()
            .filter(|(replay, _)| replay.state == ReplayState::Running)
            .map(|(_, walk)| walk)
    }

    pub fn reconfigure(&mut self, destination: &Destination) {
        self.all().for_each(|walk| walk.set_policy(policy(destination, walk.filter.selection.clone())));
    }

    /// Call it once the walks' progress has been taken, so that a replay's last attempts are saved before it goes.
    pub fn take_endings(&mut self) -> Vec<Ending> {
        let is_over = |(replay, walk): &mut (Replay, Walk)| match replay.state {
            ReplayState::Running => walk.scheduler.is_finished(),
            _ => walk.scheduler.counts().in_flight == 0,
        };
        for active in self.active.extract_if(.., is_over) {
            let mut replay = with_progress(&active);
            if replay.state == ReplayState::Running {
                replay.state = ReplayState::Done;
            }
            tracing::info!(destination = %replay.destination, replay = %replay.id, delivered = replay.delivered, "a replay has ended");
            self.ended.push(replay.clone());
            let expired = (self.ended.len() > KEPT_ENDED).then(|| self.ended.remove(0).id);
            self.unsaved.push(Ending { replay, expired });
        }
        mem::take(&mut self.unsaved)
    }

    pub fn list(&self) -> Vec<Replay> {
        self.ended.iter().cloned().chain(self.active.iter().map(with_progress)).collect()
    }

    fn cancel(&mut self, id: &str) {
        for active in self.active.iter_mut().filter(|(replay, _)| &*replay.id == id) {
            active.0.state = ReplayState::Cancelled;
            active.1.stop_scanning();
            self.unsaved.push(Ending { replay: with_progress(active), expired: None });
        }
    }
}

impl Handle {
    pub async fn replays(&self) -> Result<Vec<Replay>, Stopped> {
        self.ask(|driver| driver.replays.list()).await
    }

    /// Sends that are under way still end.
    pub async fn cancel_replay(&self, id: Arc<str>) -> Result<(), Stopped> {
        self.change(move |driver, _| driver.replays.cancel(&id)).await
    }

    pub async fn replay(&self, order: ReplayOrder) -> Result<Replay, ReplayError> {
        let now = self.ask(|driver| {
            let (destination, live) = (driver.shared.destination.clone(), &driver.live.scheduler);
            (destination, live.cursor(), live.owed(), driver.replays.list())
        });
        let ((destination, last, owed, mut running), store) = (now.await?, &*self.store);
        running.retain(|replay| replay.state == ReplayState::Running && !order.dry_run);
        if running.len() >= MAX_RUNNING {
            return Err(ReplayError::TooMany);
        } else if let Some(other) = running.iter().find(|other| other.order.only_failed && order.only_failed)
        {
            return Err(ReplayError::Overlaps(other.id.clone()));
        }
        // What `start = "now"` left out is sent only when a time asks for it.
        let start = STARTS
            .load(store)
            .await?
            .remove(&*destination.name)
            .filter(|_| order.since.is_none())
            .unwrap_or(0);
        let mut types = Filter { types: order.types.iter().map(Pattern::new).collect(), ..Filter::default() };
        if destination.refines_types {
            types.cover_refinements();
        }
        let mut positions =
            if order.only_failed { Some(dead_positions(store, &destination.name).await?) } else { None };
        if let Some(one) = order.position {
            positions.get_or_insert_with(|| [one].into()).retain(|&position| position == one && one > 0);
        }
        let last = positions.as_ref().and_then(BTreeSet::last).map_or(last, |&end| end.min(last));
        let after =
            positions.as_ref().map_or(start, |positions| positions.first().map_or(last, |first| first - 1));
        let (since, until, stream) = (order.since, order.until, order.stream.clone());
        let selection = Selection { last, since, until, types: types.types, stream, positions, owed };
        let filter = Arc::new(policy(&destination, Some(selection.clone().into())).filter);
        self.store.clone().must_be_whole(filter.clone(), after).await?;
        let Survey { events, types, first, last, .. } =
            Survey::after(after).finish(store, filter, u64::MAX).await?;

        let ((first, first_time), (last, last_time)) = (first.unzip(), last.unzip());
        let (id, state) = match order.dry_run {
            true => ("".into(), ReplayState::Preview),
            false => (format!("rp_{:010x}", fastrand::u64(..1 << 40)).into(), ReplayState::Running),
        };
        let (name, started, (delivered, dead_letters, failing, exhausted)) =
            (destination.name.clone(), Timestamp::now(), Default::default());
        let replay = Replay {
            id,
            destination: name,
            state,
            order,
            started,
            events,
            types,
            first_time,
            last_time,
            delivered,
            dead_letters,
            failing,
            exhausted,
        };
        if state == ReplayState::Running {
            let plan = Some((
                first.map_or(0, |first| first - 1),
                Selection { last: last.unwrap_or(0), ..selection }.into(),
            ));
            let note = Note { replay: replay.clone(), plan };
            let walk = note.walk(store, &destination).await?;
            NOTES.save(store, &replay.id, &note).await?;
            self.ask(|driver| driver.replays.active.extend(walk.map(|walk| (note.replay, walk)))).await?;
        }
        Ok(replay)
    }
}

pub(crate) async fn running_selections(
    store: &dyn Store,
) -> Result<Vec<(Position, Arc<Selection>)>, StoreError> {
    Ok(NOTES.load(store).await?.into_values().filter_map(|note| note.plan).collect())
}

pub(crate) async fn dead_positions(
    store: &dyn Store,
    destination: &Arc<str>,
) -> Result<BTreeSet<Position>, StoreError> {
    let mut positions = BTreeSet::new();
    loop {
        let page =
            store.dead_letters(destination.clone(), positions.last().copied().unwrap_or(0), 10_000).await?;
        if page.dead_letters.is_empty() {
            return Ok(positions);
        }
        positions.extend(page.dead_letters.iter().map(|letter| letter.position));
    }
}
