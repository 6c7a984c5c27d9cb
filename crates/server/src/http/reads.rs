//! Reading the log and its streams: at once, by long polling, or live.

use std::{io::Write, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use onceward_config::parse_duration;
use onceward_core::{API_SOURCE, Filter, Page, Pattern, wire::write_event};
use onceward_store::{Cursor, Limit, Scope};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::{
    Problem, Shared,
    extract::{Name, Parameters, invalid_query},
};
use crate::{access::Grant, app::App, live::sse};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Read {
    /// A seq or position; an SSE id, which has the epoch too; or for a stream, `snapshot`.
    pub after: Option<String>,
    pub limit: Option<usize>,
    pub wait: Option<String>,
    pub epoch: Option<String>,
    pub source: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub stream_prefix: Option<String>,
    #[schemars(skip)]
    #[serde(rename = "ticket")]
    pub _ticket: Option<String>,
}

/// A read that is allowed, from a place that exists.
pub(crate) struct Start {
    pub scope: Scope,
    pub after: u64,
    /// Where the scope ends now.
    last: u64,
    is_closed: bool,
}

impl Start {
    /// Whether the stream's terminal event is behind it.
    pub fn is_at_end(&self) -> bool {
        self.is_closed && self.after == self.last
    }
}

pub(super) fn limit(given: Option<usize>) -> Result<usize, Problem> {
    let limit = Some(given.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)).filter(|&limit| limit > 0);
    limit.ok_or_else(|| invalid_query(&format!("limit: give a number from 1 to {MAX_LIMIT}")))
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

    fn log_filter(&self, app: &App, grant: &Grant) -> Result<Filter, Problem> {
        let (mut filter, live) = (self.filter(), app.live.load_full());
        check_prefix(&filter.stream_prefix)?;
        grant.must_read(&format!("{}*", filter.stream_prefix))?;
        if let Some(unknown) =
            filter.sources.iter().find(|&name| name != API_SOURCE && !live.owners.contains(name))
        {
            return Err(invalid_query(&format!(
                "there is no source {unknown:?}; use {API_SOURCE:?}, or some of {:?}",
                live.owners
            )));
        }
        if live
            .sources
            .values()
            .any(|live| live.source.refines_types() && filter.takes_source(&live.source.name))
        {
            filter.cover_refinements();
        }
        Ok(filter)
    }

    /// Without a stream, it reads the log.
    pub async fn start(&self, app: &App, grant: &Grant, stream: Option<Arc<str>>) -> Result<Start, Problem> {
        let Some(stream) = stream else {
            app.store.refresh().await?;
            let (scope, last) = (Scope::Log(self.log_filter(app, grant)?.into()), app.store.feed().head());
            return Ok(Start { scope, after: self.cursor(app, last, None)?, last, is_closed: false });
        };
        grant.must_read(&stream)?;
        if self.filter() != Filter::default() {
            return Err(invalid_query("a stream is read whole; the filters belong to /v1/events"));
        }
        let wants_snapshot = self.after.as_deref() == Some("snapshot");
        let snapshot =
            if wants_snapshot { Some(readable_snapshot(app, &stream).await?.unwrap_or(1)) } else { None };
        let (last, is_closed) =
            app.store.stream_head(stream.clone()).await?.map_or((0, false), |head| (head.seq, head.closed));
        Ok(Start { scope: Scope::Stream(stream), after: self.cursor(app, last, snapshot)?, last, is_closed })
    }

    fn cursor(&self, app: &App, last: u64, snapshot: Option<u64>) -> Result<u64, Problem> {
        let (text, epoch) = (self.after.as_deref().unwrap_or("0"), app.store.epoch());
        let (own_epoch, number) =
            text.rsplit_once(':').map_or((None, text), |(epoch, number)| (Some(epoch), number));
        let after = snapshot.map(|seq| seq - 1).or(number.parse().ok()).ok_or_else(|| {
            invalid_query(
                "as `after` or Last-Event-ID, give a number from 0, an id that the server sent, or for a stream `snapshot`",
            )
        })?;
        if own_epoch.into_iter().chain(self.epoch.as_deref()).any(|theirs| theirs != epoch) {
            let detail =
                "the cursor is from another history of the log; drop what was built from it, and read from 0";
            return Err(Problem::new(StatusCode::GONE, "wrong_epoch", detail).with("epoch", epoch));
        }
        if after > last {
            let detail = format!(
                "the cursor (`after` or Last-Event-ID) is {after}, and the last event is {last}; it is from another store or stream"
            );
            return Err(Problem::new(StatusCode::CONFLICT, "cursor_ahead", detail).with("last", last));
        }
        Ok(after)
    }
}

