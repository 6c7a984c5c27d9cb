//! Reading the log and its streams, at once or by long polling.

use std::{io::Write, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use onceward_config::parse_duration;
use onceward_core::{
    API_SOURCE, Filter, Page, Pattern, Seq,
    wire::{Time, write_event},
};
use onceward_store::{Cursor, Limit, Scope};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Problem, Shared,
    extract::{Name, Parameters, invalid_query},
};
use crate::app::App;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    #[serde(default)]
    after: u64,
    limit: Option<usize>,
    wait: Option<String>,
    epoch: Option<String>,
    source: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    stream_prefix: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "StreamHead")]
pub(super) struct Head {
    seq: Seq,
    closed: bool,
    #[schemars(with = "Time")]
    last_time: Timestamp,
}

impl Read {
    fn filter(&self) -> Filter {
        fn listed(text: Option<&String>) -> impl Iterator<Item = &str> {
            text.into_iter().flat_map(|text| text.split(',')).map(str::trim).filter(|item| !item.is_empty())
        }
        Filter {
            sources: listed(self.source.as_ref()).map(str::to_owned).collect(),
            types: listed(self.kind.as_ref()).map(Pattern::new).collect(),
            stream_prefix: self.stream_prefix.clone().unwrap_or_default(),
            selection: None,
        }
    }
}

pub(super) async fn log(State(app): Shared, Parameters(read): Parameters<Read>) -> Result<Response, Problem> {
    let (mut filter, live) = (read.filter(), app.live.load_full());
    if let Some(unknown) =
        filter.sources.iter().find(|&name| name != API_SOURCE && !live.owners.contains(name))
    {
        return Err(invalid_query(&format!(
            "there is no source {unknown:?}; use {API_SOURCE:?}, or some of {:?}",
            live.owners
        )));
    }
    if live.sources.values().any(|live| live.source.refines_types() && filter.takes_source(&live.source.name))
    {
        filter.cover_refinements();
    }
    let page = poll(&app, Scope::Log(Arc::new(filter)), &read, app.store.feed().head(), true).await?;
    Ok(respond(&app, &page, None))
}

pub(super) async fn stream(
    State(app): Shared,
    Name(stream): Name,
    Parameters(read): Parameters<Read>,
) -> Result<Response, Problem> {
    if read.filter() != Filter::default() {
        return Err(invalid_query("a stream is read whole; the filters belong to /v1/events"));
    }
    let (last, closed) =
        app.store.stream_head(stream.clone()).await?.map_or((0, false), |head| (head.seq, head.closed));
    let mut page = poll(&app, Scope::Stream(stream), &read, last, !closed).await?;
    page.more &= page.next != last;
    let ended = page.events.last().map_or(closed, |event| event.content.terminal);
    Ok(respond(&app, &page, Some(ended)))
}

pub(super) async fn stream_head(State(app): Shared, Name(stream): Name) -> Result<Json<Head>, Problem> {
    let head = app.store.stream_head(stream).await?.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_stream",
            "the stream has no events; append its first with expected_seq=0",
        )
    })?;
    Ok(Json(Head { seq: head.seq, closed: head.closed, last_time: head.last_time }))
}

/// `last` is where the scope ends now.
async fn poll(app: &App, scope: Scope, read: &Read, last: u64, can_grow: bool) -> Result<Page, Problem> {
    let epoch = app.store.epoch();
    if read.epoch.as_ref().is_some_and(|theirs| theirs != epoch) {
        let detail =
            "the cursor is from another history of the log; drop what was built from it, and read from 0";
        return Err(Problem::new(StatusCode::GONE, "wrong_epoch", detail).with("epoch", epoch));
    }
    if read.after > last {
        let detail = format!(
            "`after` is {}, and the last event is {last}; the cursor is from another store or stream",
            read.after
        );
        return Err(Problem::new(StatusCode::CONFLICT, "cursor_ahead", detail).with("last", last));
    }
    let limit = match read.limit.unwrap_or(DEFAULT_LIMIT) {
        0 => return Err(invalid_query(&format!("limit: give a number from 1 to {MAX_LIMIT}"))),
        events => Limit { events: events.min(MAX_LIMIT), bytes: MAX_PAGE_BYTES },
    };
    let wait = read
        .wait
        .as_deref()
        .map(parse_duration)
        .transpose()
        .map_err(|cause| invalid_query(&format!("wait: {cause}")))?;

    let mut cursor = Cursor::new(app.store.clone(), scope, read.after);
    let mut page = cursor.read(limit).await?;
    if let Some(wait) = wait.filter(|_| can_grow && page.events.is_empty()) {
        let until_events = async {
            while page.events.is_empty() {
                page = cursor.next(limit).await?;
            }
            Ok::<_, Problem>(())
        };
        if let Some(Ok(waited)) =
            app.stopping.run_until_cancelled(timeout(wait.min(MAX_WAIT), until_events)).await
        {
            waited?;
        }
    }
    Ok(page)
}

fn respond(app: &App, page: &Page, closed: Option<bool>) -> Response {
    let mut body =
        Vec::with_capacity(page.events.iter().map(|event| event.weight() + 64).sum::<usize>() + 128);
    body.extend_from_slice(br#"{"events":["#);
    for (index, event) in page.events.iter().enumerate() {
        if index > 0 {
            body.push(b',');
        }
        write_event(event, &mut body);
    }
    let closed = closed.map(|closed| format!(r#","closed":{closed}"#)).unwrap_or_default();
    _ = write!(
        body,
        r#"],"next":{},"more":{}{closed},"epoch":{}}}"#,
        page.next,
        page.more,
        json!(app.store.epoch())
    );
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
