//! `POST /in/{source}`

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use jiff::Timestamp;
use onceward_core::{
    Outcome, Receipt,
    trace::{Authenticity, TraceEntry, TraceResult},
};
use onceward_ingest::Refused;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Problem, Shared};
use crate::app::{App, LiveSource};

#[derive(Serialize, JsonSchema)]
pub(super) struct Accepted {
    signature: Authenticity,
    #[serde(flatten)]
    receipt: Receipt,
}

pub(super) async fn receive(State(app): Shared, request: Request) -> Result<Json<Accepted>, Problem> {
    let (head, body) = request.into_parts();
    let name = head.uri.path().strip_prefix("/in/").unwrap_or_default().trim_end_matches('/');
    let live = app.live.load().sources.get(name).cloned().ok_or_else(|| {
        let detail = "there is no source of that name; check the URL against the [sources.NAME] sections";
        Problem::new(StatusCode::NOT_FOUND, "unknown_source", detail)
    })?;
    let (body, _share) = app.budget.read(body).await.inspect_err(|problem| {
        record(&app, &live, None, problem.detail().to_owned(), None);
    })?;
    let now = Timestamp::now();
    let webhook =
        live.source.receive(&head.headers, body, now).map_err(|refused| refuse(&app, &live, refused))?;
    // The headers borrow the connection's buffer, which can be used again once they are gone.
    drop(head);

    if let Some(secret) = webhook.arrival.secret.map(|number| &live.secrets[number as usize - 1]) {
        secret.requests.fetch_add(1, Relaxed);
        secret.last_used.store(now.as_second(), Relaxed);
    }
    let note = webhook.arrival.note.clone();
    let receipt = app.store.ingest(webhook).await?;
    let (counter, message) = match receipt.outcome {
        Outcome::New => (&live.activity.new, "stored"),
        Outcome::Duplicate => (&live.activity.duplicate, "duplicate"),
        Outcome::Held => (&live.activity.held, "held until the events before it come"),
        Outcome::SetAside => (&live.activity.set_aside, "set aside; see `onceward stuck`"),
    };
    counter.fetch_add(1, Relaxed);
    let (stream, seq) = (&*receipt.stream, receipt.seq);
    live.activity.stored_lines.admit(now, |omitted| tracing::info!(stream, seq, note, omitted, "{message}"));
    Ok(Json(Accepted { signature: Authenticity::Valid, receipt }))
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
        Authenticity::Invalid | Authenticity::Valid => ("signature_invalid", "the signature does not match"),
    };
    Problem::new(StatusCode::UNAUTHORIZED, code, format!("{detail}; the gateway's log says more"))
        .with("signature", signature)
}
