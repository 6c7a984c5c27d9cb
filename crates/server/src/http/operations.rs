//! What whoever is on call asks and orders.

use std::sync::atomic::Ordering::Relaxed;

use axum::{Json, body::Body, extract::State, http::StatusCode};
use jiff::Timestamp;
use onceward_core::{
    scheduler::Scheduler,
    wire::{Affected, Attempts, Mend, SourceStatus, Status, StuckList},
};
use onceward_store::Limit;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Parameters},
};
use crate::app::App;

const MAX_STUCK_LISTED: usize = 1000;

#[derive(Deserialize)]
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
    }))
}

pub(super) async fn stuck(State(app): Shared) -> Result<Json<StuckList>, Problem> {
    let mut all = StuckList { stuck: Vec::new(), total: 0 };
    for handle in app.live.load_full().destinations.values() {
        let list = handle.stuck(MAX_STUCK_LISTED).await?;
        all.total += list.total;
        all.stuck.extend(list.stuck);
    }
    all.stuck.sort_by_key(|row| (row.kind, row.since));
    all.stuck.truncate(MAX_STUCK_LISTED);
    for row in &mut all.stuck {
        if let (Some(stream), Some(seq)) = (row.stream.clone(), row.seq) {
            let page = app.store.read_stream(stream.clone(), seq - 1, Limit { events: 1, bytes: 0 }).await?;
            row.event_id = page.events.first().map(|event| event.content.id.clone());
            row.backlog = app.store.stream_head(stream).await?.map_or(0, |head| head.seq + 1 - seq);
        }
    }
    Ok(Json(all))
}

pub(super) async fn retry(
    State(app): Shared,
    Name(name): Name,
    body: Body,
) -> Result<Json<Affected>, Problem> {
    let only = which_stream(&app, body).await?;
    change(&app, &name, "retry", move |scheduler, now| scheduler.retry(now, only.as_deref())).await
}

pub(super) async fn skip(
    State(app): Shared,
    Name(name): Name,
    body: Body,
) -> Result<Json<Affected>, Problem> {
    let only = which_stream(&app, body).await?;
    change(&app, &name, "skip", move |scheduler, now| scheduler.skip(now, only.as_deref())).await
}

pub(super) async fn pause(State(app): Shared, Name(name): Name) -> Result<Json<Affected>, Problem> {
    change(&app, &name, "pause", |scheduler, now| scheduler.pause(now, "paused by an operator".into()).into())
        .await
}

pub(super) async fn resume(State(app): Shared, Name(name): Name) -> Result<Json<Affected>, Problem> {
    change(&app, &name, "resume", |scheduler, _| scheduler.resume().into()).await
}

/// `None` stands for all.
async fn which_stream(app: &App, body: Body) -> Result<Option<String>, Problem> {
    match serde_json::from_slice(&app.budget.read(body).await?.0) {
        Ok(Mend { stream, all }) if stream.is_some() != all => Ok(stream),
        _ => Err(Problem::bad_request(
            "invalid_json",
            r#"say which streams: send {"stream":"NAME"} or {"all":true}"#,
        )),
    }
}

async fn change(
    app: &App,
    destination: &str,
    command: &str,
    change: impl FnOnce(&mut Scheduler, Timestamp) -> usize + Send + 'static,
) -> Result<Json<Affected>, Problem> {
    let live = app.live.load_full();
    let handle = live.destinations.get(destination).ok_or_else(|| {
        let known: Vec<_> = live.destinations.keys().collect();
        Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_destination",
            format!("there is no such destination; use one of {known:?}"),
        )
    })?;
    let affected = handle.change(change).await?;
    tracing::info!(destination, affected, "an operator ordered a {command}");
    Ok(Json(Affected { affected }))
}
