//! The `withheld` and `gaps` tables.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use onceward_core::{
    Content, KeptHeaders, Webhook,
    rules::Taken,
    sequence::{Numbering, Reason, Turn, Withheld},
    trace::Arrival,
};
use onceward_postgres::{Cells, Connection, Error, Value, values};

use super::database::Database;
use crate::{StoreError, WithheldQuery};

/// What a batch knows of numbered streams, so that an event which comes in its turn costs no round trip.
#[derive(Default)]
pub(super) struct Numbers(HashMap<String, Standing>);

pub(super) struct Standing {
    pub skipped: u64,
    pub may_hold: bool,
}

impl Numbers {
    pub async fn fetch(&mut self, connection: &Connection, streams: HashSet<&str>) -> Result<(), Error> {
        let select = "SELECT name, (SELECT coalesce(sum(last - first + 1), 0)::bigint FROM onceward.gaps WHERE stream = name),
                             (SELECT true FROM onceward.withheld WHERE state = 'held' AND stream = name LIMIT 1) IS NOT NULL
                      FROM unnest($1) AS name";
        if !streams.is_empty() {
            for mut row in connection.run(select, vec![Value::array(streams)]).await?.iter().map(Cells::of) {
                self.0.insert(row.take(), Standing { skipped: row.take(), may_hold: row.take() });
            }
        }
        Ok(())
    }

    pub async fn of(&mut self, connection: &Connection, stream: &str) -> Result<&mut Standing, Error> {
        if !self.0.contains_key(stream) {
            self.fetch(connection, HashSet::from_iter([stream])).await?;
        }
        Ok(self.0.get_mut(stream).expect("it has been fetched"))
    }
}

pub(super) async fn first_held(
    connection: &Connection,
    stream: &str,
    at_least: u64,
) -> Result<Option<u64>, Error> {
    let select = "SELECT number FROM onceward.withheld WHERE state = 'held' AND stream = $1 AND number >= $2 ORDER BY number NULLS FIRST LIMIT 1";
    Ok(connection.run(select, values![stream, at_least]).await?.first().map(|row| Cells::of(row).take()))
}

pub(super) async fn insert(
    connection: &Connection,
    webhook: &Webhook,
    state: &str,
    cause: Option<&str>,
    time: Timestamp,
) -> Result<(), Error> {
    let Webhook { source, stream, content: it, numbering, arrival } = webhook;
    let insert =
        "INSERT INTO onceward.withheld VALUES ($1, $2, $3, $4, $5, $6, $7, 1, $8, $9, $10, $11, $12, $13)";
    let place = values![&it.id, source, stream, state, numbering.number(), cause, time];
    let content = values![&it.kind, it.terminal, arrival.secret, &arrival.note, &*it.headers.0, &*it.body];
    connection.run(insert, place.into_iter().chain(content).collect()).await.map(drop)
}

pub(super) async fn take(
    connection: &Connection,
    stream: &Arc<str>,
    state: &str,
) -> Result<Option<Taken>, Error> {
    let delete = "DELETE FROM onceward.withheld WHERE (id, source) = (
                      SELECT id, source FROM onceward.withheld WHERE state = $1 AND stream = $2 ORDER BY number NULLS FIRST, entry LIMIT 1
                  ) RETURNING id, type, body, terminal, headers, secret, note, source, time, cause";
    Ok(connection.run(delete, values![state, stream]).await?.first().map(Cells::of).map(|mut row| {
        let content = Content::new(row.take::<String>(), row.take::<String>(), row.take::<Vec<u8>>());
        let webhook = Webhook {
            content: Content { terminal: row.take(), headers: KeptHeaders(row.take()), ..content },
            arrival: Arrival { secret: row.take(), note: row.take() },
            source: row.take(),
            stream: stream.clone(),
            numbering: Numbering::ByArrival,
        };
        Taken { webhook, since: row.take(), cause: row.take() }
    }))
}

pub(super) async fn list(
    database: &Database,
    query: &WithheldQuery,
) -> Result<(Vec<Withheld>, usize), StoreError> {
    let select = "SELECT total, first.source, stream, events, since, first.id, first.cause, lowest,
                         1 + (SELECT coalesce(max(seq), 0) FROM onceward.events WHERE stream = it.stream)
                           + (SELECT coalesce(sum(last - gaps.first + 1), 0)::bigint FROM onceward.gaps WHERE stream = it.stream)
        FROM (SELECT state, stream, count(*) AS events, min(time) AS since, min(number) AS lowest, count(*) OVER () AS total
              FROM onceward.withheld WHERE state IN ('held', 'set_aside') AND stream = coalesce($2, stream)
              GROUP BY state, stream HAVING state <> 'held' OR min(time) <= coalesce($3, 'infinity') ORDER BY since LIMIT $1) AS it,
        LATERAL (SELECT source, id, cause FROM onceward.withheld WHERE state = it.state AND stream = it.stream ORDER BY entry LIMIT 1) AS first
        ORDER BY since";
    let (mut all, mut total) = (Vec::new(), 0);
    for mut row in database
        .read(select, values![query.limit, &query.stream, query.gaps_until])
        .await?
        .iter()
        .map(Cells::of)
    {
        total = row.take();
        let (source, stream, events, since, first_id) =
            (row.take(), row.take(), row.take(), row.take(), row.take());
        let (cause, lowest, turn): (Option<_>, _, _) =
            (row.take(), row.take(), Turn { number: row.take(), is_closed: false });
        all.push(Withheld {
            source,
            stream,
            events,
            since,
            first_id,
            reason: cause.map_or(Reason::gap(turn, lowest), Reason::SetAside),
        });
    }
    Ok((all, total))
}
