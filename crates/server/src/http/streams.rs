//! Streams as a whole: finding them, releasing them, and tickets to read them.

use std::time::Duration;

use axum::{Extension, Json, extract::State, http::StatusCode};
use jiff::Timestamp;
use onceward_config::parse_duration;
use onceward_core::{
    later,
    sequence::Release,
    wire::{Affected, ReleaseOrder, StreamInfo, StreamList, Ticket, TicketOrder},
};
use onceward_store::{StreamQuery, WithheldQuery};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Shared,
    extract::{Name, Order, Parameters, invalid_query},
    reads::limit,
};
use crate::access::Grant;

const DEFAULT_TTL: Duration = Duration::from_hours(1);
const MAX_TTL: Duration = Duration::from_hours(7 * 24);
/// It travels in URLs, which proxies cut at about 8 KiB.
const MAX_TICKET_BYTES: usize = 6000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Which {
    open: Option<bool>,
    /// Only streams that have had no event for this long.
    idle: Option<String>,
    stream_prefix: String,
    after: String,
    limit: Option<usize>,
    #[schemars(skip)]
    #[serde(rename = "ticket")]
    _ticket: Option<String>,
}

pub(super) async fn head(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Name(stream): Name,
) -> Result<Json<StreamInfo>, Problem> {
    grant.must_read(&stream)?;
    let head = app.store.stream_head(stream.clone()).await?.ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_stream",
            "the stream has no events; append its first with expected_seq=0",
        )
    })?;
    Ok(Json(StreamInfo {
        stream: stream.to_string(),
        seq: head.seq,
        closed: head.closed,
        last_time: head.last_time,
    }))
}

pub(super) async fn list(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Parameters(which): Parameters<Which>,
) -> Result<Json<StreamList>, Problem> {
    super::reads::check_prefix(&which.stream_prefix)?;
    let idle = which
        .idle
        .as_deref()
        .map(parse_duration)
        .transpose()
        .map_err(|cause| invalid_query(&format!("idle: {cause}")))?;
    let query = StreamQuery {
        prefix: which.stream_prefix,
        after: which.after,
        closed: which.open.map(|open| !open),
        idle_since: idle.and_then(|idle| Timestamp::now().checked_sub(idle).ok()),
        visible: grant
            .readable()
            .iter()
            .filter(|streams| grant.must_read(streams.as_str()).is_ok())
            .cloned()
            .collect(),
        limit: limit(which.limit)?,
    };
    Ok(Json(app.store.streams(query).await?))
}

pub(super) async fn ticket(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Order(order): Order<TicketOrder>,
) -> Result<Json<Ticket>, Problem> {
    let invalid = |detail: &str| Problem::bad_request("invalid_json", detail);
    let ttl = order
        .ttl
        .as_deref()
        .map_or(Ok(DEFAULT_TTL), parse_duration)
        .map_err(|cause| invalid(&format!("ttl: {cause}")))?;
    if ttl.is_zero() || ttl > MAX_TTL {
        return Err(invalid("give a `ttl` from 1s to 7d"));
    } else if order.read.is_empty() {
        return Err(invalid("name at least one stream in `read`"));
    }
    let expires = later(Timestamp::now(), ttl);
    let ticket = app.tickets.issue(&grant, order.read, expires)?;
    let too_long = "the ticket would not fit in a URL; name fewer streams, or use a * pattern";
    (ticket.len() <= MAX_TICKET_BYTES)
        .then_some(Json(Ticket { ticket, expires }))
        .ok_or_else(|| invalid(too_long))
}

pub(super) async fn release(
    State(app): Shared,
    Name(stream): Name,
    Order(order): Order<ReleaseOrder>,
) -> Result<Json<Affected>, Problem> {
    let release = match (order.skip_gap, order.deliver_aside, order.dismiss_aside) {
        (true, false, false) => Release::SkipGap,
        (false, true, false) => Release::DeliverAside,
        (false, false, true) => Release::DismissAside,
        _ => {
            return Err(Problem::bad_request(
                "invalid_json",
                "set one of skip_gap, deliver_aside and dismiss_aside to true",
            ));
        }
    };
    if let Some(seen) = order.seen {
        let (waiting, _) = app
            .store
            .withheld(WithheldQuery { stream: Some(stream.to_string()), ..WithheldQuery::first(2) })
            .await?;
        if waiting.iter().all(|it| crate::stuck::mark(it) != seen) {
            return Ok(Json(Affected { affected: 0 }));
        }
    }
    let affected = app.store.release(stream.clone(), release).await? as usize;
    tracing::info!(stream = &*stream, affected, ?release, "an operator ordered a release");
    Ok(Json(Affected { affected }))
}
