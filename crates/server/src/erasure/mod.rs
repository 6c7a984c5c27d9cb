//! Erasing what some events say, everywhere that it is kept.

mod needle;

use std::sync::Arc;

use needle::Needle;
use onceward_core::{
    Absence, Content, Duty, Event, Position,
    sequence::aside_stream,
    wire::{EraseOrder, Erasure},
};
use onceward_delivery::BREAKERS;
use onceward_store::{Cursor, Limit, Removal, Scope, StoreError};

use crate::{
    app::App,
    duties::{self, Request},
    http::Problem,
};

const PAGE: Limit = Limit { events: 1000, bytes: 4 << 20 };
const MAX_NAMES: usize = 20;

struct Eraser<'a> {
    app: &'a App,
    needle: Option<Needle>,
    is_dry: bool,
    found: Erasure,
    erased: Vec<Vec<Position>>,
}

/// Repeating it finishes one that was cut short.
pub(crate) async fn erase(app: &App, order: EraseOrder) -> Result<Erasure, Problem> {
    let scopes = match (&order.stream, &order.containing) {
        (Some(stream), None) if !stream.contains('\0') => {
            vec![Scope::Stream(stream.as_str().into()), Scope::Stream(aside_stream(stream))]
        }
        (None, Some(text)) if text.trim().chars().count() >= 3 && !text.contains('\0') => {
            vec![Scope::Log(Arc::default())]
        }
        _ => {
            return Err(Problem::bad_request(
                "invalid_json",
                "give either `stream`, or in `containing` a text of 3 characters or more",
            ));
        }
    };
    let mut eraser = Eraser {
        app,
        needle: order.containing.as_deref().map(Needle::new),
        is_dry: order.dry_run,
        found: Erasure::default(),
        erased: Vec::new(),
    };
    // First, since one that is released meanwhile is then in the log.
    eraser.through_withheld(order.stream.as_deref()).await?;
    app.store.refresh().await?;
    for scope in scopes {
        eraser.through_log(scope).await?;
    }
    if order.dry_run {
        return Ok(eraser.found);
    }
    drop_quotes(app).await?;
    // Those attempts that destinations have only now saved are still there.
    for positions in eraser.erased {
        app.store.remove(Removal::Attempts(positions)).await?;
    }
    if let Some(text) = order.containing {
        app.store.remove(Removal::Causes(text)).await?;
    }
    let last_step = app.store.scrub().await?.map(Into::into);
    tracing::info!(events = eraser.found.events, "an operator ordered an erasure");
    Ok(Erasure { last_step, ..eraser.found })
}

fn is_meant(needle: &Option<Needle>, content: &Content) -> bool {
    content.absence().is_none()
        && needle
            .as_ref()
            .is_none_or(|needle| needle.is_in(content.json()) || needle.is_in(&content.headers.0))
}

impl Eraser<'_> {
    async fn through_withheld(&mut self, stream: Option<&str>) -> Result<(), StoreError> {
        let mut page = self.app.store.withheld_after(Default::default()).await?;
        while let Some(last) = page.last().map(|it| it.key()) {
            for event in page.iter().filter(|it| stream.is_none_or(|stream| stream == it.stream)) {
                self.note_names(&event.stream, &event.content);
                if is_meant(&self.needle, &event.content) {
                    self.found.events += 1;
                    self.remove(Removal::Withheld(event.key())).await?;
                }
            }
            page = self.app.store.withheld_after(last).await?;
        }
        Ok(())
    }

    async fn through_log(&mut self, scope: Scope) -> Result<(), StoreError> {
        let mut filters = Vec::new();
        for (name, projection) in &self.app.live.load().projections {
            let answering = projection.answering().map(|(filter, _)| filter);
            filters.extend(
                answering.into_iter().chain([projection.filter()]).map(|filter| (name.to_string(), filter)),
            );
        }
        let (mut cursor, end) = (Cursor::new(self.app.store.clone(), scope, 0), self.app.store.feed().head());
        loop {
            let (page, needle) = (cursor.read(PAGE).await?, self.needle.clone());
            page.events.iter().for_each(|event| self.note_names(&event.stream, &event.content));
            let is_last = !page.more || page.events.last().is_none_or(|event| event.position >= end);
            // What is blank already may have held the text, and its projections may not have been rebuilt.
            let blank =
                Vec::from_iter(page.events.iter().filter(|event| event.content.absence().is_some()).cloned());
            let search = move || {
                Vec::from_iter(page.events.into_iter().filter(|event| is_meant(&needle, &event.content)))
            };
            let events: Vec<Arc<Event>> =
                tokio::task::spawn_blocking(search).await.map_err(|_| StoreError::Closed)?;
            self.found.events += events.len() as u64;
            let projections = filters
                .iter()
                .filter(|(_, filter)| events.iter().chain(&blank).any(|event| filter.passes(event)));
            self.found.projections.extend(projections.map(|(name, _)| name.clone()));
            if !events.is_empty() {
                let positions = Vec::from_iter(events.iter().map(|event| event.position));
                self.remove(Removal::Events(positions.clone(), Absence::Erased)).await?;
                self.erased.push(positions);
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn note_names(&mut self, stream: &str, content: &Content) {
        for name in [stream, &content.id, &content.kind] {
            if self.found.names.len() < MAX_NAMES
                && self.needle.as_ref().is_some_and(|needle| needle.is_in(name.as_bytes()))
            {
                self.found.names.insert(name.to_owned());
            }
        }
    }

    async fn remove(&self, removal: Removal) -> Result<(), StoreError> {
        if self.is_dry { Ok(()) } else { self.app.store.remove(removal).await }
    }
}

/// A handler's answer may quote the event. All of them go, so that the text need not travel to other nodes.
async fn drop_quotes(app: &App) -> Result<(), Problem> {
    for name in app.live.load_full().destinations.keys() {
        duties::ask::<()>(app, Duty::Destination(name), Request::DropQuotes).await?;
    }
    for (name, mut history) in BREAKERS.load(&*app.store).await? {
        history.drop_quotes();
        BREAKERS.save(&*app.store, &name, &history).await?;
    }
    Ok(())
}
