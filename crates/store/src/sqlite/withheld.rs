//! The `withheld` and `gaps` tables: webhooks that are acknowledged, and not in the log.

use std::sync::Arc;

use onceward_core::{
    Content, KeptHeaders, Outcome, Receipt, Webhook,
    sequence::{AFTER_TERMINAL, Numbering, Placement, Reason, Turn, Withheld, aside_stream, missing},
    trace::{Arrival, Authenticity, TraceEntry, TraceResult},
};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::{
    batch::Batch,
    events::{Log, timestamp},
};

const EVENTS_A_COMMIT: u64 = 1024;
const BYTES_A_COMMIT: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Moved {
    pub events: u64,
    bytes: usize,
    /// It stopped at its limit.
    pub more: bool,
}

impl Moved {
    fn add(&mut self, webhook: &Webhook) {
        self.events += 1;
        self.bytes += webhook.content.body.len();
        self.more = self.events >= EVENTS_A_COMMIT || self.bytes >= BYTES_A_COMMIT;
    }
}

fn skipped(connection: &Connection, stream: &str) -> Result<u64> {
    let select = "SELECT coalesce(sum(last - first + 1), 0) FROM gaps WHERE stream = ?1";
    connection.prepare_cached(select)?.query_row([stream], |row| row.get(0))
}

impl Batch<'_> {
    /// The stream of the withheld event that this is a copy of.
    pub fn count_withheld_copy(&self, source: &str, id: &str) -> Result<Option<Arc<str>>> {
        let select = "SELECT stream FROM withheld WHERE id = ?1 AND source = ?2";
        let stream = self
            .log
            .connection
            .prepare_cached(select)?
            .query_row([id, source], |row| row.get(0))
            .optional()?;
        if stream.is_some() {
            self.log.connection.execute(
                "UPDATE withheld SET copies = copies + 1 WHERE id = ?1 AND source = ?2",
                [id, source],
            )?;
        }
        Ok(stream)
    }

    fn turn(&self, stream: &str) -> Result<Turn> {
        Ok(Turn::of(self.head(stream)?.as_ref(), skipped(self.log.connection, stream)?))
    }

    pub fn place_numbered(&self, stream: &str, numbering: Numbering) -> Result<Placement> {
        let number = if let Numbering::Given(number) = numbering { number } else { 0 };
        let select = "SELECT 1 FROM withheld WHERE state = 'held' AND stream = ?1 AND number = ?2";
        Ok(self
            .turn(stream)?
            .place(numbering, self.log.connection.prepare_cached(select)?.exists(params![stream, number])?))
    }

    /// With a cause it is set aside, and without one held.
    pub fn withhold(&self, webhook: Webhook, cause: Option<String>) -> Result<Receipt> {
        let Webhook {
            source,
            stream,
            content: Content { id, kind, terminal, headers, body, .. },
            numbering,
            arrival,
        } = webhook;
        let (state, outcome) =
            if cause.is_some() { ("set_aside", Outcome::SetAside) } else { ("held", Outcome::Held) };
        let (number, time) = (
            if let Numbering::Given(number) = numbering { Some(number) } else { None },
            self.time.as_millisecond(),
        );
        self.log
            .connection
            .prepare_cached(
                "INSERT INTO withheld VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 1, ?8, ?9, ?10, ?11, ?12, ?13)",
            )?
            .execute(params![
                id,
                source,
                stream,
                state,
                number,
                cause,
                time,
                kind,
                terminal,
                arrival.secret,
                arrival.note,
                headers.0,
                &body[..]
            ])?;
        Ok(Receipt::withheld(stream, outcome))
    }

    /// Removes the stream's first event in this state, if its number is `at_most` that.
    fn take(&self, stream: &Arc<str>, state: &str, at_most: u64) -> Result<Option<Webhook>> {
        let select = "SELECT rowid, coalesce(number, 0) FROM withheld WHERE state = ?1 AND stream = ?2 ORDER BY number, rowid LIMIT 1";
        let first = self
            .log
            .connection
            .prepare_cached(select)?
            .query_row([state, stream], |row| <(i64, u64)>::try_from(row))
            .optional()?;
        let Some((row, _)) = first.filter(|&(_, number)| number <= at_most) else { return Ok(None) };
        let read = |row: &Row| {
            let (source, id, kind, terminal, headers, body, secret, note, time, cause): (
                _,
                String,
                String,
                _,
                _,
                Vec<u8>,
                _,
                _,
                _,
                Option<String>,
            ) = row.try_into()?;
            let (mut arrival, time) = (Arrival { secret, note }, timestamp(time)?);
            arrival.add_note(&cause.map_or_else(
                || format!("held since {time:.3}"),
                |cause| format!("set aside at {time:.3}: {cause}"),
            ));
            let content = Content { terminal, headers: KeptHeaders(headers), ..Content::new(id, kind, body) };
            Ok(Some(Webhook {
                source,
                stream: stream.clone(),
                content,
                numbering: Numbering::ByArrival,
                arrival,
            }))
        };
        let delete = "DELETE FROM withheld WHERE rowid = ?1 RETURNING source, id, type, terminal, headers, body, secret, note, time, cause";
        self.log.connection.prepare_cached(delete)?.query_row([row], read)
    }

    /// Moves held events into the log while it is their turn.
    pub fn admit_held(&mut self, stream: &Arc<str>) -> Result<Moved> {
        let (mut moved, mut turn) = (Moved::default(), self.turn(stream)?);
        while !moved.more
            && !turn.is_closed
            && let Some(webhook) = self.take(stream, "held", turn.number)?
        {
            moved.add(&webhook);
            turn = Turn { number: turn.number + 1, is_closed: webhook.content.terminal };
            self.insert_webhook(webhook)?;
        }
        if turn.is_closed {
            let update =
                "UPDATE withheld SET state = 'set_aside', cause = ?2 WHERE state = 'held' AND stream = ?1";
            self.log.connection.prepare_cached(update)?.execute([stream, AFTER_TERMINAL])?;
        }
        Ok(moved)
    }

    pub fn skip_gap(&mut self, stream: &str) -> Result<()> {
        let (connection, first) = (self.log.connection, self.turn(stream)?.number);
        let select = "SELECT min(number) FROM withheld WHERE state = 'held' AND stream = ?1";
        let Some(next) = connection
            .query_row(select, [stream], |row| row.get::<_, Option<u64>>(0))?
            .filter(|&next| next > first)
        else {
            return Ok(());
        };
        connection.execute(
            "INSERT INTO gaps VALUES (?1, ?2, ?3, ?4)",
            params![stream, first, next - 1, self.time.as_millisecond()],
        )?;
        let update = "UPDATE withheld SET note = concat_ws('; ', note, ?3) WHERE state = 'held' AND stream = ?1 AND number = ?2";
        connection
            .execute(
                update,
                params![stream, next, format!("an operator skipped {} before it", missing(first, next - 1))],
            )
            .map(drop)
    }

    pub fn deliver_aside(&mut self, stream: &Arc<str>) -> Result<Moved> {
        let mut moved = Moved::default();
        while !moved.more
            && let Some(mut webhook) = self.take(stream, "set_aside", u64::MAX)?
        {
            moved.add(&webhook);
            (webhook.stream, webhook.content.terminal) = (aside_stream(stream), false);
            self.claim_stream(&mut webhook, true)?;
            self.insert_webhook(webhook)?;
        }
        Ok(moved)
    }

    pub fn dismiss_aside(&mut self, stream: &str) -> Result<u64> {
        let update = "UPDATE withheld SET state = 'dismissed' WHERE state = 'set_aside' AND stream = ?1";
        self.log.connection.execute(update, [stream]).map(|rows| rows as u64)
    }
}

