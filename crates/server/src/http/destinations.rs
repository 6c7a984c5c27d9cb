//! Orders to one destination.

use axum::{Json, extract::State, http::StatusCode};
use onceward_core::{
    Duty, Position,
    wire::{Affected, DeadLetters, Mend},
};
use onceward_delivery::BREAKERS;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Order, Parameters},
};
use crate::{
    app::App,
    duties::{self, Request},
    stuck,
};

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
    order(&app, "retry", &name, Request::Retry(which_stream(mend)?)).await
}

pub(super) async fn skip(State(app): Shared, Name(name): Name, Order(mend): Order<Mend>) -> Answer {
    let seen = mend.seen.clone();
    order(&app, "skip", &name, Request::Skip(which_stream(mend)?, seen)).await
}

pub(super) async fn pause(State(app): Shared, Name(name): Name) -> Answer {
    order(&app, "pause", &name, Request::Pause).await
}

pub(super) async fn resume(State(app): Shared, Name(name): Name) -> Answer {
    order(&app, "resume", &name, Request::Resume).await
}

pub(super) async fn forget(State(app): Shared, Name(name): Name) -> Answer {
    if stuck::is_configured(&app, &name) {
        let detail = "the destination is in the configuration; remove it and reload first, on every node";
        return Err(Problem::new(StatusCode::CONFLICT, "still_configured", detail));
    }
    if !app.orphans.forget(&*app.store, &name).await? {
        let detail = "no removed destination has that name; `onceward stuck` lists those with a backlog";
        return Err(Problem::new(StatusCode::NOT_FOUND, "unknown_destination", detail));
    }
    BREAKERS.remove(&*app.store, &name).await?;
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
        Problem::find("destination", &app.live.load().destinations, &name)?;
    }
    Ok(Json(page))
}

async fn order(app: &App, command: &str, name: &str, request: Request) -> Answer {
    done(command, name, duties::ask(app, Duty::Destination(name), request).await?)
}

/// `None` stands for all.
fn which_stream(Mend { stream, all, .. }: Mend) -> Result<Option<String>, Problem> {
    let unclear = || {
        Problem::bad_request("invalid_json", r#"say which streams: send {"stream":"NAME"} or {"all":true}"#)
    };
    (stream.is_some() != all).then_some(stream).ok_or_else(unclear)
}

fn done(command: &str, destination: &str, affected: usize) -> Answer {
    tracing::info!(destination, affected, "an operator ordered a {command}");
    Ok(Json(Affected { affected }))
}
