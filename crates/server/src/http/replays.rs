//! Starting, following and cancelling replays.

use axum::{Json, extract::State, http::StatusCode};
use futures_util::future::join_all;
use onceward_core::{
    Duty,
    wire::{Replay, ReplayOrder, Replays},
};

use super::{
    Problem, Shared,
    extract::{Name, Order},
};
use crate::{
    app::App,
    duties::{self, Request},
};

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
    let replay: Replay = duties::ask(&app, Duty::Destination(&name), Request::Replay(order)).await?;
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
    let destination = find(&app, &id).await?.destination;
    duties::ask::<()>(&app, Duty::Destination(&destination), Request::CancelReplay(id.clone())).await?;
    find(&app, &id).await.map(Json)
}

async fn all(app: &App) -> Result<Vec<Replay>, Problem> {
    let mut replays = Vec::new();
    let live = app.live.load_full();
    for some in join_all(
        live.destinations
            .keys()
            .map(|name| duties::ask::<Vec<Replay>>(app, Duty::Destination(name), Request::Replays)),
    )
    .await
    {
        replays.extend(some?);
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
