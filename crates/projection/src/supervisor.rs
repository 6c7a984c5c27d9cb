//! Keeps a projection's versions in step with its definition: builds, switches and drops them.

use std::{future::pending, sync::Arc, time::Duration};

use onceward_core::{Duty, wire::ProjectionTrouble};
use onceward_store::StopOnPanic;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::sleep,
};

use crate::{
    Projection,
    database::{Fault, Stored},
    projection::{SKIPS, Versions},
    version::{RETRY_WAIT, Version, checkpoint_at, trouble},
};

const DROP_WAIT: Duration = Duration::from_secs(30);

/// Asks for the versions to be looked at again.
pub struct Order {
    pub rebuild: bool,
    /// Dropped once they have been.
    pub _done: oneshot::Sender<()>,
}

/// Runs until it is aborted, which is safe at any moment: the database alone says what has happened.
pub async fn run(projection: Arc<Projection>, mut orders: mpsc::UnboundedReceiver<Order>) {
    let (_stop, projection, duty) = (StopOnPanic, &*projection, Duty::Projection(&projection.name));
    loop {
        let lease = tokio::select! {
            biased;
            lease = projection.store.lease(&duty) => lease,
            _ = async { while orders.recv().await.is_some() {} } => return,
        };
        lease.during(supervise(projection, &mut orders)).await;
        (*projection.versions.lock(), *projection.trouble.lock()) = Default::default();
        projection.changes.send_replace(());
    }
}

async fn supervise(projection: &Projection, orders: &mut mpsc::UnboundedReceiver<Order>) {
    let (switching, mut order, mut rebuild) = (Mutex::new(()), None, false);
    loop {
        let arranged = arrange(projection, &mut rebuild).await.map_err(|fault| trouble(&fault, None));
        projection.note_trouble(&projection.trouble, arranged.as_ref().err().cloned());
        drop(order.take());
        let (Versions { active, building }, mut nudges) =
            (projection.versions.lock().clone(), projection.nudges.subscribe());
        let follow = async {
            if let Some(active) = &active { active.follow(projection).await } else { pending().await }
        };
        let work = async {
            match (&arranged, &building) {
                (Err(trouble), _) if trouble.is_failure => _ = nudges.changed().await,
                (Err(_), _) => sleep(RETRY_WAIT).await,
                (Ok(_), Some(building)) => build(projection, building, active.as_deref(), &switching).await,
                (Ok(_), None) => pending().await,
            }
        };
        let next_order = async {
            order = orders.recv().await;
            rebuild |= order.as_ref().is_some_and(|order| order.rebuild);
            // A switch that has begun is seen through, so that memory and the database agree on it.
            drop(switching.lock().await);
        };
        tokio::select! {
            biased;
            () = work => {}
            () = follow => {}
            () = drop_old(projection, arranged.as_deref().unwrap_or_default()) => {}
            () = next_order => {}
        }
    }
}

/// It never returns.
async fn drop_old(projection: &Projection, generations: &[u64]) {
    let retiring = projection.retiring.lock().clone();
    for version in retiring {
        *version.is_retired.write().await = true;
    }
    projection.retiring.lock().clear();
    for &generation in generations {
        while let Err(fault) = projection.database.remove(generation).await {
            tracing::warn!(projection = %projection.name, cause = fault.cause(), "an old version is not dropped yet");
            sleep(DROP_WAIT).await;
        }
    }
    pending().await
}

/// The stored versions, and the generations of those that were built from another history of the log.
async fn survey(projection: &Projection) -> Result<(Vec<Stored>, Vec<u64>), Fault> {
    let (stored, mut foreign) = (projection.database.versions().await?, Vec::new());
    if stored.iter().any(|version| version.checkpoint.position > projection.store.feed().head()) {
        projection.store.refresh().await?;
    }
    for version in &stored {
        if checkpoint_at(projection, version.checkpoint.position).await? != version.checkpoint {
            foreign.push(version.generation);
        }
    }
    Ok((stored, foreign))
}

/// For a node that only answers queries: learns which version does so, and how far it is.
pub async fn observe(projection: &Projection) -> Result<(), Fault> {
    let (stored, foreign) = survey(projection).await?;
    if !projection.is_run_here() {
        take_up(projection, stored.iter().find(|version| version.is_active), None, &foreign);
        projection.retiring.lock().clear();
    }
    Ok(())
}

