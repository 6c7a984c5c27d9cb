//! The `events` table.

use std::sync::Arc;

use foldhash::HashMap;
use onceward_core::{Content, Event, Filter, KeptHeaders, Page, Position, Seq, trace::Arrival};
use onceward_postgres::{Cells, Row, Value, values};

use super::database::{Database, Known, Statement};
use crate::{Limit, StoreError, Survey, page::PageBuilder, summary::Summary};

const MAX_ROWS_A_QUERY: u64 = 4096;
pub(super) const SUMMARY: &str = "position, source, stream, seq, id, type, time, terminal, secret, note";
/// The body comes along only if it is under `$1` bytes, so that a page of large ones is not fetched to be thrown away.
const CANDIDATE: &str =
    "position, source, stream, seq, time, id, type, schema_version, terminal, snapshot, headers,
    octet_length(body)::bigint, CASE WHEN octet_length(body) <= $1 THEN body END";

/// There is one event at least. A `guess` gives the event that it takes to be the last.
pub(super) fn append(events: &[(Arc<Event>, Arrival)], epoch: &str, guess: Option<Known>) -> Statement {
    let sql =
        "SELECT onceward.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)";
    let (all, arrivals) = (events.iter().map(|it| &*it.0), events.iter().map(|it| &it.1));
    let (contents, first) = (all.clone().map(|event| &event.content), &events[0].0);
    let values = values![
        guess.is_some(),
        first.position - 1,
        epoch,
        first.time,
        Value::array(all.clone().map(|it| &it.source)),
        Value::array(all.clone().map(|it| &it.stream)),
        Value::array(all.map(|it| it.seq)),
        Value::array(contents.clone().map(|it| &it.id)),
        Value::array(contents.clone().map(|it| &it.kind)),
        Value::array(contents.clone().map(|it| it.schema_version)),
        Value::array(contents.clone().map(|it| it.terminal)),
        Value::array(contents.clone().map(|it| it.snapshot)),
        Value::array(arrivals.clone().map(|it| it.secret)),
        Value::array(arrivals.map(|it| &it.note)),
        Value::array(contents.clone().map(|it| &*it.headers.0)),
        Value::array(contents.map(|it| &*it.body)),
        guess.and_then(|known| known.time),
    ];
    (sql, values)
}

pub(super) fn summary(row: &Row) -> Summary {
    let mut row = Cells::of(row);
    Summary {
        position: row.take(),
        source: row.take(),
        stream: row.take(),
        seq: row.take(),
        id: row.take(),
        kind: row.take(),
        time: row.take(),
        terminal: row.take(),
        arrival: Arrival { secret: row.take(), note: row.take() },
    }
}

/// Also gives the size of its body, which it may lack.
fn candidate(row: &Row) -> (Event, usize) {
    let mut row = Cells::of(row);
    let (position, source, stream, seq, time) = (row.take(), row.take(), row.take(), row.take(), row.take());
    let (id, kind, schema_version, terminal, snapshot) =
        (row.take(), row.take(), row.take(), row.take(), row.take());
    let (headers, size, body) =
        (KeptHeaders(row.take()), row.take(), row.take::<Option<Vec<u8>>>().unwrap_or_default().into());
    let content = Content { id, kind, schema_version, terminal, snapshot, headers, body };
    (Event { position, source, stream, seq, time, content }, size)
}

/// Says whether the page has room for more.
async fn fill(
    database: &Database,
    page: &mut PageBuilder,
    rows: Vec<Row>,
    filter: &Filter,
    offset: fn(&Event) -> u64,
) -> Result<bool, StoreError> {
    let (mut room, mut steps, mut lacking) = (page.room(), Vec::new(), Vec::new());
    for (event, size) in rows.iter().map(candidate) {
        let is_wanted = filter.passes(&event);
        if is_wanted {
            room = Limit { events: room.events.saturating_sub(1), bytes: room.bytes.saturating_sub(size) };
            lacking.extend((event.content.body.len() < size).then_some(event.position));
        }
        steps.push((offset(&event), is_wanted.then_some(event)));
        if is_wanted && (room.events == 0 || room.bytes == 0) {
            break;
        }
    }
    let whole = HashMap::from_iter(
        read_at(database, &lacking).await?.into_iter().map(|event| (event.position, event)),
    );
    Ok(steps.into_iter().all(|(offset, event)| {
        page.step(
            offset,
            event.map(|event| whole.get(&event.position).cloned().unwrap_or_else(|| event.into())),
        )
    }))
}