pub(super) fn list(log: Log, limit: usize) -> Result<(Vec<Withheld>, usize)> {
    // Beside min(), SQLite takes the other columns from the same row.
    let mut select = log.connection.prepare_cached(
        "SELECT source, stream, count(*), min(time) AS since, id, cause, count(*) OVER (),
                (SELECT min(number) FROM withheld AS held WHERE held.state = 'held' AND held.stream = withheld.stream)
         FROM withheld WHERE state IN ('held', 'set_aside') GROUP BY state, stream ORDER BY since LIMIT ?1",
    )?;
    let (mut rows, mut all, mut total) = (select.query([limit])?, Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (source, stream, events, since, first_id, cause, count, next): (
            _,
            Arc<str>,
            _,
            _,
            _,
            _,
            _,
            Option<u64>,
        ) = row.try_into()?;
        let reason = match cause {
            Some(cause) => Reason::SetAside(cause),
            None => {
                let turn = Turn::of(log.stream_head(&stream)?.as_ref(), skipped(log.connection, &stream)?);
                Reason::Gap(turn.number, next.unwrap_or(0).saturating_sub(1).max(turn.number))
            }
        };
        all.push(Withheld { source, stream, events, since: timestamp(since)?, first_id, reason });
        total = count;
    }
    Ok((all, total))
}

pub(super) fn trace(connection: &Connection, id: &str) -> Result<Vec<TraceEntry>> {
    let select = "SELECT time, state = 'held', source, stream, copies, secret, nullif(concat_ws('; ', note, cause), '') FROM withheld WHERE id = ?1";
    let entry = |row: &Row| {
        let (time, is_held, source, stream, attempt, secret, cause) = row.try_into()?;
        let entry = TraceEntry::new(
            timestamp(time)?,
            if is_held { TraceResult::Held } else { TraceResult::SetAside },
            source,
            Some(id.into()),
        );
        Ok(TraceEntry { stream, attempt, secret, cause, signature: Some(Authenticity::Valid), ..entry })
    };
    connection.prepare_cached(select)?.query_map([id], entry)?.collect()
}
