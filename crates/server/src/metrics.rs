//! `/metrics`, in Prometheus's text format. Every label is a configured name or a fixed word, so none needs escaping.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    sync::atomic::Ordering::Relaxed,
};

use jiff::Timestamp;
use onceward_core::{Duty, breaker::State};
use onceward_delivery::{DURATION_BOUNDS, Handle, Stopped};
use onceward_guard::Ending;

use crate::{app::App, breakers, duties::Reach};

/// Each family's lines, which must stand together.
#[derive(Default)]
struct Page(BTreeMap<&'static str, String>);

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut String {
        self.0
            .entry(name)
            .or_insert_with(|| format!("# HELP onceward_{name} {help}\n# TYPE onceward_{name} {kind}\n"))
    }

    /// A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: impl Display) {
        sample(
            self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help),
            name,
            labels,
            value,
        );
    }
}

fn sample(lines: &mut String, name: &str, labels: &[(&str, &str)], value: impl Display) {
    let labels: Vec<_> = labels.iter().map(|(label, value)| format!(r#"{label}="{value}""#)).collect();
    let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
    _ = writeln!(lines, "onceward_{name}{labels} {value}");
}

pub(crate) async fn render(app: &App) -> String {
    let (mut page, live) = (Page::default(), app.live.load_full());
    page.add("build_info", "The version that runs.", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.add("start_time_seconds", "When the server started, in Unix time.", &[], app.started.as_second());
    page.add("events_total", "Events ever stored: the log's last position.", &[], app.store.feed().head());
    page.add(
        "store_writable",
        "0 while writes to the store fail.",
        &[],
        u8::from(app.store.write_error().is_none()),
    );
    page.add(
        "config_current",
        "0 while the last reload stands refused.",
        &[],
        u8::from(app.reload_error.lock().is_none()),
    );
    page.add("subscriptions", "Live readers, over SSE and WebSocket.", &[], app.broadcast.subscriptions());
    if let Ok((oldest, streams)) = app.store.withheld(onceward_store::WithheldQuery::first(1)).await {
        let age = oldest.first().map_or(0, |it| Timestamp::now().duration_since(it.since).as_secs());
        page.add("withheld_streams", "Streams with a gap, or with events set aside.", &[], streams);
        page.add(
            "oldest_withheld_seconds",
            "The age of the oldest event that is held or set aside, or 0.",
            &[],
            age,
        );
    }
    if let Some(free) = app.free_space() {
        page.add("disk_free_bytes", "Room on the store's disk.", &[], free);
    }
    for (source, it) in &live.sources {
        for (outcome, count) in [
            ("new", &it.activity.new),
            ("duplicate", &it.activity.duplicate),
            ("held", &it.activity.held),
            ("set_aside", &it.activity.set_aside),
            ("refused", &it.activity.refused),
        ] {
            page.add(
                "webhooks_total",
                "Webhooks received.",
                &[("source", source), ("outcome", outcome)],
                count.load(Relaxed),
            );
        }
    }
    // Each node gives only its own duties, so that a sum over the nodes counts each once.
    for (name, handle) in
        live.destinations.iter().filter(|(name, _)| app.store.attends(&Duty::Destination(name)))
    {
        _ = add_destination(&mut page, name, handle).await;
    }
    if let Some(cluster) = app.store.cluster() {
        page.add("nodes", "Nodes that share the store.", &[], cluster.nodes().len());
    }
    for (name, outbox) in live.outboxes.iter().filter(|(name, _)| app.store.attends(&Duty::Outbox(name))) {
        let (status, label) = (outbox.status(), [("source", &**name)]);
        page.add("outbox_rows_total", "Rows taken in, without copies.", &label, status.rows);
        page.add("outbox_stopped", "1 while it cannot be read.", &label, u8::from(status.trouble.is_some()));
        if let Some(bytes) = status.retained_wal_bytes {
            page.add(
                "outbox_retained_wal_bytes",
                "WAL that its slot keeps PostgreSQL from removing.",
                &label,
                bytes,
            );
        }
    }
    for (name, projection) in
        live.projections.iter().filter(|(name, _)| app.store.attends(&Duty::Projection(name)))
    {
        let (status, label) = (projection.status(), [("projection", &**name)]);
        page.add(
            "projection_lag",
            "Log positions that the answering version has not got to.",
            &label,
            status.lag,
        );
        page.add(
            "projection_stopped",
            "1 while a version has failed, or waits for its database.",
            &label,
            u8::from(status.trouble.is_some()),
        );
    }
    for (name, guard) in &live.guards {
        for ending in Ending::ALL {
            page.add(
                "guard_calls_total",
                "Calls to a guard.",
                &[("guard", name), ("result", ending.code())],
                guard.count(ending),
            );
        }
        page.add(
            "guard_fallbacks_total",
            "Calls that got the fallback.",
            &[("guard", name)],
            guard.fallbacks(),
        );
        page.add(
            "guard_in_flight",
            "Calls to the upstream that are under way.",
            &[("guard", name)],
            guard.in_flight(),
        );
    }
    for breaker in breakers::all(app, Reach::Node).await {
        for state in State::ALL {
            let labels = [("name", &*breaker.name), ("state", state.as_str())];
            page.add(
                "breaker_state",
                "1 for the state that a breaker is in.",
                &labels,
                u8::from(breaker.state == state),
            );
        }
        page.add(
            "breaker_held",
            "1 while an operator holds it open or closed.",
            &[("name", &breaker.name)],
            u8::from(breaker.held),
        );
        page.add(
            "breaker_outages_total",
            "Changes from closed to open.",
            &[("name", &breaker.name)],
            breaker.outages,
        );
    }
    page.0.into_values().collect()
}

async fn add_destination(page: &mut Page, name: &str, handle: &Handle) -> Result<(), Stopped> {
    let (status, tally, label) = (handle.status().await?, handle.tally().await?, ("destination", name));
    let age = handle
        .oldest_waiting()
        .await?
        .map_or(0.0, |since| Timestamp::now().duration_since(since).as_secs_f64().max(0.0));
    page.add(
        "oldest_waiting_seconds",
        "The age of the oldest event that is not delivered yet, or 0.",
        &[label],
        format!("{age:.3}"),
    );
    page.add(
        "backlog_events",
        "Events that wait, and log positions not looked at yet.",
        &[label],
        status.lag + status.behind_failures,
    );
    page.add("delivered_total", "Events delivered, without replays.", &[label], status.delivered);
    page.add("dead_letters_total", "Events given up, without replays.", &[label], status.dead_letters);
    page.add("failed_attempts_total", "Attempts that got no 2xx.", &[label], tally.failures);
    page.add("in_flight", "Deliveries under way, without replays.", &[label], status.in_flight);
    page.add("paused", "1 while it is paused.", &[label], u8::from(status.paused.is_some()));
    for (state, count) in [("retrying", status.retrying), ("exhausted", status.exhausted)] {
        page.add(
            "failing_streams",
            "Streams that wait for a retry or a person.",
            &[label, ("state", state)],
            count,
        );
    }
    let lines = page.family("attempt_seconds", "histogram", "How long attempts take.");
    let bounds = DURATION_BOUNDS.iter().map(ToString::to_string).chain(["+Inf".into()]);
    for (bound, count) in bounds.zip(tally.within.into_iter().chain([tally.attempts])) {
        sample(lines, "attempt_seconds_bucket", &[label, ("le", &bound)], count);
    }
    sample(lines, "attempt_seconds_sum", &[label], tally.time.as_secs_f64());
    sample(lines, "attempt_seconds_count", &[label], tally.attempts);
    Ok(())
}
