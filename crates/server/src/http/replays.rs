//! Starting, following and cancelling replays.

use axum::{Json, extract::State, http::StatusCode};
use onceward_core::wire::{Replay, ReplayOrder, Replays};
use onceward_delivery::ReplayError;

use super::{
    Problem, Shared,
    destinations::handle,
    extract::{Name, Order},
};
use crate::app::App;

pub(super) async fn start(
    State(app): Shared,
    Name(name): Name,
    Order(order): Order<ReplayOrder>,
) -> Result<Json<Replay>, Problem> {
    if order.since.zip(order.until).is_some_and(|(since, until)| since >= until) {
        return Err(Problem::bad_request(
            "invalid_range",
            "`since` is not before `until`; swap them, or widen the range",
        ));
    }
    let replay = handle(&app, &name)?.replay(order).await.map_err(|error| match error {
        ReplayError::TooMany => Problem::new(StatusCode::CONFLICT, "too_many_replays", error),
        ReplayError::Overlaps(_) => Problem::new(StatusCode::CONFLICT, "replay_overlaps", error),
        ReplayError::Stopped(stopped) => stopped.into(),
        ReplayError::Store(error) => error.into(),
    })?;
    if !replay.order.dry_run {
        tracing::info!(destination = %name, replay = %replay.id, events = replay.events, "an operator ordered a replay");
    }
    Ok(Json(replay))
}

pub(super) async fn list(State(app): Shared) -> Result<Json<Replays>, Problem> {
    Ok(Json(Replays { replays: all(&app).await? }))
}

pub(super) async fn show(State(app): Shared, Name(id): Name) -> Result<Json<Replay>, Problem> {
    find(&app, &id).await.map(Json)
}

pub(super) async fn cancel(State(app): Shared, Name(id): Name) -> Result<Json<Replay>, Problem> {
    handle(&app, &find(&app, &id).await?.destination)?.cancel_replay(id.clone()).await?;
    find(&app, &id).await.map(Json)
}

async fn all(app: &App) -> Result<Vec<Replay>, Problem> {
    let mut replays = Vec::new();
    for handle in app.live.load_full().destinations.values() {
        replays.extend(handle.replays().await?);
    }
    replays.sort_by_key(|replay| replay.started);
    Ok(replays)
}

async fn find(app: &App, id: &str) -> Result<Replay, Problem> {
    let found = all(app).await?.into_iter().find(|replay| &*replay.id == id);
    found.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_replay",
            "there is no such replay; `onceward replays` lists them",
        )
    })
}
