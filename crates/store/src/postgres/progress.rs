//! The tables that say how far each destination has got.

use onceward_core::{
    Position,
    scheduler::{Failure, Pause, Place, Progress, Saved, Track, Waiting},
    trace::TraceResult,
    wire::{DeadLetterEntry, DeadLetters},
};
use onceward_postgres::{Cells, Value, values};

use super::{
    database::{Database, Statement},
    trace,
};
use crate::StoreError;

const SAVE_PLACE: &str = "INSERT INTO onceward.tracks VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (destination, replay)
    DO UPDATE SET (cursor, delivered, dead_letters, paused_since, paused_cause, pending) = ($3, $4, $5, $6, $7, $8)";
const DROP_WAITING: &str =
    "DELETE FROM onceward.waiting WHERE destination = $1 AND replay = $2 AND stream = ANY($3)";
const ADD_WAITING: &str =
    "INSERT INTO onceward.waiting SELECT $1, $2, * FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11)";
const ADD_DEAD_LETTERS: &str = "INSERT INTO onceward.dead_letters SELECT DISTINCT ON (position) $1, * FROM unnest($2, $3, $4) AS it (position)
    ON CONFLICT (destination, position) DO UPDATE SET (time, cause) = (excluded.time, excluded.cause)";
const DROP_DEAD_LETTERS: &str =
    "DELETE FROM onceward.dead_letters WHERE destination = $1 AND position = ANY($2)";

pub(super) fn begin(track: &Track, cursor: Position) -> Vec<Statement> {
    let [destination, replay] = track.key();
    vec![(
        "INSERT INTO onceward.tracks VALUES ($1, $2, $3, 0, 0, NULL, NULL, '[]') ON CONFLICT DO NOTHING",
        values![destination, replay, cursor],
    )]
}

pub(super) fn save(
    track: &Track,
    Progress { place, waiting, caught_up, attempts, dead_letters }: &Progress,
) -> Vec<Statement> {
    let ([destination, replay], (since, cause)) =
        (track.key(), place.paused.as_ref().map(|it| (it.since, &it.cause)).unzip());
    let pending = serde_json::Value::from_iter(place.pending.iter().map(|position| place.cursor - position))
        .to_string();
    let mut statements = vec![(
        SAVE_PLACE,
        values![
            destination,
            replay,
            place.cursor,
            place.delivered,
            place.dead_letters,
            since,
            cause,
            pending
        ],
    )];
    if !waiting.is_empty() || !caught_up.is_empty() {
        let (streams, failures) =
            (waiting.iter().map(|it| &it.stream), waiting.iter().map(|it| it.failure.as_ref()));
        statements.push((
            DROP_WAITING,
            values![destination, replay, Value::array(streams.clone().chain(caught_up))],
        ));
        let rows = values![
            destination,
            replay,
            Value::array(streams),
            Value::array(waiting.iter().map(|it| it.next_seq)),
            Value::array(failures.clone().map(|it| Some(it?.position))),
            Value::array(failures.clone().map(|it| Some(it?.attempts))),
            Value::array(failures.clone().map(|it| Some(it?.waits_spent))),
            Value::array(failures.clone().map(|it| Some(it?.since))),
            Value::array(failures.clone().map(|it| Some(&it?.cause))),
            Value::array(failures.clone().map(|it| it?.retry_at)),
            Value::array(failures.map(|it| it?.not_before)),
        ];
        statements.push((ADD_WAITING, rows));
    }
    if !dead_letters.is_empty() {
        let (positions, times) =
            (dead_letters.iter().map(|it| it.position), dead_letters.iter().map(|it| it.time));
        let causes = Value::array(dead_letters.iter().map(|it| &it.cause));
        statements.push((
            ADD_DEAD_LETTERS,
            values![destination, Value::array(positions), Value::array(times), causes],
        ));
    }
    if track.replay.is_some() {
        let delivered =
            attempts.iter().filter(|it| it.result == TraceResult::Delivered).map(|it| it.position);
        statements.push((DROP_DEAD_LETTERS, values![destination, Value::array(delivered)]));
    }
    statements.extend((!attempts.is_empty()).then(|| trace::record_attempts(track, attempts)));
    statements
}

pub(super) fn forget(track: &Track) -> Vec<Statement> {
    let [destination, replay] = track.key();
    let deletes = [
        "DELETE FROM onceward.tracks WHERE destination = $1 AND $2 IN (replay, '')",
        "DELETE FROM onceward.waiting WHERE destination = $1 AND $2 IN (replay, '')",
        "DELETE FROM onceward.dead_letters WHERE destination = $1 AND $2 = ''",
    ];
    deletes.map(|sql| (sql, values![destination, replay])).into()
}

pub(super) async fn dead_letters(
    database: &Database,
    destination: &str,
    after: Position,
    limit: usize,
) -> Result<DeadLetters, StoreError> {
    let select = "SELECT position, stream, seq, id, type, dead_letters.time, cause FROM onceward.dead_letters JOIN onceward.events USING (position)
                  WHERE destination = $1 AND position > $2 ORDER BY position LIMIT $3";
    let rows = database.read(select, values![destination, after, limit]).await?;
    let total = database
        .read("SELECT count(*) FROM onceward.dead_letters WHERE destination = $1", values![destination])
        .await?;
    let entry = |mut row: Cells| DeadLetterEntry {
        position: row.take(),
        stream: row.take(),
        seq: row.take(),
        event_id: row.take(),
        kind: row.take(),
        time: row.take(),
        cause: row.take(),
    };
    Ok(DeadLetters {
        dead_letters: rows.iter().map(Cells::of).map(entry).collect(),
        total: Cells::of(&total[0]).take(),
    })
}

pub(super) async fn load(database: &Database, track: &Track) -> Result<Option<Saved>, StoreError> {
    let ([destination, replay], connection) = (track.key(), database.pool.take().await?);
    let place = "SELECT cursor, pending, paused_since, paused_cause, delivered, dead_letters FROM onceward.tracks WHERE destination = $1 AND replay = $2";
    let waiting = "SELECT stream, next_seq, position, attempts, waits_spent, since, cause, retry_at, not_before FROM onceward.waiting
                   WHERE destination = $1 AND replay = $2 ORDER BY stream";
    let ((), places, rows, ()) = tokio::try_join!(
        biased;
        connection.script("BEGIN ISOLATION LEVEL REPEATABLE READ"),
        connection.run(place, values![destination, replay]),
        connection.run(waiting, values![destination, replay]),
        connection.script("COMMIT"),
    )?;
    connection.release();
    let Some(mut row) = places.first().map(Cells::of) else { return Ok(None) };
    let cursor: Position = row.take();
    let distances: Vec<u64> =
        serde_json::from_str(&row.take::<String>()).map_err(|error| StoreError::Failed(error.to_string()))?;
    let paused = row.take::<Option<_>>().zip(row.take()).map(|(since, cause)| Pause { since, cause });
    let pending = distances.into_iter().map(|distance| cursor - distance).collect();
    let place = Place { cursor, pending, paused, delivered: row.take(), dead_letters: row.take() };
    let waiting = rows.iter().map(Cells::of).map(|mut row| Waiting {
        stream: row.take(),
        next_seq: row.take(),
        failure: row.take::<Option<_>>().map(|position| Failure {
            position,
            attempts: row.take(),
            waits_spent: row.take(),
            since: row.take(),
            cause: row.take(),
            retry_at: row.take(),
            not_before: row.take(),
        }),
    });
    Ok(Some(Saved { place, waiting: waiting.collect() }))
}
