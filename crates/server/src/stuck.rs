//! All that waits, with the reason and the mend.

use jiff::Timestamp;
use onceward_core::{
    Duty,
    sequence::{Reason, Withheld, missing},
    wire::{Stuck, StuckKind, StuckList},
};
use onceward_store::{Limit, Sqlite, StoreError, WithheldQuery};

use crate::{
    app::App,
    duties::{self, Reach, Request},
    http::Problem,
};

/// What holds up a whole destination comes first, and each destination gives `limit` rows at most.
pub(crate) async fn list(app: &App, query: WithheldQuery, reach: Reach) -> Result<StuckList, Problem> {
    let (live, mut stuck, mut unlisted) = (app.live.load_full(), Vec::new(), 0);
    if reach == Reach::Cluster || app.store.attends(&Duty::Housekeeping) {
        stuck.extend(app.orphans.stuck(&*app.store, |name| is_configured(app, name)).await?);
        let left = onceward_outbox::left_slots(&*app.store, |slot| live.reads_slot(slot)).await?;
        stuck.extend(left.into_iter().filter(|row| {
            live.outboxes.contains_key(&*row.name) || !is_done_elsewhere(app, Duty::Outbox(&row.name))
        }));
        let (withheld, total) = app.store.withheld(query.clone()).await?;
        unlisted += total - withheld.len();
        stuck.extend(withheld.into_iter().map(of_withheld));
    }
    if let Some((since, error)) = app.store.file().and_then(Sqlite::damage) {
        let mend = if matches!(error, StoreError::DamagedIndex(_)) {
            "stop the server, and start it"
        } else {
            "onceward restore FILE"
        };
        stuck.push(Stuck::whole(StuckKind::Damaged, "store", since, 0, error.to_string(), mend.into()));
    }
    for (name, guard) in &live.guards {
        stuck.extend(
            guard
                .breaker
                .with(|breaker, now| Stuck::of_breaker(name, breaker, now, 0))
                .map(|row| Stuck { destination: None, ..row }),
        );
    }
    let (lists, silent) =
        duties::ask_each::<StuckList>(app, live.duties(), Request::Stuck(query.limit, query.stream), reach)
            .await;
    for list in lists {
        unlisted += list.total - list.stuck.len();
        stuck.extend(list.stuck);
    }
    stuck.extend(silent.into_iter().map(|duty| {
        let cause = format!("no node answers for the {duty}; another takes over within 10 s");
        Stuck::whole(StuckKind::Unattended, duty.name(), Timestamp::now(), 0, cause, "onceward status".into())
    }));
    stuck.sort_by_key(|row| (row.kind, row.since));
    Ok(StuckList { total: stuck.len() + unlisted, stuck })
}

pub(crate) fn is_configured(app: &App, destination: &str) -> bool {
    app.live.load().destinations.contains_key(destination)
        || is_done_elsewhere(app, Duty::Destination(destination))
}

/// By a node that has a newer or an older configuration.
fn is_done_elsewhere(app: &App, duty: Duty) -> bool {
    let nodes = app.store.cluster().map(|cluster| cluster.nodes());
    nodes.into_iter().flatten().any(|node| !node.is_answering && node.duties.contains(&duty.to_string()))
}

/// What an operator agrees to lose: these numbers, or this many events.
pub(crate) fn mark(withheld: &Withheld) -> String {
    match withheld.reason {
        Reason::Gap(first, last) => format!("{first}-{last}"),
        Reason::SetAside(_) => withheld.events.to_string(),
    }
}

fn of_withheld(withheld: Withheld) -> Stuck {
    let (seen, Withheld { source, stream, events, since, first_id, reason }) =
        (Some(mark(&withheld)), withheld);
    let (kind, cause, flag) = match reason {
        Reason::Gap(first, last) => (
            StuckKind::Gap,
            format!("waiting for {}; have the producer send again, or go on without", missing(first, last)),
            "skip-gap",
        ),
        Reason::SetAside(cause) => (StuckKind::SetAside, cause, "deliver-aside"),
    };
    let mend =
        format!("onceward release --stream={} --{flag}", shlex::try_quote(&stream).unwrap_or_default());
    Stuck {
        stream: Some(stream),
        event_id: Some(first_id),
        seen,
        ..Stuck::whole(kind, &source, since, events, cause, mend)
    }
}

/// Adds what takes a read of the log.
pub(crate) async fn describe(app: &App, row: &mut Stuck) -> Result<(), Problem> {
    if let (Some(stream), Some(seq), None) = (row.stream.clone(), row.seq, &row.event_id) {
        let page = app.store.read_stream(stream.clone(), seq - 1, Limit { events: 1, bytes: 0 }).await?;
        row.event_id = page.events.first().map(|event| event.content.id.clone());
        let behind = app.store.stream_head(stream).await?.map_or(0, |head| head.seq + 1 - seq);
        row.backlog = row.backlog.min(behind);
    }
    Ok(())
}
