//! Watches breakers, waiting events and the disk, and tells the log, the store and whoever is on call.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use onceward_core::{Duty, Event, breaker::State, wire::BreakerStatus};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    alerts::{self, Alerts},
    app::App,
    breakers,
    duties::Reach,
    stuck,
};

const BREAKER_INTERVAL: Duration = Duration::from_millis(200);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const REMINDER: Duration = Duration::from_hours(4);
const QUEUED_ALERTS: usize = 256;

struct Monitor {
    app: Arc<App>,
    queue: mpsc::Sender<Event>,
}

/// Something that is wrong now.
struct Condition {
    text: String,
    data: Value,
}

/// Runs until the server stops.
pub(crate) async fn run(app: Arc<App>) {
    let (queue, queued) = mpsc::channel(QUEUED_ALERTS);
    let monitor = Monitor { app: app.clone(), queue };
    let all = async {
        tokio::join!(
            monitor.watch_breakers(),
            monitor.watch_conditions(),
            monitor.keep_house(),
            crate::activity::sample(&app),
            alerts::send_all(app.clone(), queued)
        )
    };
    app.stopping.run_until_cancelled(all).await;
}

impl Monitor {
    fn alert(&self, kind: &str, text: &str, data: Value) {
        if self.app.live.load().alerts.is_some()
            && self.queue.try_send(alerts::message(kind, text, data)).is_err()
        {
            tracing::warn!(
                alert = kind,
                "an alert is dropped, since {QUEUED_ALERTS} are waiting for the `url` in [alerts]"
            );
        }
    }

    /// The node that holds this duty prunes, and tells of what belongs to no destination.
    async fn keep_house(&self) {
        loop {
            self.app.store.lease(&Duty::Housekeeping).await.during(crate::retention::run(&self.app)).await;
        }
    }

    async fn watch_breakers(&self) {
        let (mut told, mut saved, mut looked) = (HashMap::new(), HashMap::new(), self.app.started);
        loop {
            // What is older, in a breaker that has just come from another node, was told there.
            let since = std::mem::replace(&mut looked, Timestamp::now());
            let all = breakers::all(&self.app, Reach::Node).await;
            told.retain(|name, _| all.iter().any(|status| status.name == *name));
            for status in all {
                let Some(latest) = status.history.last().map(|change| change.number) else { continue };
                self.tell_changes(&status, told.insert(status.name.clone(), latest), since);
                if saved.get(&status.name) != Some(&latest)
                    && breakers::save(&self.app, &status).await.is_ok()
                {
                    saved.insert(status.name, latest);
                }
            }
            sleep(BREAKER_INTERVAL).await;
        }
    }

    /// Failed probes are in the history, and wake nobody.
    fn tell_changes(&self, status: &BreakerStatus, told: Option<u64>, since: Timestamp) {
        for change in status
            .history
            .iter()
            .filter(|change| told.map_or(change.time >= since, |told| change.number > told))
        {
            let (breaker, cause) = (&status.name, &change.cause);
            let data = json!({"name": breaker, "kind": status.kind, "state": change.state, "cause": cause});
            match (change.from == State::Closed, change.state == State::Closed) {
                (true, false) => {
                    tracing::warn!(breaker, cause, "the breaker has opened; see `onceward breakers`");
                    self.alert(
                        "breaker.opened",
                        &format!("the breaker of {breaker} has opened: {cause}"),
                        data,
                    );
                }
                (false, true) => {
                    tracing::info!(breaker, cause, "the breaker has closed");
                    self.alert(
                        "breaker.closed",
                        &format!("the breaker of {breaker} has closed: {cause}"),
                        data,
                    );
                }
                _ => {}
            }
        }
    }

    async fn watch_conditions(&self) {
        let (mut raised, mut checked) = (BTreeMap::<_, Instant>::new(), None::<Instant>);
        loop {
            let alerts = self.app.live.load().alerts.clone();
            let is_due = |alerts: &Arc<Alerts>| {
                checked.is_none_or(|then| then.elapsed() >= MAX_CHECK_INTERVAL.min(alerts.waiting / 4))
            };
            if let Some(alerts) = alerts.filter(is_due)
                && let Some(conditions) = self.conditions(&alerts).await
            {
                checked = Some(Instant::now());
                for ((topic, name), _) in raised.extract_if(.., |key, _| !conditions.contains_key(key)) {
                    if self
                        .app
                        .live
                        .load()
                        .duties()
                        .any(|duty| duty.name() == name && !self.app.store.attends(&duty))
                    {
                        continue;
                    }
                    let text = if topic == "disk" {
                        "the store has room, and takes writes".into()
                    } else {
                        format!("nothing waits too long at {name} any more")
                    };
                    self.alert(&format!("{topic}.cleared"), &text, json!({"name": name}));
                }
                for (key, Condition { text, data }) in conditions {
                    if raised.get(&key).is_none_or(|then| then.elapsed() >= REMINDER) {
                        self.alert(
                            if key.0 == "disk" { "disk.low" } else { "waiting.too_long" },
                            &text,
                            data,
                        );
                        raised.insert(key, Instant::now());
                    }
                }
            }
            sleep(BREAKER_INTERVAL).await;
        }
    }

    /// By topic and name. `None` during a reload.
    async fn conditions(&self, alerts: &Alerts) -> Option<BTreeMap<(&'static str, String), Condition>> {
        let (app, mut conditions) = (&*self.app, BTreeMap::new());
        let (free, error) = (app.free_space(), app.store.write_error().map(|error| error.to_string()));
        if error.is_some() || free.is_some_and(|free| free < alerts.free_bytes) {
            let text = error.clone().unwrap_or_else(|| {
                format!("the store's disk has {} MB left; free some space", free.unwrap_or(0) >> 20)
            });
            conditions.insert(
                ("disk", "store".into()),
                Condition { text, data: json!({"name": "store", "free_bytes": free, "store_error": error}) },
            );
        }
        let rows = stuck::list(app, onceward_store::WithheldQuery::first(1), Reach::Node)
            .await
            .map(|list| list.stuck)
            .unwrap_or_default();
        let is_damaged = app.store.file().is_some_and(|file| file.damage().is_some());
        let mut waits: Vec<_> = rows.iter().map(|row| (row.name.clone(), row.since)).collect();
        for (name, destination) in &app.live.load_full().destinations {
            if app.store.attends(&Duty::Destination(name)) {
                // Damage may keep the oldest from being read, and must not silence its own alert.
                let oldest = destination.oldest_waiting().await.ok().or(is_damaged.then_some(None))?;
                waits.extend(oldest.map(|since| (name.to_string(), since)));
            }
        }
        waits.sort_by_key(|(_, since)| *since);
        for (name, since) in waits {
            let seconds = Duration::try_from(Timestamp::now().duration_since(since))
                .ok()
                .filter(|&age| age > alerts.waiting)
                .map(|age| age.as_secs());
            let Some(seconds) = seconds else { continue };
            let row = rows.iter().find(|row| row.name == name);
            let (cause, mend) = row.map_or(
                (
                    "events come faster than its handler, `concurrency` or `rate_limit` lets them out",
                    "onceward status",
                ),
                |row| (&row.cause, &row.mend),
            );
            let text =
                format!("something has waited for {seconds} s at {name}: {cause}. See `onceward stuck`");
            let data = json!({"name": name, "since": since, "kind": row.map(|row| row.kind), "cause": cause, "mend": mend});
            conditions.entry(("waiting", name)).or_insert(Condition { text, data });
        }
        Some(conditions)
    }
}
