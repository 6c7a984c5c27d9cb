//! Queries, and orders to a projection.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Extension, Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use onceward_config::parse_duration;
use onceward_core::{Duty, Position, wire::ProjectionStatus};
use onceward_projection::{QueryError, Rows};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Parameters, invalid_query},
};
use crate::{
    access::Grant,
    duties::{self, Request},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Every other parameter is the query's own.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Freshness {
    /// Answer only once the event at this position has been applied.
    #[serde(default)]
    min_position: Position,
    /// How long to wait for that: 10 s unless given, and at most 60 s.
    wait: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichEvent {
    /// For a skip: it is refused unless a version is stopped at this position.
    position: Option<Position>,
}

pub(super) async fn status(State(app): Shared, Name(name): Name) -> Result<Json<ProjectionStatus>, Problem> {
    duties::ask(&app, Duty::Projection(&name), Request::Status).await.map(Json)
}

pub(super) async fn order(
    State(app): Shared,
    Name((name, order)): Name<(String, String)>,
    Parameters(which): Parameters<WhichEvent>,
) -> Result<Json<ProjectionStatus>, Problem> {
    let request = match &*order {
        "rebuild" => Request::Rebuild,
        "retry" => Request::Retry(None),
        "skip" => Request::SkipEvent(which.position),
        _ => {
            return Err(Problem::bad_request(
                "invalid_name",
                "a POST here is to rebuild, retry or skip; a query is a GET",
            ));
        }
    };
    let status = duties::ask(&app, Duty::Projection(&name), request).await?;
    tracing::info!(projection = name, "an operator ordered a {order}");
    Ok(Json(status))
}

pub(super) async fn query(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Name((name, query)): Name<(String, String)>,
    Parameters(Freshness { min_position, wait }): Parameters<Freshness>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Result<impl IntoResponse, Problem> {
    grant.must_query(&name, &query)?;
    let projection = Problem::find("projection", &app.live.load().projections, &name)?.clone();
    if min_position > app.store.feed().head() {
        app.store.refresh().await?;
    }
    let last = app.store.feed().head();
    if min_position > last {
        let detail = format!(
            "`min_position` is {min_position}, and the last event is {last}; it is from another store"
        );
        return Err(Problem::new(StatusCode::CONFLICT, "cursor_ahead", detail).with("last", last));
    }
    let wait = wait
        .as_deref()
        .map_or(Ok(DEFAULT_WAIT), parse_duration)
        .map_err(|cause| invalid_query(&format!("wait: {cause}")))?;
    let mut arguments = BTreeMap::new();
    for (name, value) in pairs.into_iter().filter(|(name, _)| name != "min_position" && name != "wait") {
        if arguments.insert(name, value).is_some() {
            return Err(invalid_query("a parameter is given twice"));
        }
    }
    let answered = app
        .stopping
        .run_until_cancelled(projection.query(&query, arguments, min_position, wait.min(MAX_WAIT)))
        .await;
    let Rows { rows, position } =
        answered.ok_or(onceward_delivery::Stopped)?.map_err(|error| match &error {
            QueryError::Unknown(_) => Problem::new(StatusCode::NOT_FOUND, "unknown_query", error),
            QueryError::Argument(cause) => invalid_query(cause),
            QueryError::OverLimit(..) => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "over_limit", error),
            QueryError::Sql(_) => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "query_failed", error),
            // The cause may quote another stream's data, or name the database's user.
            QueryError::Stopped(_) => Problem::new(
                StatusCode::CONFLICT,
                "projection_failed",
                "the projection has stopped; `onceward stuck` says why",
            ),
            QueryError::Behind => Problem::unavailable("projection_behind", error),
            QueryError::Unavailable(_) if grant.must_be_admin().is_ok() => {
                Problem::unavailable("database_unavailable", error)
            }
            QueryError::Unavailable(_) => {
                Problem::unavailable("database_unavailable", "its database is busy or away; try again")
            }
        })?;
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        format!(r#"{{"rows":[{}],"position":{position}}}"#, rows.join(",")),
    ))
}
