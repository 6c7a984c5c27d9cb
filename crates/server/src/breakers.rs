//! Destinations' and guards' breakers, seen as one list.

use std::sync::Arc;

use jiff::Timestamp;
use onceward_core::{
    breaker::{Breaker, History, State},
    wire::{BreakerKind, BreakerStatus},
};
use onceward_delivery::Stopped;
use onceward_store::{Notes, StoreError};

use crate::app::App;

/// So that a restart forgets neither an outage nor an operator's hold.
pub(crate) const NOTES: Notes<History> = Notes::of_kind("breaker");

pub(crate) fn names(app: &App) -> Vec<Arc<str>> {
    let live = app.live.load();
    live.destinations.keys().chain(live.guards.keys()).cloned().collect()
}

/// Makes `change`, and tells how the breaker stands then. `None` if there is none of that name.
pub(crate) async fn with(
    app: &App,
    name: &str,
    change: impl FnOnce(&mut Breaker, Timestamp) + Send + 'static,
) -> Result<Option<BreakerStatus>, Stopped> {
    let (live, owned) = (app.live.load_full(), name.to_owned());
    let kind = if live.guards.contains_key(name) { BreakerKind::Guard } else { BreakerKind::Destination };
    let work = move |breaker: &mut Breaker, now| {
        change(breaker, now);
        let state = breaker.state(now);
        let History { changes, outage, outages, held } = breaker.history().clone();
        let probe_at = breaker.wake_at().filter(|_| state == State::Open);
        BreakerStatus { name: owned, kind, state, held, probe_at, outage, outages, history: changes.into() }
    };
    match (live.destinations.get(name), live.guards.get(name)) {
        (Some(destination), _) => destination.with_breaker(work).await.map(Some),
        (None, guard) => Ok(guard.map(|guard| guard.breaker.with(work))),
    }
}

/// One that is being removed is left out.
pub(crate) async fn all(app: &App) -> Vec<BreakerStatus> {
    let mut all = Vec::new();
    for name in names(app) {
        all.extend(with(app, &name, |_, _| ()).await.ok().flatten());
    }
    all
}

pub(crate) async fn save(app: &App, status: &BreakerStatus) -> Result<(), StoreError> {
    let BreakerStatus { name, held, outage, outages, history, .. } = status.clone();
    NOTES.save(&*app.store, &name, &History { changes: history.into(), outage, outages, held }).await
}

pub(crate) async fn save_all(app: &App) -> Result<(), StoreError> {
    for status in all(app).await.iter().filter(|status| !status.history.is_empty()) {
        save(app, status).await?;
    }
    Ok(())
}
