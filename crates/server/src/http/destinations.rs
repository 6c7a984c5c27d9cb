//! Orders to one destination.

use axum::{Json, extract::State, http::StatusCode};
use onceward_core::{
    Position,
    wire::{Affected, DeadLetters, Mend},
};
use onceward_delivery::Handle;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Order, Parameters},
};
use crate::app::App;

type Answer = Result<Json<Affected>, Problem>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    #[serde(default)]
    after: Position,
    /// 100 unless given, and at most 1000.
    limit: Option<usize>,
}

pub(super) async fn retry(State(app): Shared, Name(name): Name, Order(mend): Order<Mend>) -> Answer {
    done("retry", &name, handle(&app, &name)?.retry(which_stream(mend)?).await?)
}

pub(super) async fn skip(State(app): Shared, Name(name): Name, Order(mend): Order<Mend>) -> Answer {
    done("skip", &name, handle(&app, &name)?.skip(which_stream(mend)?).await?)
}

pub(super) async fn pause(State(app): Shared, Name(name): Name) -> Answer {
    done("pause", &name, handle(&app, &name)?.pause().await?.into())
}

pub(super) async fn resume(State(app): Shared, Name(name): Name) -> Answer {
    done("resume", &name, handle(&app, &name)?.resume().await?.into())
}

pub(super) async fn forget(State(app): Shared, Name(name): Name) -> Answer {
    if app.live.load().destinations.contains_key(&name) {
        let detail = "the destination is in the configuration; remove it and reload first";
        return Err(Problem::new(StatusCode::CONFLICT, "still_configured", detail));
    }
    if !app.orphans.forget(&*app.store, &name).await? {
        let detail = "no removed destination has that name; `onceward stuck` lists those with a backlog";
        return Err(Problem::new(StatusCode::NOT_FOUND, "unknown_destination", detail));
    }
    crate::breakers::NOTES.remove(&*app.store, &name).await?;
    done("forget", &name, 1)
}

pub(super) async fn dead_letters(
    State(app): Shared,
    Name(name): Name,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<DeadLetters>, Problem> {
    let page = app.store.dead_letters(name.clone(), paging.after, super::reads::limit(paging.limit)?).await?;
    // One that has left the configuration may still have some.
    if page.total == 0 {
        handle(&app, &name)?;
    }
    Ok(Json(page))
}

pub(super) fn handle(app: &App, destination: &str) -> Result<Handle, Problem> {
    let live = app.live.load();
    live.destinations.get(destination).cloned().ok_or_else(|| {
        let detail = format!(
            "there is no such destination; use one of {:?}",
            Vec::from_iter(live.destinations.keys())
        );
        Problem::new(StatusCode::NOT_FOUND, "unknown_destination", detail)
    })
}

/// `None` stands for all.
fn which_stream(Mend { stream, all }: Mend) -> Result<Option<String>, Problem> {
    let unclear = || {
        Problem::bad_request("invalid_json", r#"say which streams: send {"stream":"NAME"} or {"all":true}"#)
    };
    (stream.is_some() != all).then_some(stream).ok_or_else(unclear)
}

fn done(command: &str, destination: &str, affected: usize) -> Answer {
    tracing::info!(destination, affected, "an operator ordered a {command}");
    Ok(Json(Affected { affected }))
}
