//! `POST /v1/streams/{stream}/events` and `POST /v1/append`

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use onceward_core::{
    Outcome, Position, Seq,
    append::{Conflict, InvalidAppend, Reason, StreamAppend, parse_cloudevents, parse_multi, parse_single},
    rules::{Appended, Placed},
};
use percent_encoding::percent_decode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Problem, Shared,
    extract::{Name, Parameters},
};
use crate::{access::Grant, app::App};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Condition {
    expected_seq: Option<Seq>,
}

/// So that an `expected_seq` put in the wrong place is refused, and not ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParameters {}

#[derive(Serialize, JsonSchema)]
pub(super) struct StreamAnswer<'a> {
    stream: &'a str,
    events: Vec<EventAnswer<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct EventAnswer<'a> {
    id: &'a str,
    seq: Seq,
    position: Position,
    outcome: Outcome,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StreamsAnswer<'a> {
    streams: Vec<StreamAnswer<'a>>,
}

pub(super) async fn to_stream(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    Name(stream): Name,
    Parameters(Condition { expected_seq }): Parameters<Condition>,
    request: Request,
) -> Result<Response, Problem> {
    let parse = |headers: &HeaderMap, body: &[u8]| {
        let content_type =
            headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let attribute = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((
                name.as_str().strip_prefix("ce-")?.into(),
                percent_decode(value.as_bytes()).decode_utf8_lossy().into(),
            ))
        };
        parse_cloudevents(
            &stream,
            expected_seq,
            content_type,
            headers.iter().filter_map(attribute).collect(),
            body,
        )
        .unwrap_or_else(|| parse_single(stream.clone(), expected_seq, body))
    };
    let appended = append(&app, &grant, request, parse).await?;
    Ok(Json(answer(&appended.events, appended.outcome)).into_response())
}

pub(super) async fn to_streams(
    State(app): Shared,
    Extension(grant): Extension<Grant>,
    _: Parameters<NoParameters>,
    request: Request,
) -> Result<Response, Problem> {
    let Appended { events, outcome } = append(&app, &grant, request, |_, body| parse_multi(body)).await?;
    let streams = events
        .chunk_by(|one, next| one.stream == next.stream)
        .map(|events| answer(events, outcome))
        .collect();
    Ok(Json(StreamsAnswer { streams }).into_response())
}

async fn append(
    app: &App,
    grant: &Grant,
    request: Request,
    parse: impl FnOnce(&HeaderMap, &[u8]) -> Result<Vec<StreamAppend>, InvalidAppend>,
) -> Result<Appended, Problem> {
    let (head, body) = request.into_parts();
    let (body, _share) = app.budget.read(body).await?;
    let turn = app.budget.turn_to_parse(&head.headers, &body).await;
    let (decoded, _its_share) = app.budget.decode(&head.headers, &body, usize::MAX)?.unzip();
    let appends = parse(&head.headers, &decoded.unwrap_or(body))?;
    drop((head, turn));
    for StreamAppend { stream, .. } in &appends {
        grant.must_append(stream)?;
        if let Some((source, _)) =
            stream.split_once(':').filter(|(prefix, _)| app.live.load().owners.contains(*prefix))
        {
            return Err(owned(stream, source));
        }
    }
    Ok(app.store.append(appends).await??)
}

fn answer(events: &[Placed], outcome: Outcome) -> StreamAnswer<'_> {
    let answers = events.iter().map(|event| EventAnswer {
        id: &event.id,
        seq: event.seq,
        position: event.position,
        outcome,
    });
    StreamAnswer { stream: &events[0].stream, events: answers.collect() }
}

fn owned(stream: &str, source: &str) -> Problem {
    let detail = format!("streams that start with {source}: belong to that source; append to another name");
    Problem::new(StatusCode::FORBIDDEN, "stream_owned", detail).with("stream", stream)
}

impl From<InvalidAppend> for Problem {
    fn from(invalid: InvalidAppend) -> Self {
        match invalid {
            InvalidAppend::Json(cause) => {
                Self::bad_request("invalid_json", format!("the body is not UTF-8 JSON: {cause}"))
            }
            InvalidAppend::Event(cause) => Self::bad_request("invalid_event", cause),
        }
    }
}

impl From<Conflict> for Problem {
    fn from(Conflict { stream, last_seq, reason }: Conflict) -> Self {
        let (code, detail) = match reason {
            Reason::Owned { source } => return owned(&stream, &source),
            Reason::WrongSeq { expected } => (
                "wrong_seq",
                format!(
                    "the stream is at seq {last_seq}, not {expected}; read what is new, and decide again"
                ),
            ),
            Reason::Closed => {
                ("closed", format!("the stream ended with seq {last_seq}, and takes nothing more"))
            }
            Reason::AfterTerminal { id } => {
                ("closed", format!("{id:?} follows a terminal event; put that one last"))
            }
            Reason::OtherContent { id } => {
                ("id_reused", format!("{id:?} is stored with other content; give this event a new id"))
            }
            Reason::TwiceInBatch { id } => {
                ("id_reused", format!("{id:?} is in the batch twice; give each event its own id"))
            }
            Reason::PartialOverlap { id } => (
                "id_reused",
                format!(
                    "{id:?} is stored and others of the batch are not; repeat a batch whole, or send only the new"
                ),
            ),
        };
        Self::new(StatusCode::CONFLICT, code, detail).with("stream", stream).with("last_seq", last_seq)
    }
}