pub(super) async fn read_log(
    database: &Database,
    after: Position,
    head: Position,
    filter: &Filter,
    limit: Limit,
) -> Result<Page, StoreError> {
    let select = format!(
        "SELECT {CANDIDATE} FROM onceward.events WHERE position > $2 AND position <= $3 ORDER BY position"
    );
    let (mut page, mut from, mut span) =
        (PageBuilder::new(after, limit), after, (limit.events as u64).clamp(1, MAX_ROWS_A_QUERY));
    while from < head {
        let through = head.min(from + span);
        let rows =
            database.read(&select, values![limit.bytes as u64 / (through - from), from, through]).await?;
        if !fill(database, &mut page, rows, filter, |event| event.position).await? {
            break;
        }
        (from, span) = (through, MAX_ROWS_A_QUERY.min(span * 4));
    }
    Ok(page.finish_at(head))
}

pub(super) async fn read_stream(
    database: &Database,
    stream: &str,
    after: Seq,
    limit: Limit,
) -> Result<Page, StoreError> {
    let select = format!(
        "SELECT {CANDIDATE} FROM onceward.events WHERE stream = $2 AND seq > $3 AND seq <= $4 ORDER BY seq"
    );
    let (mut page, events) = (PageBuilder::new(after, limit), limit.events.max(1));
    let rows = database
        .read(&select, values![limit.bytes / events, stream, after, after.saturating_add(events as u64)])
        .await?;
    fill(database, &mut page, rows, &Filter::default(), |event| event.seq).await?;
    Ok(page.finish())
}

pub(super) async fn read_at(
    database: &Database,
    positions: &[Position],
) -> Result<Vec<Arc<Event>>, StoreError> {
    if positions.is_empty() {
        return Ok(Vec::new());
    }
    let select = format!("SELECT {CANDIDATE} FROM onceward.events WHERE position = ANY($2)");
    let rows = database.read(&select, values![u64::MAX, Value::array(positions)]).await?;
    let found = HashMap::from_iter(
        rows.iter().map(|row| Arc::new(candidate(row).0)).map(|event| (event.position, event)),
    );
    let missing = |position| StoreError::Failed(format!("it has no event at position {position}"));
    positions.iter().map(|position| found.get(position).cloned().ok_or_else(|| missing(position))).collect()
}

/// A stream's events below `seq`, the last first.
pub(super) async fn before(
    database: &Database,
    stream: &str,
    seq: Seq,
    count: usize,
) -> Result<Vec<Summary>, StoreError> {
    let select = format!(
        "SELECT {SUMMARY} FROM onceward.events WHERE stream = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3"
    );
    Ok(database.read(&select, values![stream, seq, count]).await?.iter().map(summary).collect())
}

pub(super) async fn survey(
    database: &Database,
    mut survey: Survey,
    filter: &Filter,
    enough: u64,
) -> Result<Survey, StoreError> {
    let last = database.feed.head().min(filter.last()).min(survey.next + enough.clamp(256, MAX_ROWS_A_QUERY));
    let select = format!(
        "SELECT {SUMMARY} FROM onceward.events WHERE position > $1 AND position <= $2 ORDER BY position"
    );
    for row in database.read(&select, values![survey.next, last]).await? {
        if survey.events >= enough {
            return Ok(survey);
        }
        survey.step(summary(&row).heading(), filter);
    }
    Ok(Survey { next: last.max(survey.next), ..survey })
}
