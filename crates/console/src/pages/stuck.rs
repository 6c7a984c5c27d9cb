//! All that waits, with its remedies.

use onceward_core::wire::StuckList;

use super::prelude::*;
use crate::remedies::in_bulk;

#[derive(Template)]
#[template(path = "stuck.html")]
struct Page<'a> {
    visit: &'a Visit,
    bulk: Vec<Button>,
    list: StuckList,
}

pub async fn show(visit: Visit) -> Response {
    let list = visit.api().get::<StuckList>("stuck?limit=100&lasting=true").await;
    visit.show(list.map(|list| Page { visit: &visit, bulk: in_bulk(&list.stuck), list }))
}
