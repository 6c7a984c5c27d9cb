//! Is all well?

use onceward_core::wire::{Activity, Status, StuckKind, StuckList};

use super::prelude::*;
use crate::chart::{self, Chart};

#[derive(Template)]
#[template(path = "overview.html")]
struct Page<'a> {
    visit: &'a Visit,
    status: Status,
    stuck: StuckList,
    charts: [Chart; 5],
}

impl Page<'_> {
    fn verdict(&self) -> (String, &'static str) {
        match &self.stuck.stuck[..] {
            _ if self.status.store_error.is_some() => ("Events are not being stored".into(), "bad"),
            [] if self.status.reload_error.is_some() => ("The last reload was refused".into(), "warn"),
            [] => ("All is well".into(), "good"),
            [first, ..] if first.kind == StuckKind::Retrying => {
                (format!("Retrying {}", self.stuck.total.of("stream")), "warn")
            }
            _ => (
                format!(
                    "{} {} waiting",
                    self.stuck.total.of("thing"),
                    if self.stuck.total == 1 { "is" } else { "are" }
                ),
                "bad",
            ),
        }
    }
}

pub async fn show(visit: Visit) -> Response {
    let page = async {
        let (status, stuck, activity) = tokio::join!(
            visit.api().get::<Status>("status"),
            visit.api().get("stuck?limit=4&lasting=true"),
            visit.api().get::<Activity>("activity")
        );
        let status = status?;
        // This page must still say that the store is down.
        let stuck = stuck.or_else(|refusal| {
            status.store_error.as_ref().map(|_| StuckList { stuck: Vec::new(), total: 0 }).ok_or(refusal)
        })?;
        Ok(Page { visit: &visit, status, stuck, charts: chart::all(&activity?.samples) })
    };
    visit.show(page.await)
}
