//! Prunes old events and expires the trace, in steps that leave the store to others most of the time.

mod rules;

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    Duty, Filter, Position,
    wire::{ProjectionState, ProjectionStatus},
};
use onceward_delivery::Debt;
use onceward_store::Notes;
pub use rules::Retention;
pub(crate) use rules::RetentionConfig;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep},
};

use crate::{
    app::App,
    duties::{self, Request},
    http::Problem,
};

const EVENTS_A_STEP: u64 = 500;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Debts shrink, so old ones are safe. Only a reader that another node adds makes them grow unannounced.
const DEBTS_KEPT: Duration = Duration::from_secs(1);
/// By age, in milliseconds.
const WALKS: Notes<Walk> = Notes::of_kind("retention");

/// How far pruning has got with the streams of one age.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Walk {
    rules: Retention,
    after: Position,
    /// The first event that was old enough, and still owed.
    spared: Option<Position>,
}

#[derive(Default)]
pub(crate) struct Pruning(Mutex<Option<(Instant, Vec<Debt>)>>);

impl Pruning {
    /// Hold it while adding a reader of old events.
    pub async fn suspend(&self) -> MutexGuard<'_, impl Sized> {
        let mut debts = self.0.lock().await;
        *debts = None;
        debts
    }
}

/// Runs for as long as it is polled.
pub(crate) async fn run(app: &App) {
    let mut look_back_at = Instant::now();
    loop {
        let rules = app.live.load().retention.clone();
        let shortest = rules.ages().chain(rules.trace).min().unwrap_or(Duration::MAX);
        sleep((shortest / 4).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)).await;
        let began = Instant::now();
        let looks_back = began >= look_back_at;
        if let Err(problem) = sweep(app, looks_back).await {
            tracing::warn!("retention is waiting: {}", problem.detail());
        }
        if looks_back {
            // One old dead letter makes that a walk through the whole log.
            look_back_at = Instant::now() + (began.elapsed() * 20).min(Duration::from_hours(1));
        }
    }
}

async fn sweep(app: &App, looks_back: bool) -> Result<(), Problem> {
    let (store, rules) = (&*app.store, app.live.load().retention.clone());
    if let Some(age) = rules.trace {
        let mut after = 0;
        while let Some(through) = gently(store.expire_trace(after, ago(age))).await? {
            after = through;
        }
    }
    for age in BTreeSet::from_iter(rules.ages()) {
        let name = age.as_millis().to_string();
        let saved = WALKS.load(store).await?.remove(&name).filter(|walk| walk.rules == rules);
        let mut walk = saved.clone().unwrap_or(Walk { rules: rules.clone(), ..Walk::default() });
        if let Some(spared) = walk.spared.take_if(|_| looks_back) {
            walk.after = spared - 1;
        }
        let (until, mut pruned) = (ago(age), 0);
        while let Some(events) = gently(step(app, &mut walk, age, until)).await? {
            pruned += events;
        }
        if saved.as_ref() != Some(&walk) {
            WALKS.save(store, &name, &walk).await?;
        }
        if pruned > 0 {
            tracing::info!(events = pruned, through = walk.after, first_spared = walk.spared, "pruned");
        }
    }
    Ok(())
}

/// Gives how many it pruned, or `None` where no event is old enough.
async fn step(app: &App, walk: &mut Walk, age: Duration, until: Timestamp) -> Result<Option<usize>, Problem> {
    let mut through = app.store.feed().head().min(walk.after + EVENTS_A_STEP);
    let mut events = app.store.unpruned(walk.after, through).await?;
    through = events.iter().find(|event| event.time >= until).map_or(through, |young| young.position - 1);
    events.retain(|event| event.position <= through && walk.rules.age_of(&event.stream) == Some(age));
    let mut debts = app.pruning.0.lock().await;
    // A reload may have lengthened an age.
    if through <= walk.after || app.live.load().retention != walk.rules {
        return Ok(None);
    }
    if !events.is_empty() && debts.as_ref().is_none_or(|(time, _)| time.elapsed() > DEBTS_KEPT) {
        *debts = Some((Instant::now(), all_debts(app).await?));
    }
    let (spared, due): (Vec<_>, Vec<_>) = events
        .iter()
        .partition(|event| debts.iter().flat_map(|(_, all)| all).any(|debt| debt.covers(event.heading())));
    app.store.prune(due.iter().map(|event| event.position).collect()).await?;
    (walk.after, walk.spared) = (through, walk.spared.or(spared.first().map(|event| event.position)));
    Ok(Some(due.len()))
}

async fn all_debts(app: &App) -> Result<Vec<Debt>, Problem> {
    let mut debts = Debt::of_destinations(&*app.store).await?;
    for (name, projection) in &app.live.load_full().projections {
        let status: ProjectionStatus = duties::ask(app, Duty::Projection(name), Request::Status).await?;
        // The version that answers may take other events than the newest.
        let (filter, follows) =
            projection.answering().unwrap_or((Filter::default(), status.version.is_some()));
        if follows && status.state != ProjectionState::Live {
            debts.push(Debt::after(status.position, filter));
        }
        debts.push(Debt::after(status.rebuild_position.unwrap_or(status.position), projection.filter()));
    }
    Ok(debts)
}

async fn gently<T>(step: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let done = step.await;
    sleep(began.elapsed() * 2).await;
    done
}

fn ago(age: Duration) -> Timestamp {
    Timestamp::now().checked_sub(age).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
}
