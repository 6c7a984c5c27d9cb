//! One event, one story.

use axum::{extract::Path, http::header, response::IntoResponse};
use onceward_core::{
    trace::{TraceEntry, TraceResult},
    wire::{Status, Story, Stuck, StuckList},
};

use super::prelude::*;
use crate::text::{indented, span};

#[derive(Template)]
#[template(path = "event.html")]
struct Page<'a> {
    visit: &'a Visit,
    position: &'a str,
    first: TraceEntry,
    story: Story,
    blockers: Vec<Stuck>,
    resends: Vec<Button>,
}

/// Entries in a row that differ only in their time.
struct Run<'a> {
    entries: &'a [TraceEntry],
    last: &'a TraceEntry,
    /// How long nothing happened before it, if that is worth saying.
    pause: Option<String>,
}

impl Page<'_> {
    fn runs(&self) -> Vec<Run<'_>> {
        let alike = |one: &TraceEntry, next: &TraceEntry| {
            (one.result, &one.destination, &one.cause, &one.replay)
                == (next.result, &next.destination, &next.cause, &next.replay)
        };
        let mut before = self.first.time;
        let run = |entries| {
            let entries: &[TraceEntry] = entries;
            let (last, pause) =
                (&entries[entries.len() - 1], entries[0].time.duration_since(before).as_millis());
            before = last.time;
            Run { entries, last, pause: (pause >= 2000).then(|| span(pause as u64)) }
        };
        self.story.attempts.chunk_by(alike).map(run).collect()
    }

    fn is_latest_attempt(&self, entry: &TraceEntry) -> bool {
        self.story.attempts.iter().rfind(|it| it.destination.is_some()).or(self.story.attempts.last())
            == Some(entry)
    }

    fn laid_out(&self) -> Option<String> {
        self.story.body.as_deref().map(indented)
    }

    fn whole_body(&self) -> Option<&str> {
        self.story.body.as_deref().filter(|body| body.len() == self.story.body_bytes)
    }

    fn curl(&self) -> String {
        let headers: String = self
            .story
            .headers
            .iter()
            .map(|(name, value)| format!(" \\\n  -H {}", format!("{name}: {value}").quoted()))
            .collect();
        let kind = if self.story.headers.contains_key("content-type") {
            ""
        } else {
            " \\\n  -H 'content-type: application/json'"
        };
        // Control characters could drive the terminal that it is pasted into.
        let body =
            match self.whole_body().filter(|body| !body.contains(|c: char| c.is_control() && c != '\n')) {
                Some(body) => format!("--data-raw {}", body.quoted()),
                None => format!("--data-binary @event-{}.bin", self.position),
            };
        format!("curl \"$URL\"{kind}{headers} \\\n  {body}")
    }
}

pub async fn show(visit: Visit, Path(position): Path<String>) -> Response {
    let page = async {
        let story: Story = visit.api().get(&format!("events/{}", position.encoded())).await?;
        let first = story.attempts[0].clone();
        let stuck = format!("stuck?stream={}", first.stream.as_deref().unwrap_or_default().encoded());
        let (status, stuck): (Status, StuckList) =
            tokio::try_join!(visit.api().get("status"), visit.api().get(&stuck))?;
        let takers = Vec::from_iter(
            status
                .destinations
                .iter()
                .filter(|it| it.sources.iter().any(|source| **source == *first.source))
                .map(|it| &it.name),
        );
        let is_through = |name: &String| {
            story.attempts.iter().any(|it| {
                it.destination.as_ref() == Some(name)
                    && matches!(it.result, TraceResult::Delivered | TraceResult::Skipped)
            })
        };
        let holds_it = |row: &Stuck| match &row.destination {
            Some(name) => {
                takers.contains(&name) && (row.replay.is_some() || !is_through(name)) && row.seq <= first.seq
            }
            None => row.position == first.position,
        };
        let blockers = stuck.stuck.into_iter().filter(holds_it).collect();
        let resend = |name: &String| {
            Button::new(format!("Resend to {name}"), "replay", name).with("position", [&position])
        };
        let resends = takers.iter().copied().filter(|name| is_through(name)).map(resend).collect();
        Ok(Page { visit: &visit, position: &position, first, story, blockers, resends })
    };
    visit.show(page.await)
}

pub async fn download(visit: Visit, Path(position): Path<u64>) -> Response {
    match visit.api().bytes(&format!("events/{position}/body")).await {
        Ok(body) => {
            ([(header::CONTENT_DISPOSITION, format!("attachment; filename=event-{position}.bin"))], body)
                .into_response()
        }
        Err(refusal) => visit.refusal(refusal),
    }
}
