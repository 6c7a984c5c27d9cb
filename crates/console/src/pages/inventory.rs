//! Sources, and projections.

use onceward_core::wire::{ProjectionStatus, Status};

use super::prelude::*;

#[derive(Template)]
#[template(path = "sources.html")]
struct Sources<'a> {
    visit: &'a Visit,
    status: Status,
}

#[derive(Template)]
#[template(path = "projections.html")]
struct Projections<'a> {
    visit: &'a Visit,
    status: Status,
}

impl Projections<'_> {
    fn rebuild(&self, projection: &ProjectionStatus) -> Button {
        Button::new("Rebuild", "rebuild", &projection.name)
    }
}

pub async fn sources(visit: Visit) -> Response {
    visit.show(visit.api().get("status").await.map(|status| Sources { visit: &visit, status }))
}

pub async fn projections(visit: Visit) -> Response {
    visit.show(visit.api().get("status").await.map(|status| Projections { visit: &visit, status }))
}
