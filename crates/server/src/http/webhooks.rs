//! `POST /in/{source}`

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use jiff::Timestamp;
use onceward_core::{
    Outcome, Receipt,
    trace::{Arrival, Authenticity, TraceEntry, TraceResult},
};
use onceward_ingest::{Received, Refused};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Budget, Problem, Shared, body::Share};
use crate::app::{App, LiveSource};

#[derive(Serialize, JsonSchema)]
pub(super) struct Accepted {
    signature: Authenticity,
    #[serde(flatten)]
    receipt: Receipt,
    /// For a batch: each of its events, of which the members above tell the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<Vec<Receipt>>,
}

/// Anyone can send a body that inflates a thousandfold, before its signature is known.
const MAX_INFLATION: usize = 100;

pub(super) async fn receive(State(app): Shared, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let name = head.uri.path().strip_prefix("/in/").unwrap_or_default().trim_end_matches('/');
    let live = app.live.load().sources.get(name).cloned().ok_or_else(|| {
        let detail = "there is no source of that name; check the URL against the [sources.NAME] sections";
        Problem::new(StatusCode::NOT_FOUND, "unknown_source", detail)
    })?;
    let is_get = head.method != Method::POST;
    if is_get && !live.source.takes_get() {
        let refusal =
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this source takes only POST");
        return Err(refusal.with_header(header::ALLOW, "POST"));
    }
    let (body, _share) = app.budget.read(body).await.inspect_err(|problem| {
        record(&app, &live, None, problem.detail().to_owned(), None);
    })?;
    let now = Timestamp::now();
    let receive = |decoded| {
        let (query, headers, body) = (head.uri.query().unwrap_or_default(), &head.headers, body.clone());
        live.source.receive(onceward_ingest::Request { is_get, query, headers, body, decoded }, now)
    };
    let verify = || receive(None).map(drop).map_err(|refused| refuse(&app, &live, not_decoded(refused)));
    let (decoded, _its_share) = decode(&app.budget, &head.headers, &body, verify)?.unzip();
    let webhooks = match receive(decoded).map_err(|refused| refuse(&app, &live, refused))? {
        Received::Events(webhooks) => webhooks,
        Received::Handshake(kind, text) => {
            return Ok(([(header::CONTENT_TYPE, kind), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
                .into_response());
        }
    };
    // Twilio reads the answer as instructions for the call or the message.
    let wants_twiml = head
        .headers
        .get(header::USER_AGENT)
        .is_some_and(|agent| agent.as_bytes().starts_with(b"TwilioProxy"));
    // The headers borrow the connection's buffer, which can be used again once they are gone.
    drop((head, body));

    let Arrival { secret, note } = webhooks[0].arrival.clone();
    if let Some(secret) = secret.map(|number| &live.secrets[number as usize - 1]) {
        secret.requests.fetch_add(1, Relaxed);
        secret.last_used.store(now.as_second(), Relaxed);
    }
    let receipts = app.store.ingest_all(webhooks).await?;
    receipts.iter().for_each(|receipt| count(&live, receipt, note.as_deref(), now));
    let signature = if secret.is_some() { Authenticity::Valid } else { Authenticity::Unchecked };
    let accepted = Accepted {
        signature,
        receipt: receipts[0].clone(),
        events: live.source.scheme().conventions.comes_in_batches.then_some(receipts),
    };
    Ok(if wants_twiml {
        ([(header::CONTENT_TYPE, "text/xml")], "<Response/>").into_response()
    } else {
        Json(accepted).into_response()
    })
}

/// `None` for a body that is kept as it came: one with no encoding, or one that cannot be decoded.
fn decode<'a>(
    budget: &'a Budget,
    headers: &HeaderMap,
    body: &[u8],
    verify: impl FnOnce() -> Result<(), Problem>,
) -> Result<Option<(Bytes, Share<'a>)>, Problem> {
    let decoded = match budget.decode(headers, body, MAX_INFLATION) {
        // Once the bytes as they came are known to be genuine, they may inflate as far as any body may.
        Err(problem) if !problem.is_passing() => {
            verify()?;
            budget.decode(headers, body, usize::MAX)
        }
        decoded => decoded,
    };
    decoded.or_else(|problem| if problem.is_passing() { Err(problem) } else { Ok(None) })
}

fn not_decoded(refused: Refused) -> Refused {
    let cause = format!(
        "{}; and it was not decoded, being damaged or over {MAX_INFLATION} times its size",
        refused.cause
    );
    Refused { cause, ..refused }
}

fn count(live: &LiveSource, receipt: &Receipt, note: Option<&str>, now: Timestamp) {
    let (counter, message) = match receipt.outcome {
        Outcome::New => (&live.activity.new, "stored"),
        Outcome::Duplicate => (&live.activity.duplicate, "duplicate"),
        Outcome::Held => (&live.activity.held, "held until the events before it come"),
        Outcome::SetAside => (&live.activity.set_aside, "set aside; see `onceward stuck`"),
    };
    counter.fetch_add(1, Relaxed);
    let (stream, seq) = (&*receipt.stream, receipt.seq);
    live.activity.stored_lines.admit(now, |omitted| tracing::info!(stream, seq, note, omitted, "{message}"));
}

/// Some providers never send again, so every request that is turned away leaves a mark.
fn record(
    app: &App,
    live: &LiveSource,
    signature: Option<Authenticity>,
    cause: String,
    claimed_id: Option<String>,
) {
    let (source, now) = (&live.source.name, Timestamp::now());
    live.activity.refused.fetch_add(1, Relaxed);
    live.activity.refused_lines.admit(now, |omitted| tracing::warn!(%source, omitted, "refused: {cause}"));
    let entry = TraceEntry::new(now, TraceResult::Refused, source.clone(), claimed_id);
    app.refusals.record(TraceEntry { signature, cause: Some(cause), ..entry });
}

/// The cause goes to the trace and the log. A forger learns only the verdict.
fn refuse(app: &App, live: &LiveSource, Refused { signature, cause, claimed_id }: Refused) -> Problem {
    record(app, live, Some(signature), cause, claimed_id);
    let (code, detail) = match signature {
        Authenticity::Missing => ("signature_missing", "the request is not signed"),
        Authenticity::Stale => ("signature_stale", "the signed time is outside the window"),
        _ => ("signature_invalid", "the signature does not match"),
    };
    Problem::new(StatusCode::UNAUTHORIZED, code, format!("{detail}; the gateway's log says more"))
        .with("signature", signature)
}
