//! Destinations and guards.

use axum::{
    extract::{Path, RawQuery},
    http::StatusCode,
};
use onceward_core::{
    breaker::State,
    wire::{
        BreakerKind, BreakerStatus, Breakers, DeadLetters, DestinationStatus, Replay, ReplayOrder,
        ReplayState, Replays, Status,
    },
};

use super::prelude::*;
use crate::actions::replay_order;

const REPLAY_FIELDS: [&str; 6] = ["since", "until", "type", "stream", "only_failed", "new_ids"];

#[derive(Template)]
#[template(path = "destinations.html")]
struct List<'a> {
    visit: &'a Visit,
    destinations: Vec<DestinationStatus>,
    guards: Vec<BreakerStatus>,
}

#[derive(Template)]
#[template(path = "destination.html")]
struct Page<'a> {
    visit: &'a Visit,
    fields: &'a Fields,
    breaker: BreakerStatus,
    /// Absent for a guard.
    destination: Option<(DestinationStatus, DeadLetters)>,
    replays: Vec<Replay>,
    preview: Option<Result<(Replay, Button), String>>,
}

impl Page<'_> {
    fn controls(&self) -> Vec<Button> {
        let button = |label, action| Button::new(label, action, &self.breaker.name);
        let pause = self.destination.as_ref().map(|(it, _)| {
            if it.paused.is_some() { button("Resume", "resume") } else { button("Pause", "pause") }
        });
        let force = if self.breaker.state == State::Closed {
            button("Hold breaker open", "open")
        } else {
            button("Close breaker", "close")
        };
        pause.into_iter().chain([force]).collect()
    }

    fn resend(&self, position: &u64) -> Button {
        Button::new("Resend", "replay", &self.breaker.name).with("position", [position])
    }

    fn cancel(&self, replay: &Replay) -> Option<Button> {
        (replay.state == ReplayState::Running).then(|| Button::new("Cancel", "cancel", &replay.id))
    }
}

pub async fn list(visit: Visit) -> Response {
    let both = tokio::try_join!(visit.api().get::<Status>("status"), visit.api().get::<Breakers>("breakers"));
    visit.show(both.map(|(status, Breakers { mut breakers })| {
        breakers.retain(|it| it.kind == BreakerKind::Guard);
        List { visit: &visit, destinations: status.destinations, guards: breakers }
    }))
}

pub async fn show(visit: Visit, Path(name): Path<String>, query: RawQuery) -> Response {
    let (fields, api, path) =
        (Fields::of_query(query), visit.api(), format!("destinations/{}", name.encoded()));
    let page = async {
        let (status, breakers, Replays { mut replays }): (Status, Breakers, _) =
            tokio::try_join!(api.get("status"), api.get("breakers"), api.get("replays"))?;
        let breaker = breakers.breakers.into_iter().find(|it| it.name == name);
        let breaker = breaker.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "no destination or guard of that name is running")
        })?;
        let destination = match status.destinations.into_iter().find(|it| it.name == name) {
            Some(it) => Some((it, api.get(&format!("{path}/dead-letters?limit=20")).await?)),
            None => None,
        };
        let preview = async {
            let replay: Replay = api
                .post(&format!("{path}/replay"), ReplayOrder { dry_run: true, ..replay_order(&fields)? })
                .await?;
            let ids = if replay.order.new_ids { ", with new ids" } else { "" };
            let start =
                Button::new(format!("Send {} again{ids}", replay.events.of("event")), "replay", &name);
            let start = Button { back: Some(format!("/console/{path}")), ..start };
            Ok((
                replay,
                REPLAY_FIELDS.into_iter().fold(start, |button, field| button.with(field, fields.all(field))),
            ))
        };
        let preview = if fields.all("preview").is_empty() {
            None
        } else {
            Some(preview.await.map_err(|refusal: Refusal| refusal.detail))
        };
        replays.retain(|replay| *replay.destination == name);
        Ok(Page { visit: &visit, fields: &fields, breaker, destination, replays, preview })
    };
    visit.show(page.await)
}
