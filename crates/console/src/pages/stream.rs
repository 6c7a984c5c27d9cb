//! One stream: its sequence, what is missing from it, and how it ended.

use axum::{extract::RawQuery, http::StatusCode};
use onceward_core::wire::{Absences, Arrivals, StreamInfo, Stuck, StuckList};

use super::prelude::*;

#[derive(Template)]
#[template(path = "stream.html")]
struct Page<'a> {
    visit: &'a Visit,
    name: &'a str,
    is_latest: bool,
    /// Absent while all of its events are held.
    head: Option<StreamInfo>,
    found: Arrivals,
    absences: Absences,
    blockers: Vec<Stuck>,
}

pub async fn show(visit: Visit, query: RawQuery) -> Response {
    let (fields, api) = (Fields::of_query(query), visit.api());
    let (name, before) = (fields.get("name"), fields.get("before"));
    let page = async {
        let stream = name.encoded();
        let absences: Absences = api.get(&format!("streams/{stream}/absences")).await?;
        let head = match api.get(&format!("streams/{stream}")).await {
            Err(Refusal { status: StatusCode::NOT_FOUND, .. }) if !absences.withheld.is_empty() => None,
            Err(Refusal { status: StatusCode::NOT_FOUND, .. }) => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "no stream has that name; a webhook's begins with its source, as in shop:order_1",
                ));
            }
            head => Some(head?),
        };
        let found =
            api.get(&format!("arrivals?stream={stream}&result=new&before={}", before.encoded())).await?;
        let mut blockers = api.get::<StuckList>(&format!("stuck?stream={stream}")).await?.stuck;
        // A pause or a breaker matters here if this stream is failing behind it.
        let failing =
            Vec::from_iter(blockers.iter().filter(|row| row.stream.is_some()).map(|row| row.name.clone()));
        blockers.retain(|row| failing.contains(&row.name));
        Ok(Page { visit: &visit, name, is_latest: before.is_empty(), head, found, absences, blockers })
    };
    visit.show(page.await)
}
