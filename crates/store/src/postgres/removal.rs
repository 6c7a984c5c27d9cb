//! Pruning, erasing and expiring. Autovacuum makes the space free again.

use jiff::Timestamp;
use onceward_core::{Absence, Content, KeptHeaders, Position};
use onceward_postgres::{Cells, Value, values};

use super::{
    database::{Database, Statement},
    events::{SUMMARY, summary},
};
use crate::{
    Removal, StoreError, Summary, WithheldContent, WithheldKey,
    removal::{ERASED_CAUSE, TRACE_ROWS_A_STEP, WITHHELD_A_PAGE},
};

/// It locks the tables for as long as it takes, so when to run it is the operator's choice.
pub(super) const SCRUB: &str = "run VACUUM FULL onceward.events, onceward.withheld, onceward.trace, onceward.waiting, \
    onceward.dead_letters, onceward.tracks, onceward.notes, onceward.calls; PostgreSQL's WAL and backups keep the old bytes until they expire";

pub(super) async fn unpruned(
    database: &Database,
    after: Position,
    through: Position,
) -> Result<Vec<Summary>, StoreError> {
    let select = format!(
        "SELECT {SUMMARY} FROM onceward.events WHERE position > $1 AND position <= $2 AND headers <> $3 ORDER BY position"
    );
    Ok(database
        .read(&select, values![after, through, Absence::Pruned.mark()])
        .await?
        .iter()
        .map(summary)
        .collect())
}

pub(super) async fn withheld_after(
    database: &Database,
    (id, source): &WithheldKey,
) -> Result<Vec<WithheldContent>, StoreError> {
    let select = "SELECT id, type, body, headers, source, stream FROM onceward.withheld WHERE (id, source) > ($1, $2) ORDER BY id, source LIMIT $3";
    let read = |mut row: Cells| {
        let content = Content::new(row.take::<String>(), row.take::<String>(), row.take::<Vec<u8>>());
        WithheldContent {
            content: Content { headers: KeptHeaders(row.take()), ..content },
            source: row.take(),
            stream: row.take(),
        }
    };
    Ok(database
        .read(select, values![id, source, WITHHELD_A_PAGE])
        .await?
        .iter()
        .map(Cells::of)
        .map(read)
        .collect())
}

pub(super) fn remove(removal: &Removal) -> Vec<Statement> {
    match removal {
        Removal::Events(positions, absence) => {
            let blank =
                "UPDATE onceward.events SET note = NULL, headers = $2, body = '' WHERE position = ANY($1)";
            let mut statements = vec![(blank, values![Value::array(positions), absence.mark()])];
            statements.extend(forget_attempts(positions, *absence));
            // Last, since writers wait for this row.
            let announce = "UPDATE onceward.log SET blankings = blankings + 1, blanked_through = greatest(blanked_through, $1)";
            statements.push((announce, values![positions.iter().max().copied()]));
            statements
        }
        Removal::Attempts(positions) => forget_attempts(positions, Absence::Erased),
        Removal::Withheld((id, source)) => vec![(
            "UPDATE onceward.withheld SET note = NULL, headers = $3, body = '' WHERE id = $1 AND source = $2",
            values![id, source, Absence::Erased.mark()],
        )],
        Removal::Causes(text) => [
            "UPDATE onceward.trace SET cause = $2 WHERE strpos(cause, $1) > 0",
            "UPDATE onceward.dead_letters SET cause = $2 WHERE strpos(cause, $1) > 0",
            "UPDATE onceward.tracks SET paused_cause = $2 WHERE strpos(paused_cause, $1) > 0",
            "UPDATE onceward.waiting SET cause = $2 WHERE strpos(cause, $1) > 0",
        ]
        .map(|sql| (sql, values![text, ERASED_CAUSE]))
        .into(),
    }
}

fn forget_attempts(positions: &[Position], absence: Absence) -> Vec<Statement> {
    let all = || Value::array(positions);
    let mut statements = vec![("DELETE FROM onceward.trace WHERE position = ANY($1)", values![all()])];
    if absence == Absence::Erased {
        statements.extend(
            [
                "UPDATE onceward.waiting SET cause = $2 WHERE position = ANY($1)",
                "UPDATE onceward.dead_letters SET cause = $2 WHERE position = ANY($1)",
            ]
            .map(|sql| (sql, values![all(), ERASED_CAUSE])),
        );
    }
    statements
}

pub(super) async fn expire_trace(
    database: &Database,
    after: Position,
    until: Timestamp,
) -> Result<Option<Position>, StoreError> {
    let sql = "WITH reach AS (
            SELECT max(position) AS through FROM (SELECT position FROM onceward.trace WHERE position > $1 ORDER BY position LIMIT $3) AS next
            WHERE (SELECT time FROM onceward.events WHERE position = next.position) < $2
        ), gone AS (DELETE FROM onceward.trace WHERE position > $1 AND position <= (TABLE reach) AND time < $2)
        TABLE reach";
    Ok(Cells::of(&database.read(sql, values![after, until, TRACE_ROWS_A_STEP]).await?[0]).take())
}
