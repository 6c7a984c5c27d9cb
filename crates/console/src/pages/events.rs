//! All that has arrived.

use axum::extract::RawQuery;
use onceward_core::wire::Arrivals;

use super::prelude::*;

const FILTERS: [&str; 5] = ["id", "stream", "type", "source", "result"];

#[derive(Template)]
#[template(path = "events.html")]
struct Page<'a> {
    visit: &'a Visit,
    fields: &'a Fields,
    /// The filters, as a query.
    filters: String,
    found: Arrivals,
}

pub async fn list(visit: Visit, query: RawQuery) -> Response {
    let fields = Fields::of_query(query);
    let given = FILTERS
        .into_iter()
        .map(|name| (name, fields.get(name).trim()))
        .filter(|(_, value)| !value.is_empty());
    let filters: String = given.map(|(name, value)| format!("{name}={}&", value.encoded())).collect();
    let found =
        visit.api().get(&format!("arrivals?{filters}before={}", fields.get("before").encoded())).await;
    visit.show(found.map(|found| Page { visit: &visit, fields: &fields, filters, found }))
}
