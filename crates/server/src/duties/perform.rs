//! Carrying a request out, on the node that does the duty.

use axum::http::StatusCode;
use onceward_core::{
    Duty, Position,
    wire::{OutboxStatus, ProjectionTrouble, Stuck, StuckKind, StuckList},
};
use onceward_delivery::{Handle, ReplayError};
use onceward_outbox::Outbox;
use onceward_projection::Projection;
use onceward_store::StoreError;
use serde_json::{Value, json};

use super::Request;
use crate::{app::App, breakers, http::Problem};

pub(super) async fn here(app: &App, duty: Duty<'_>, request: Request) -> Result<Value, Problem> {
    let (live, name) = (app.live.load_full(), duty.name());
    match duty {
        Duty::Destination(_) => {
            destination(app, name, Problem::find("destination", &live.destinations, name)?, request).await
        }
        Duty::Projection(_) => {
            projection(app, name, Problem::find("projection", &live.projections, name)?, request).await
        }
        Duty::Outbox(_) => outbox(Problem::find("outbox", &live.outboxes, name)?, request).await,
        Duty::Housekeeping => Err(unfit()),
    }
}

fn unfit() -> Problem {
    Problem::bad_request("invalid_name", "that order is not one for this kind of thing")
}

fn not_failed() -> Problem {
    Problem::new(
        StatusCode::CONFLICT,
        "not_failed",
        "it is not stopped there; `onceward stuck` lists what is",
    )
}

fn pruned(mend: &str) -> Problem {
    Problem::new(
        StatusCode::GONE,
        "pruned",
        format!("[retention] has pruned some of the events that this takes; {mend}"),
    )
}

async fn without_pruning<T>(app: &App, work: impl Future<Output = T>) -> T {
    let _suspended = app.pruning.suspend().await;
    work.await
}

fn list(stuck: Vec<Stuck>) -> Value {
    json!(StuckList { total: stuck.len(), stuck })
}

async fn destination(app: &App, name: &str, handle: &Handle, request: Request) -> Result<Value, Problem> {
    Ok(match request {
        Request::Status => json!(handle.status().await?),
        Request::Stuck(limit, stream) => json!(handle.stuck(limit, stream).await?),
        Request::Breaker(force) => json!(breakers::here(app, name, force).await?),
        Request::Retry(stream) => json!(handle.retry(stream).await?),
        Request::Skip(stream, seen) => json!(handle.skip(stream, seen).await?),
        Request::DropQuotes => {
            // So that this node has heard of the erasure before it is reported as done.
            app.store.refresh().await?;
            json!(handle.drop_quotes().await?)
        }
        Request::Pause => json!(usize::from(handle.pause().await?)),
        Request::Resume => json!(usize::from(handle.resume().await?)),
        Request::Replays => json!(handle.replays().await?),
        Request::CancelReplay(id) => json!(handle.cancel_replay(id).await?),
        Request::Replay(order) => {
            json!(without_pruning(app, handle.replay(order)).await.map_err(|error| match error {
                ReplayError::Store(StoreError::Pruned { .. }) =>
                    pruned("give a later `since`, or other types or streams"),
                ReplayError::TooMany => Problem::new(StatusCode::CONFLICT, "too_many_replays", error),
                ReplayError::Overlaps(_) => Problem::new(StatusCode::CONFLICT, "replay_overlaps", error),
                ReplayError::Stopped(stopped) => stopped.into(),
                ReplayError::Store(error) => error.into(),
            })?)
        }
        _ => return Err(unfit()),
    })
}

async fn projection(
    app: &App,
    name: &str,
    projection: &Projection,
    request: Request,
) -> Result<Value, Problem> {
    projection.settled().await;
    match request {
        Request::Status => {}
        Request::Stuck(..) => return Ok(list(projection_rows(name, projection, app.store.feed().head()))),
        Request::Rebuild => {
            let rebuild = async {
                app.store.clone().must_be_whole(projection.filter().into(), 0).await?;
                projection.rebuild().await;
                Ok(())
            };
            without_pruning(app, rebuild).await.map_err(|error| match error {
                StoreError::Pruned { .. } => pruned("its tables would lack them, so change those by hand"),
                error => error.into(),
            })?;
        }
        Request::Retry(_) if projection.retry() > 0 => {}
        Request::Retry(_) => return Err(not_failed()),
        Request::SkipEvent(position) => {
            let mut events = projection.failed_events();
            events.retain(|event| position.is_none_or(|position| position == event.position));
            match &events[..] {
                [] => return Err(not_failed()),
                [event] => projection.skip(event).await?,
                _ => {
                    return Err(Problem::new(
                        StatusCode::CONFLICT,
                        "ambiguous",
                        "its two versions are stopped at different events; say which, as `onceward stuck` shows",
                    ));
                }
            }
        }
        _ => return Err(unfit()),
    }
    Ok(json!(projection.status()))
}

fn projection_rows(name: &str, projection: &Projection, head: Position) -> Vec<Stuck> {
    let mut troubles = projection.troubles();
    troubles.dedup_by(|one, other| (&one.cause, &one.event) == (&other.cause, &other.event));
    let row = |ProjectionTrouble { since, cause, event, is_failure }| {
        let (backlog, mend) = match &event {
            Some(event) => (
                (head + 1).saturating_sub(event.position),
                format!("onceward skip --projection {name} --position {}", event.position),
            ),
            None => (projection.status().lag, format!("onceward retry --projection {name}")),
        };
        let cause =
            if is_failure { cause } else { format!("{cause}; it goes on by itself when its database does") };
        let position = event.as_ref().map(|it| it.position);
        let (stream, seq, event_id) =
            event.map_or((None, None, None), |it| (Some(it.stream), Some(it.seq), Some(it.id)));
        Stuck {
            stream,
            seq,
            event_id,
            position,
            ..Stuck::whole(StuckKind::Projection, name, since, backlog, cause, mend)
        }
    };
    troubles.into_iter().map(row).collect()
}

async fn outbox(outbox: &Outbox, request: Request) -> Result<Value, Problem> {
    match request {
        Request::Status => {}
        Request::Stuck(..) => {
            let OutboxStatus { name, trouble, trouble_since, .. } = outbox.status();
            let row = |(cause, since)| {
                Stuck::whole(
                    StuckKind::Outbox,
                    &name,
                    since,
                    0,
                    cause,
                    format!("onceward retry --outbox {name}"),
                )
            };
            return Ok(list(trouble.zip(trouble_since).map(row).into_iter().collect()));
        }
        Request::Retry(_) if outbox.retry() => {}
        Request::Retry(_) => return Err(not_failed()),
        Request::DropSlot => outbox
            .drop_slot()
            .await
            .map_err(|cause| Problem::new(StatusCode::CONFLICT, "slot_not_dropped", cause))?,
        _ => return Err(unfit()),
    }
    Ok(json!(outbox.status()))
}
