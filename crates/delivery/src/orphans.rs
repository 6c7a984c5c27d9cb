//! Destinations that have left the configuration. Their events wait until they return, or are forgotten.

use std::{collections::BTreeMap, sync::Arc};

use onceward_core::{
    Filter, Position,
    scheduler::{Saved, Track},
    wire::{Stuck, StuckKind},
};
use onceward_store::{Limit, Notes, Store, StoreError, Survey};
use tokio::sync::Mutex;

use crate::replays::Replays;

/// The filter that each destination last ran with.
pub(crate) const FILTERS: Notes<Filter> = Notes::of_kind("destination");
/// Past this many, a waiting stream counts as one event.
const STREAMS_MEASURED: usize = 1000;

/// Remembers how far each backlog has been counted, and from which cursor.
#[derive(Default)]
pub struct Orphans(Mutex<BTreeMap<(String, Position), Survey>>);

impl Orphans {
    pub async fn stuck(
        &self,
        store: &dyn Store,
        is_configured: impl Fn(&str) -> bool,
    ) -> Result<Vec<Stuck>, StoreError> {
        let mut rows = Vec::new();
        for (name, filter) in FILTERS.load(store).await?.into_iter().filter(|(name, _)| !is_configured(name))
        {
            let Some(Saved { place, waiting }) = store.load_progress(Track::live(&*name)).await? else {
                continue;
            };
            let (mut surveys, filter) = (self.0.lock().await, Arc::new(filter));
            let survey =
                surveys.entry((name.clone(), place.cursor)).or_insert_with(|| Survey::after(place.cursor));
            *survey = survey.clone().finish(store, filter, u64::MAX).await?;

            let mut backlog = survey.events + (place.pending.len() + waiting.len()) as u64;
            let mut times = Vec::from_iter(survey.first.map(|(_, time)| time));
            times.extend(
                store
                    .read_at(place.pending.into_iter().take(1).collect())
                    .await?
                    .iter()
                    .map(|event| event.time),
            );
            for row in waiting.into_iter().take(STREAMS_MEASURED) {
                let page = store
                    .read_stream(row.stream, row.next_seq - 1, Limit { events: 1000, bytes: 1 << 20 })
                    .await?;
                backlog +=
                    page.events.iter().skip(1).filter(|event| event.position <= place.cursor).count() as u64;
                times.extend(page.events.first().map(|event| event.time));
            }
            rows.extend(times.into_iter().min().map(|since| {
                let cause =
                    "it is no longer in the configuration; put it back to deliver these, or forget it".into();
                Stuck::whole(
                    StuckKind::Orphaned,
                    &name,
                    since,
                    backlog,
                    cause,
                    format!("onceward forget --destination {name}"),
                )
            }));
        }
        Ok(rows)
    }

    /// Drops its place, dead letters and replays; the events stay in the log. Says whether it was known.
    pub async fn forget(&self, store: &dyn Store, name: &str) -> Result<bool, StoreError> {
        let is_known = FILTERS.load(store).await?.contains_key(name);
        Replays::forget(store, name).await?;
        store.forget_progress(Track::live(name)).await?;
        FILTERS.remove(store, name).await?;
        self.0.lock().await.retain(|(known, _), _| known != name);
        Ok(is_known)
    }
}
