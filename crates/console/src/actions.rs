//! What the buttons do: each is one operation of the API.

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
};
use jiff::{civil::DateTime, tz::Offset};
use onceward_core::wire::{Affected, Replay, ReplayOrder};
use serde_json::{Value, json};

use crate::{
    api::{Api, Refusal},
    session::{Fields, NOTICE, Visit, is_from_elsewhere, set_cookie},
    text::{Count, Text},
};

pub async fn perform(visit: Visit, headers: HeaderMap, body: Bytes) -> Response {
    let fields = Fields::parse(&body);
    if is_from_elsewhere(&headers) || !visit.sent(&fields) {
        return visit.refusal(Refusal::new(
            StatusCode::FORBIDDEN,
            "that form is not from this session, so nothing was done; go back, reload, and try again",
        ));
    } else if fields.get("do") == "log-out" {
        return visit.log_out();
    }
    let (kind, text) = order(visit.api(), &fields).await.map_or_else(
        |refusal| ("bad", format!("That did not work: {}.", refusal.detail)),
        |text| ("good", text),
    );
    let text: String = text.chars().take(300).collect();
    (set_cookie(NOTICE, &format!("{kind}.{}", text.encoded()), 10), Redirect::to(fields.back()))
        .into_response()
}

async fn order(api: &Api, fields: &Fields) -> Result<String, Refusal> {
    let (action, name, streams) = (fields.get("do"), fields.get("name"), fields.all("stream"));
    let at = |kind: &str, verb: &str| format!("{kind}/{}/{verb}", name.encoded());
    let (path, body, done) = match action {
        "retry" if streams.is_empty() => {
            (at("destinations", action), json!({"all": true}), "is trying its failed streams again")
        }
        "retry" | "skip" | "skip_gap" | "deliver_aside" | "dismiss_aside" => {
            return each_stream(api, action, at("destinations", action), fields).await;
        }
        "replay" => {
            let replay: Replay = api.post(&at("destinations", action), replay_order(fields)?).await?;
            return match replay.events {
                0 => Err(Refusal::new(
                    StatusCode::CONFLICT,
                    format!(
                        "{name} has been through no such event; it still waits for it, or its filter leaves it out"
                    ),
                )),
                events => Ok(format!("Sending {} to {name} again.", events.of("event"))),
            };
        }
        "pause" => (at("destinations", action), json!({}), "is paused, and its events wait"),
        "resume" => (at("destinations", action), json!({}), "is running again"),
        "forget" => (at("destinations", action), json!({}), "is forgotten"),
        "open" => (at("breakers", action), json!({}), "has its breaker held open"),
        "close" => (at("breakers", action), json!({}), "has its breaker closed"),
        "cancel" => (at("replays", action), json!({}), "is cancelled"),
        "rebuild" => (at("projections", action), json!({}), "is being built again"),
        "retry-projection" => (at("projections", "retry"), json!({}), "is trying to go on"),
        "skip-event" => (
            at("projections", &format!("skip?position={}", fields.get("position").encoded())),
            json!({}),
            "passes over that event",
        ),
        "retry-outbox" => (at("outboxes", "retry"), json!({}), "is trying to go on"),
        "forget-slots" => (at("outboxes", action), json!({}), "has no slot left to list"),
        _ => return Err(Refusal::new(StatusCode::BAD_REQUEST, "there is no such action")),
    };
    api.post::<Value>(&path, body).await.map(|_| format!("{name} {done}."))
}

async fn each_stream(
    api: &Api,
    action: &str,
    destination: String,
    fields: &Fields,
) -> Result<String, Refusal> {
    let mut total = 0;
    for (index, stream) in fields.all("stream").iter().enumerate() {
        // The page may be old, and a loss must be the one that it showed.
        let seen = fields.all("seen").get(index);
        let done: Affected = match action {
            "retry" | "skip" => api.post(&destination, json!({"stream": stream, "seen": seen})).await?,
            _ => {
                api.post(
                    &format!("streams/{}/release", stream.encoded()),
                    json!({action: true, "seen": seen}),
                )
                .await?
            }
        };
        total += done.affected;
    }
    Ok(match action {
        _ if total == 0 => "That was no longer what waits, so nothing was done.".into(),
        "retry" => format!("Trying {} again.", total.of("stream")),
        "skip" => format!("Gave up {}.", total.of("event")),
        "dismiss_aside" => format!("Dismissed {}.", total.of("event")),
        _ => format!("Released {}.", total.of("event")),
    })
}

pub fn replay_order(fields: &Fields) -> Result<ReplayOrder, Refusal> {
    let given = |name| Some(fields.get(name).trim()).filter(|text| !text.is_empty());
    let wrong =
        |name| Refusal::new(StatusCode::BAD_REQUEST, format!("`{name}` cannot be read; use the form"));
    let time = |name| {
        given(name)
            .map(|text| {
                text.parse::<DateTime>()
                    .and_then(|time| Offset::UTC.to_timestamp(time))
                    .map_err(|_| wrong(name))
            })
            .transpose()
    };
    Ok(ReplayOrder {
        since: time("since")?,
        until: time("until")?,
        types: given("type").into_iter().map(Into::into).collect(),
        stream: given("stream").map(Into::into),
        position: given("position").map(|text| text.parse().map_err(|_| wrong("position"))).transpose()?,
        only_failed: given("only_failed").is_some(),
        new_ids: given("new_ids").is_some(),
        dry_run: false,
    })
}
