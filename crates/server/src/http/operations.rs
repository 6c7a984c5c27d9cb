//! What whoever is on call asks and orders.

use std::sync::atomic::Ordering::Relaxed;

use axum::{Json, extract::State, http::header, response::IntoResponse};
use jiff::{SignedDuration, Timestamp};
use onceward_core::{
    Duty,
    wire::{Attempts, BreakerStatus, Breakers, CloseBreaker, SecretUse, SourceStatus, Status, StuckList},
};
use onceward_store::WithheldQuery;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Order, Parameters},
};
use crate::{
    breakers::{self, Force},
    duties::{self, Reach, Request},
    metrics, stuck,
};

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
    attempts.extend(app.store.trace(which.event_id, None).await?);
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
        secrets: Vec::from_iter(live.secrets.iter().map(|it| {
            let requests = it.requests.load(Relaxed);
            SecretUse {
                requests,
                last_used: Timestamp::from_second(it.last_used.load(Relaxed)).ok().filter(|_| requests > 0),
            }
        })),
    });
    let ((destinations, one), (projections, other), (outboxes, third), _) = tokio::join!(
        duties::ask_each(
            &app,
            live.destinations.keys().map(|name| Duty::Destination(name)),
            Request::Status,
            Reach::Cluster
        ),
        duties::ask_each(
            &app,
            live.projections.keys().map(|name| Duty::Projection(name)),
            Request::Status,
            Reach::Cluster
        ),
        duties::ask_each(
            &app,
            live.outboxes.keys().map(|name| Duty::Outbox(name)),
            Request::Status,
            Reach::Cluster
        ),
        app.store.refresh(),
    );
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        epoch: app.store.epoch().to_owned(),
        position: app.store.feed().head(),
        started: app.started,
        store_error: app.store.write_error().map(|error| error.to_string()),
        reload_error: app.reload_error.lock().clone(),
        sources: sources.collect(),
        destinations,
        projections,
        outboxes,
        nodes: app.store.cluster().map(|cluster| cluster.nodes()).unwrap_or_default(),
        unattended: [one, other, third].iter().flatten().map(Duty::to_string).collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct WhichStuck {
    /// Only what holds this stream up.
    stream: Option<String>,
    /// At most, and unless given, 1000.
    limit: Option<usize>,
    /// Leave out gaps under 3 s old, which are ordinary disorder and close by themselves.
    #[serde(default)]
    lasting: bool,
}

pub(super) async fn stuck(
    State(app): Shared,
    Parameters(which): Parameters<WhichStuck>,
) -> Result<Json<StuckList>, Problem> {
    let limit = which.limit.unwrap_or(usize::MAX).clamp(1, MAX_STUCK_LISTED);
    let gaps_until = which.lasting.then(|| Timestamp::now() - SignedDuration::from_secs(3));
    let mut list =
        stuck::list(&app, WithheldQuery { limit, stream: which.stream.clone(), gaps_until }, Reach::Cluster)
            .await?;
    list.stuck.retain(|row| {
        which.stream.as_deref().zip(row.stream.as_deref()).is_none_or(|(wanted, own)| wanted == own)
    });
    list.stuck.truncate(limit);
    for row in &mut list.stuck {
        stuck::describe(&app, row).await?;
    }
    Ok(Json(list))
}

pub(super) async fn metrics(State(app): Shared) -> Result<impl IntoResponse, Problem> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&app).await))
}

pub(super) async fn breakers(State(app): Shared) -> Json<Breakers> {
    Json(Breakers { breakers: breakers::all(&app, Reach::Cluster).await })
}

pub(super) async fn open_breaker(
    State(app): Shared,
    Name(name): Name,
) -> Result<Json<BreakerStatus>, Problem> {
    breakers::force(&app, &name, Force::Open).await.map(Json)
}

pub(super) async fn close_breaker(
    State(app): Shared,
    Name(name): Name,
    Order(CloseBreaker { hold }): Order<CloseBreaker>,
) -> Result<Json<BreakerStatus>, Problem> {
    breakers::force(&app, &name, Force::Closed { hold }).await.map(Json)
}
