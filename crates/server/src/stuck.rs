//! All that waits, with the reason and the mend.

use onceward_core::wire::{Stuck, StuckList};
use onceward_store::Limit;

use crate::{app::App, http::Problem};

/// What holds up a whole destination comes first, and each destination gives `limit` rows at most.
pub(crate) async fn list(app: &App, limit: usize) -> Result<StuckList, Problem> {
    let live = app.live.load_full();
    let mut stuck = app.orphans.stuck(&*app.store, |name| live.destinations.contains_key(name)).await?;
    for (name, guard) in &live.guards {
        stuck.extend(guard.breaker.with(|breaker, _| Stuck::of_breaker(name, breaker, 0)));
    }
    let mut total = stuck.len();
    for handle in live.destinations.values() {
        let list = handle.stuck(limit).await?;
        total += list.total;
        stuck.extend(list.stuck);
    }
    stuck.sort_by_key(|row| (row.kind, row.since));
    Ok(StuckList { stuck, total })
}

/// Adds what takes a read of the log.
pub(crate) async fn describe(app: &App, row: &mut Stuck) -> Result<(), Problem> {
    if let (Some(stream), Some(seq)) = (row.stream.clone(), row.seq) {
        let page = app.store.read_stream(stream.clone(), seq - 1, Limit { events: 1, bytes: 0 }).await?;
        row.event_id = page.events.first().map(|event| event.content.id.clone());
        row.backlog = app.store.stream_head(stream).await?.map_or(0, |head| head.seq + 1 - seq);
    }
    Ok(())
}
