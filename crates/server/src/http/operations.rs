//! What whoever is on call asks and orders.

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use jiff::Timestamp;
use onceward_core::{
    breaker::Breaker,
    wire::{Attempts, BreakerStatus, Breakers, CloseBreaker, SourceStatus, Status, StuckList},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Order, Parameters},
};
use crate::{app::App, breakers, metrics, stuck};

const MAX_STUCK_LISTED: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichEvent {
    event_id: String,
}

pub(super) async fn ready(State(app): Shared) -> Result<&'static str, Problem> {
    if app.store.write_error().is_some() {
        // Taken out of rotation, a server gets no writes, and would never learn that the store has recovered.
        app.store.probe().await?;
    }
    Ok("ready\n")
}

pub(super) async fn attempts(
    State(app): Shared,
    Parameters(which): Parameters<WhichEvent>,
) -> Result<Json<Attempts>, Problem> {
    let mut attempts = app.refusals.list(Some(&which.event_id));
    attempts.extend(app.store.trace(which.event_id).await?);
    // Only for reading: the store's times are whole milliseconds, and the sort keeps its order among equals.
    attempts.sort_by_key(|entry| entry.time.as_millisecond());
    Ok(Json(Attempts { attempts }))
}

pub(super) async fn refusals(State(app): Shared) -> Json<Attempts> {
    Json(Attempts { attempts: app.refusals.list(None) })
}

pub(super) async fn status(State(app): Shared) -> Result<Json<Status>, Problem> {
    let live = app.live.load_full();
    let sources = live.sources.values().map(|live| SourceStatus {
        name: live.source.name.to_string(),
        scheme: live.source.scheme().name.to_owned(),
        new: live.activity.new.load(Relaxed),
        duplicate: live.activity.duplicate.load(Relaxed),
        held: live.activity.held.load(Relaxed),
        set_aside: live.activity.set_aside.load(Relaxed),
        refused: live.activity.refused.load(Relaxed),
    });
    let mut destinations = Vec::new();
    for handle in live.destinations.values() {
        destinations.push(handle.status().await?);
    }
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        epoch: app.store.epoch().to_owned(),
        position: app.store.feed().head(),
        started: app.started,
        store_error: app.store.write_error().map(|error| error.to_string()),
        reload_error: app.reload_error.lock().clone(),
        sources: sources.collect(),
        destinations,
        projections: live.projections.values().map(|projection| projection.status()).collect(),
    }))
}

pub(super) async fn stuck(State(app): Shared) -> Result<Json<StuckList>, Problem> {
    let mut list = stuck::list(&app, MAX_STUCK_LISTED).await?;
    list.stuck.truncate(MAX_STUCK_LISTED);
    for row in &mut list.stuck {
        stuck::describe(&app, row).await?;
    }
    Ok(Json(list))
}

pub(super) async fn metrics(State(app): Shared) -> Result<impl IntoResponse, Problem> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&app).await?))
}

pub(super) async fn breakers(State(app): Shared) -> Json<Breakers> {
    Json(Breakers { breakers: breakers::all(&app).await })
}

pub(super) async fn open_breaker(
    State(app): Shared,
    Name(name): Name,
) -> Result<Json<BreakerStatus>, Problem> {
    force(&app, &name, Breaker::force_open).await
}

pub(super) async fn close_breaker(
    State(app): Shared,
    Name(name): Name,
    Order(CloseBreaker { hold }): Order<CloseBreaker>,
) -> Result<Json<BreakerStatus>, Problem> {
    force(&app, &name, move |breaker, now| breaker.force_closed(now, hold)).await
}

async fn force(
    app: &App,
    name: &str,
    change: impl FnOnce(&mut Breaker, Timestamp) + Send + 'static,
) -> Result<Json<BreakerStatus>, Problem> {
    let status = breakers::with(app, name, change).await?.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_breaker",
            format!("there is no such breaker; use one of {:?}", breakers::names(app)),
        )
    })?;
    // It holds in memory even while the store cannot take it, and the monitor saves it later.
    _ = breakers::save(app, &status).await;
    Ok(Json(status))
}
