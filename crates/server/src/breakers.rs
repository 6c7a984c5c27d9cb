//! Destinations' and guards' breakers, seen as one list. Each node has guards of its own.

use jiff::Timestamp;
use onceward_core::{
    Duty,
    breaker::{Breaker, History, State},
    wire::{BreakerKind, BreakerStatus},
};
use onceward_delivery::BREAKERS;
use onceward_store::StoreError;
use serde::{Deserialize, Serialize};

use crate::{
    app::App,
    duties::{self, Reach, Request},
    http::Problem,
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Force {
    Open,
    Closed { hold: bool },
}

/// Forces it if asked to, and tells how it stands then.
pub(crate) async fn here(app: &App, name: &str, force: Option<Force>) -> Result<BreakerStatus, Problem> {
    let (live, owned) = (app.live.load_full(), name.to_owned());
    let kind = if live.guards.contains_key(name) { BreakerKind::Guard } else { BreakerKind::Destination };
    let work = move |breaker: &mut Breaker, now: Timestamp| {
        match force {
            Some(Force::Open) => breaker.force_open(now),
            Some(Force::Closed { hold }) => breaker.force_closed(now, hold),
            None => {}
        }
        let state = breaker.state(now);
        let History { changes, outage, outages, held } = breaker.history().clone();
        let probe_at = breaker.wake_at().filter(|_| state == State::Open);
        BreakerStatus { name: owned, kind, state, held, probe_at, outage, outages, history: changes.into() }
    };
    let status = match (live.destinations.get(name), live.guards.get(name)) {
        (Some(destination), _) => destination.with_breaker(work).await?,
        (None, Some(guard)) => guard.breaker.with(work),
        (None, None) => {
            let names = live.destinations.keys().chain(live.guards.keys()).map(|name| (name.clone(), ()));
            return Err(Problem::find("breaker", &names.collect(), name).expect_err("it is neither"));
        }
    };
    if force.is_some() {
        // It holds in memory even while the store cannot take it, and the monitor saves it later.
        _ = save(app, &status).await;
    }
    Ok(status)
}

pub(crate) async fn force(app: &App, name: &str, force: Force) -> Result<BreakerStatus, Problem> {
    if app.live.load().destinations.contains_key(name) {
        return duties::ask(app, Duty::Destination(name), Request::Breaker(Some(force))).await;
    }
    here(app, name, Some(force)).await
}

/// One that is being removed, or is moving between nodes, is left out.
pub(crate) async fn all(app: &App, reach: Reach) -> Vec<BreakerStatus> {
    let live = app.live.load_full();
    let destinations = live.destinations.keys().map(|name| Duty::Destination(name));
    let (mut all, _) = duties::ask_each(app, destinations, Request::Breaker(None), reach).await;
    for name in live.guards.keys() {
        all.extend(here(app, name, None).await);
    }
    all
}

pub(crate) async fn save(app: &App, status: &BreakerStatus) -> Result<(), StoreError> {
    let BreakerStatus { name, held, outage, outages, history, .. } = status.clone();
    BREAKERS.save(&*app.store, &name, &History { changes: history.into(), outage, outages, held }).await
}

pub(crate) async fn save_all(app: &App) -> Result<(), StoreError> {
    for status in all(app, Reach::Node).await.iter().filter(|status| !status.history.is_empty()) {
        save(app, status).await?;
    }
    Ok(())
}
