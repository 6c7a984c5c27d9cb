//! All that waits, with the reason and the mend.

use onceward_core::{
    sequence::{Reason, Withheld, missing},
    wire::{ProjectionTrouble, Stuck, StuckKind, StuckList},
};
use onceward_store::Limit;

use crate::{app::App, http::Problem};

/// What holds up a whole destination comes first, and each destination gives `limit` rows at most.
pub(crate) async fn list(app: &App, limit: usize) -> Result<StuckList, Problem> {
    let live = app.live.load_full();
    let mut stuck = app.orphans.stuck(&*app.store, |name| live.destinations.contains_key(name)).await?;
    for (name, guard) in &live.guards {
        stuck.extend(
            guard
                .breaker
                .with(|breaker, now| Stuck::of_breaker(name, breaker, now, 0))
                .map(|row| Stuck { destination: None, ..row }),
        );
    }
    for (name, projection) in &live.projections {
        let (mut troubles, head) = (projection.troubles(), app.store.feed().head());
        troubles.dedup_by(|one, other| one.cause == other.cause);
        stuck.extend(troubles.into_iter().map(|ProjectionTrouble { since, cause, event, .. }| {
            let mend =
                format!("onceward {} --projection {name}", if event.is_some() { "skip" } else { "retry" });
            let backlog = event
                .as_ref()
                .map_or_else(|| projection.status().lag, |event| (head + 1).saturating_sub(event.position));
            let (stream, seq, event_id) =
                event.map_or((None, None, None), |it| (Some(it.stream), Some(it.seq), Some(it.id)));
            Stuck {
                stream,
                seq,
                event_id,
                ..Stuck::whole(StuckKind::Projection, name, since, backlog, cause, mend)
            }
        }));
    }
    let (withheld, mut total) = app.store.withheld(limit).await?;
    total += stuck.len();
    stuck.extend(withheld.into_iter().map(of_withheld));
    for handle in live.destinations.values() {
        let list = handle.stuck(limit).await?;
        total += list.total;
        stuck.extend(list.stuck);
    }
    stuck.sort_by_key(|row| (row.kind, row.since));
    Ok(StuckList { stuck, total })
}

fn of_withheld(Withheld { source, stream, events, since, first_id, reason }: Withheld) -> Stuck {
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
