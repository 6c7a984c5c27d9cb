//! Looking into what has happened.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use onceward_core::{
    Event,
    wire::{Absences, Activity, ArrivalSearch, Arrivals, Story},
};

use super::{
    Problem, Shared,
    extract::{Name, Parameters},
};
use crate::{app::App, arrivals};

const SHOWN_BYTES: usize = 64 << 10;

pub(super) async fn arrivals(
    State(app): Shared,
    Parameters(search): Parameters<ArrivalSearch>,
) -> Result<Json<Arrivals>, Problem> {
    arrivals::search(&app, &search).await.map(Json)
}

pub(super) async fn activity(State(app): Shared) -> Json<Activity> {
    Json(Activity { samples: app.samples.list() })
}

pub(super) async fn absences(State(app): Shared, Name(stream): Name) -> Result<Json<Absences>, Problem> {
    Ok(Json(app.store.absences(stream, 100).await?))
}

async fn event_at(app: &App, position: &str) -> Result<Arc<Event>, Problem> {
    app.store.refresh().await?;
    let position = position.parse().ok().filter(|position| (1..=app.store.feed().head()).contains(position));
    let position = position.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "unknown_event", "there is no event at that position")
    })?;
    Ok(app.store.read_at(vec![position]).await?.remove(0))
}

pub(super) async fn story(State(app): Shared, Name(position): Name) -> Result<Json<Story>, Problem> {
    let event = event_at(&app, &position).await?;
    let (content, mut attempts) =
        (&event.content, app.store.arrivals_at(vec![event.position], Default::default()).await?);
    let later = app
        .store
        .trace(content.id.clone(), Some(event.stream.to_string()))
        .await?
        .into_iter()
        .filter(|entry| entry.position == Some(event.position));
    let later = Vec::from_iter(later.filter(|entry| !attempts.contains(entry)));
    attempts.extend(later);
    let (text, start) = (
        |bytes| String::from_utf8_lossy(bytes).into_owned(),
        &content.body[..content.body.len().min(SHOWN_BYTES)],
    );
    let is_text = str::from_utf8(start)
        .err()
        .is_none_or(|error| error.error_len().is_none() && start.len() < content.body.len());
    let erased = content.absence().is_some();
    Ok(Json(Story {
        headers: content
            .headers
            .iter()
            .filter(|_| !erased)
            .map(|(name, value)| (text(name), text(value)))
            .collect(),
        body_bytes: content.body.len(),
        body: is_text.then(|| text(start)),
        erased,
        terminal: content.terminal,
        attempts,
    }))
}

pub(super) async fn body(State(app): Shared, Name(position): Name) -> Result<impl IntoResponse, Problem> {
    Ok((
        [(header::CONTENT_TYPE, "application/octet-stream")],
        event_at(&app, &position).await?.content.body.clone(),
    ))
}
