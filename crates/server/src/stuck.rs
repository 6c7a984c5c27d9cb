//! All that waits, with the reason and the mend.

use onceward_core::{
    sequence::{Reason, Withheld, missing},
    wire::{Stuck, StuckKind, StuckList},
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
    if let (Some(stream), Some(seq)) = (row.stream.clone(), row.seq) {
        let page = app.store.read_stream(stream.clone(), seq - 1, Limit { events: 1, bytes: 0 }).await?;
        row.event_id = page.events.first().map(|event| event.content.id.clone());
        let behind = app.store.stream_head(stream).await?.map_or(0, |head| head.seq + 1 - seq);
        row.backlog = row.backlog.min(behind);
    }
    Ok(())
}
