//! The last few minutes, for the console's charts.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use jiff::Timestamp;
use onceward_core::{
    Duty,
    wire::{DestinationStatus, Sample},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    app::App,
    duties::{self, Reach, Request},
};

const INTERVAL: Duration = Duration::from_secs(2);
const KEPT: usize = 90;

#[derive(Default)]
pub(crate) struct Samples {
    ring: Mutex<VecDeque<Sample>>,
    looked_at: Mutex<Option<Instant>>,
}

impl Samples {
    pub fn list(&self) -> Vec<Sample> {
        *self.looked_at.lock() = Some(Instant::now());
        self.ring.lock().iter().copied().collect()
    }
}

/// Runs for as long as it is polled.
pub(crate) async fn sample(app: &App) {
    let (mut before, mut delivered) = (None::<(Instant, [u64; 3])>, BTreeMap::<String, u64>::new());
    loop {
        // Asking other nodes costs queries, so that waits until someone looks.
        let is_watched =
            app.samples.looked_at.lock().is_some_and(|then| then.elapsed() < INTERVAL * KEPT as u32);
        if is_watched || app.store.cluster().is_none_or(|cluster| cluster.nodes().len() < 2) {
            let live = app.live.load_full();
            let duties = live.destinations.keys().map(|name| Duty::Destination(name));
            let (destinations, _) =
                duties::ask_each::<DestinationStatus>(app, duties, Request::Status, Reach::Cluster).await;
            let (sources, now) = (live.sources.values().map(|it| &it.activity), Instant::now());
            let totals = [
                app.store.feed().head(),
                sources.clone().map(|it| it.duplicate.load(Relaxed)).sum(),
                sources.map(|it| it.refused.load(Relaxed)).sum(),
            ];
            let deliveries: u64 = destinations
                .iter()
                .map(|it| {
                    delivered
                        .insert(it.name.clone(), it.delivered)
                        .map_or(0, |then| it.delivered.saturating_sub(then))
                })
                .sum();
            if let Some((then, earlier)) = before.replace((now, totals)) {
                let rate = |count: u64| count as f64 / (now - then).as_secs_f64();
                let [stored, duplicates, refusals] =
                    [0, 1, 2].map(|index| rate(totals[index].saturating_sub(earlier[index])));
                let (lag, mut ring) = (
                    destinations.iter().map(|it| it.lag + it.behind_failures).sum(),
                    app.samples.ring.lock(),
                );
                if ring.len() == KEPT {
                    ring.pop_front();
                }
                ring.push_back(Sample {
                    time: Timestamp::now(),
                    stored,
                    duplicates,
                    refusals,
                    deliveries: rate(deliveries),
                    lag,
                });
            }
        }
        sleep(INTERVAL).await;
    }
}