/// Takes up the versions that are stored, and starts one if none is built by the definition. Gives the rest, to be dropped.
async fn arrange(projection: &Projection, rebuild: &mut bool) -> Result<Vec<u64>, Fault> {
    let (database, settings) = (&projection.database, projection.settings());
    let (wanted, (mut stored, foreign)) = (&settings.definition, survey(projection).await?);
    *projection.skips.lock() =
        SKIPS.load(&*projection.store).await?.remove(&*projection.name).unwrap_or_default();
    let fits = |version: &Stored| {
        !foreign.contains(&version.generation) && version.definition.digest() == wanted.digest()
    };
    for version in stored.iter_mut().filter(|version| fits(version) && version.definition != *wanted) {
        version.definition = wanted.clone();
        database.redefine(version).await?;
    }
    let active = stored.iter().find(|version| version.is_active);
    let is_resumable = |version: &&Stored| {
        !*rebuild && fits(version) && active.is_none_or(|active| version.generation > active.generation)
    };
    let mut building = stored.iter().rfind(is_resumable).cloned();
    take_up(projection, active, building.as_ref(), &foreign);

    if building.is_none() && (*rebuild || !active.is_some_and(fits)) {
        // Its rows may be all that is left of those events, and other programs read them.
        if let Some(ahead) =
            active.filter(|it| foreign.contains(&it.generation) && settings.postgres.is_some() && !*rebuild)
        {
            return Err(Fault::Sql(format!(
                "its tables are at position {} of another history of the log; put the right store back, or replace them with `onceward rebuild {}`",
                ahead.checkpoint.position, projection.name
            )));
        }
        database.check(wanted).await.map_err(|(_, fault)| fault)?;
        let new = database.create(stored.last().map_or(0, |last| last.generation), wanted).await?;
        let generation = new.generation;
        (building, *rebuild) = (Some(new), false);
        take_up(projection, active, building.as_ref(), &foreign);
        tracing::info!(projection = %projection.name, generation, "building");
    }
    Ok(stored
        .iter()
        .filter(|version| !version.is_active && Some(*version) != building.as_ref())
        .map(|old| old.generation)
        .collect())
}

/// The `foreign` generations were built from another history of the log.
fn take_up(projection: &Projection, active: Option<&Stored>, building: Option<&Stored>, foreign: &[u64]) {
    let before = projection.versions.lock().clone();
    let open = |stored: &Stored| {
        let can_follow = !foreign.contains(&stored.generation);
        let known = before
            .all()
            .find(|it| (it.generation, it.can_follow) == (stored.generation, can_follow))
            .cloned();
        let version = known
            .unwrap_or_else(|| Arc::new(Version::new(stored, projection.database.open(stored), can_follow)));
        version.set_position(stored.checkpoint.position);
        *version.queries.lock() =
            stored.definition.query_statements().map(|(name, it)| (name.clone(), it.into())).collect();
        version
    };
    let after = Versions { active: active.map(open), building: building.map(open) };
    replace(projection, after);
}

fn replace(projection: &Projection, after: Versions) {
    let before = std::mem::replace(&mut *projection.versions.lock(), after.clone());
    let gone = before.all().filter(|old| after.all().all(|kept| !Arc::ptr_eq(kept, old)));
    projection.retiring.lock().extend(gone.cloned());
    projection.changes.send_replace(());
}

/// Returns once `new` has taken over.
async fn build(projection: &Projection, new: &Arc<Version>, old: Option<&Version>, switching: &Mutex<()>) {
    let (mut ahead, mut target) = (None, projection.store.feed().head());
    let mut was_near = false;
    loop {
        let result = if new.position() < target {
            new.step(projection, &mut ahead).await
        } else if !std::mem::replace(&mut was_near, true) {
            // Once more, for what came meanwhile, so that the old one stands still only briefly.
            target = projection.store.feed().head();
            continue;
        } else {
            let _switching = switching.lock().await;
            match switch(projection, new, old).await {
                Ok(()) => {
                    return tracing::info!(projection = %projection.name, generation = new.generation, "live");
                }
                failed => failed,
            }
        };
        new.wait_out(projection, result).await;
    }
}

async fn switch(
    projection: &Projection,
    new: &Arc<Version>,
    old: Option<&Version>,
) -> Result<(), ProjectionTrouble> {
    let _still = match old {
        Some(old) => Some(old.turn.lock().await),
        None => None,
    };
    // The old one cannot be past the head, even if a commit of its own was never answered.
    projection.store.refresh().await.map_err(|error| trouble(&error.into(), None))?;
    let head = projection.store.feed().head();
    while new.position() < head {
        new.step(projection, &mut None).await?;
    }
    projection.database.activate(new.generation).await.map_err(|fault| trouble(&fault, None))?;
    *new.trouble.lock() = None;
    replace(projection, Versions { active: Some(new.clone()), building: None });
    Ok(())
}
