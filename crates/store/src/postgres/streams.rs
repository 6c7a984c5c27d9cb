//! The `streams` table.

use onceward_core::wire::{StreamInfo, StreamList};
use onceward_postgres::{Cells, values};

use super::database::Database;
use crate::{Lease, StoreError, StreamQuery};

const EVENTS_A_COMMIT: u64 = 20_000;
const CATCH_UP: &str = "INSERT INTO onceward.streams
    SELECT DISTINCT ON (stream) stream, seq, terminal, time FROM onceward.events WHERE position > $1 AND position <= $2 ORDER BY stream, seq DESC
    ON CONFLICT (name) DO UPDATE SET (seq, closed, last_time) = (excluded.seq, excluded.closed, excluded.last_time)
    WHERE excluded.seq > streams.seq";

pub(super) async fn list(database: &Database, query: &StreamQuery) -> Result<StreamList, StoreError> {
    let rows = database
        .read("SELECT listing.position, log.position FROM onceward.listing, onceward.log", values![])
        .await?;
    let mut row = Cells::of(&rows[0]);
    let (listed, head): (u64, u64) = (row.take(), row.take());
    for after in (listed..head).step_by(EVENTS_A_COMMIT as usize) {
        let through = head.min(after + EVENTS_A_COMMIT);
        let moved = ("UPDATE onceward.listing SET position = greatest(position, $1)", values![through]);
        database.write(&Lease::UNCONTESTED, vec![moved, (CATCH_UP, values![after, through])]).await?;
    }
    let select = "SELECT name, seq, closed, last_time FROM onceward.streams
        WHERE name >= $1 AND name < $1 || chr(1114111) AND name > $2 AND ($3 IS NULL OR closed = $3) AND ($4 IS NULL OR last_time <= $4)
        ORDER BY name LIMIT $5";
    let (mut streams, mut after, page) = (Vec::new(), query.after.clone(), query.limit.max(100) + 1);
    while streams.len() <= query.limit {
        let rows = database
            .read(select, values![&query.prefix, &after, query.closed, query.idle_since, page])
            .await?;
        for mut row in rows.iter().map(Cells::of) {
            let info =
                StreamInfo { stream: row.take(), seq: row.take(), closed: row.take(), last_time: row.take() };
            after = info.stream.to_string();
            streams.extend(query.visible.iter().any(|pattern| pattern.matches(&after)).then_some(info));
        }
        if rows.len() < page {
            break;
        }
    }
    let more = streams.len() > query.limit;
    streams.truncate(query.limit);
    Ok(StreamList { streams, more })
}
