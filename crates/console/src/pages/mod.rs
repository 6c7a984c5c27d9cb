//! The pages. Each fetches what it shows, and hands it to its template.

pub mod destinations;
pub mod event;
pub mod events;
pub mod inventory;
pub mod overview;
pub mod stream;
pub mod stuck;

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use onceward_core::{
    breaker::State,
    trace::{Authenticity, TraceEntry, TraceResult},
    wire::{DestinationStatus, ProjectionState, ProjectionStatus},
};

use crate::{
    api::Refusal,
    session::{NOTICE, Visit, set_cookie},
};

/// What templates call.
mod prelude {
    pub use askama::Template;
    pub use axum::response::Response;

    pub use super::{Arrived, Badge};
    pub use crate::{
        api::Refusal,
        remedies::{Button, Remedies},
        session::{Fields, Visit},
        text::{Count, Moment, Text},
    };
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refused<'a> {
    visit: &'a Visit,
    detail: String,
}

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

impl Visit {
    pub fn show(&self, page: Result<impl Template, Refusal>) -> Response {
        match page {
            Ok(page) => {
                (self.notice.is_some().then(|| set_cookie(NOTICE, "", 0)), render(&page)).into_response()
            }
            Err(refusal) => self.refusal(refusal),
        }
    }

    pub fn refusal(&self, Refusal { status, detail }: Refusal) -> Response {
        (status, render(&Refused { visit: self, detail })).into_response()
    }

    pub fn is_in(&self, section: &str) -> bool {
        if section == "/" { self.here == "/" } else { self.here.starts_with(section) }
    }
}

/// A state in words, and its tone.
pub trait Badge {
    fn badge(&self) -> (&'static str, &'static str);
}

impl Badge for State {
    fn badge(&self) -> (&'static str, &'static str) {
        match self {
            Self::Closed => ("Closed", "good"),
            Self::Open => ("Open", "bad"),
            Self::HalfOpen => ("Half-open", "warn"),
        }
    }
}

impl Badge for DestinationStatus {
    fn badge(&self) -> (&'static str, &'static str) {
        match self.breaker {
            _ if self.paused.is_some() => ("Paused", "warn"),
            State::Open | State::HalfOpen => ("Breaker open", "bad"),
            State::Closed if self.exhausted > 0 => ("Streams held", "warn"),
            State::Closed => ("Running", "good"),
        }
    }
}

impl Badge for ProjectionStatus {
    fn badge(&self) -> (&'static str, &'static str) {
        match self.state {
            ProjectionState::Failed => ("Failed", "bad"),
            _ if self.trouble.is_some() => ("Waiting", "warn"),
            ProjectionState::Rebuilding => ("Rebuilding", "accent"),
            ProjectionState::Live => ("Live", "good"),
        }
    }
}

impl Badge for TraceEntry {
    fn badge(&self) -> (&'static str, &'static str) {
        match self.result {
            TraceResult::New => ("New", "accent"),
            TraceResult::Duplicate => ("Duplicate", "plain"),
            TraceResult::Held => ("Held", "warn"),
            TraceResult::SetAside => ("Set aside", "warn"),
            TraceResult::Refused => ("Refused", "bad"),
            TraceResult::Delivered => ("Delivered", "good"),
            // It may have taken effect.
            TraceResult::Failed
                if self
                    .cause
                    .as_ref()
                    .is_some_and(|cause| cause.starts_with("timeout") || cause.starts_with("no usable")) =>
            {
                ("Unknown", "warn")
            }
            TraceResult::Failed => ("Failed", "bad"),
            TraceResult::Skipped => ("Given up", "bad"),
        }
    }
}

pub trait Arrived {
    fn authenticity(&self) -> (&'static str, &'static str);
}

impl Arrived for TraceEntry {
    fn authenticity(&self) -> (&'static str, &'static str) {
        match self.signature {
            Some(Authenticity::Valid) => ("Valid", "good"),
            Some(Authenticity::Missing) => ("Missing", "bad"),
            Some(Authenticity::Invalid) => ("Invalid", "bad"),
            Some(Authenticity::Stale) => ("Stale", "warn"),
            None | Some(Authenticity::Unchecked) => ("None needed", "none"),
        }
    }
}