/// The latest snapshot is found as soon as it commits, a moment before readers can see it.
async fn readable_snapshot(app: &App, stream: &Arc<str>) -> Result<Option<u64>, Problem> {
    let Some(seq) = app.store.latest_snapshot(stream.clone()).await? else { return Ok(None) };
    let mut cursor = Cursor::new(app.store.clone(), Scope::Stream(stream.clone()), seq - 1);
    cursor.next(Limit { events: 1, bytes: MAX_PAGE_BYTES }).await?;
    Ok(Some(seq))
}

pub(super) fn check_prefix(prefix: &str) -> Result<(), Problem> {
    let mend = "stream_prefix is plain text, not a pattern; leave the * out";
    if prefix.ends_with('*') { Err(invalid_query(mend)) } else { Ok(()) }
}

pub(super) async fn log(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Parameters(read): Parameters<Read>,
    head: Parts,
) -> Result<Response, Problem> {
    answer(&app, grant, None, read, &head).await
}

pub(super) async fn stream(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Name(stream): Name,
    Parameters(read): Parameters<Read>,
    head: Parts,
) -> Result<Response, Problem> {
    answer(&app, grant, Some(stream), read, &head).await
}

async fn answer(
    app: &App,
    grant: Grant,
    stream: Option<Arc<str>>,
    mut read: Read,
    head: &Parts,
) -> Result<Response, Problem> {
    if sse::is_wanted(head) {
        read.after = sse::last_event_id(head).or(read.after);
        let start = read.start(app, &grant, stream).await?;
        if start.after < start.last {
            // Only a status stops an EventSource from coming back.
            Cursor::whole(app.store.clone(), start.scope.clone(), start.after)
                .read(Limit { events: 1, bytes: 0 })
                .await?;
        }
        return sse::respond(app, &grant, start, head.version);
    }
    let start = read.start(app, &grant, stream).await?;
    let mut page = poll(app, &grant, &start, &read).await?;
    let is_stream = matches!(start.scope, Scope::Stream(_));
    page.more &= !is_stream || page.next != start.last;
    let closed =
        is_stream.then(|| page.events.last().map_or(start.is_closed, |event| event.content.terminal));
    Ok(respond(app, &page, closed))
}

async fn poll(app: &App, grant: &Grant, start: &Start, read: &Read) -> Result<Page, Problem> {
    let limit = Limit { events: limit(read.limit)?, bytes: MAX_PAGE_BYTES };
    let wait = read
        .wait
        .as_deref()
        .map(parse_duration)
        .transpose()
        .map_err(|cause| invalid_query(&format!("wait: {cause}")))?;
    let mut cursor = Cursor::whole(app.store.clone(), start.scope.clone(), start.after);
    let mut page = cursor.read(limit).await?;
    if let Some(wait) = wait.filter(|_| !start.is_closed && page.events.is_empty()) {
        let until_events = async {
            while page.events.is_empty() {
                page = cursor.next(limit).await?;
            }
            Ok::<_, Problem>(())
        };
        let wait = wait.min(MAX_WAIT).min(grant.time_left());
        if let Some(Ok(waited)) = grant.token.revoked.run_until_cancelled(timeout(wait, until_events)).await {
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
