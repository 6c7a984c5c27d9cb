//! The `events` table.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;
use onceward_core::{
    API_SOURCE, Content, Event, Filter, Heading, KeptHeaders, Page, Position, Seq, StreamHead, trace::Arrival,
};
use rusqlite::{Connection, OptionalExtension, Result, Row, params, types::FromSqlError};

use super::index::Index;
use crate::{
    Limit, Survey,
    contract::{MAX_SCANNED, PageBuilder},
    summary::Summary,
};

macro_rules! select_events {
    ($rest:literal) => {
        concat!(
            "SELECT position, source, stream, seq, id, type, time, schema_version, terminal, snapshot, headers, body
             FROM events ",
            $rest
        )
    };
}

/// The log as one connection sees it, up to `head`.
#[derive(Clone, Copy)]
pub(super) struct Log<'a> {
    pub connection: &'a Connection,
    pub index: &'a Index,
    pub head: Position,
}

impl Log<'_> {
    pub fn insert(self, event: &Event, arrival: &Arrival) -> Result<()> {
        let Event { position, source, stream, seq, time, content } = event;
        let Content { id, kind, schema_version, terminal, snapshot, headers, body } = content;
        self.connection
            .prepare_cached(
                "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
            )?
            .execute(params![
                position,
                source,
                stream,
                seq,
                id,
                kind,
                time.as_millisecond(),
                schema_version,
                terminal,
                snapshot,
                arrival.secret,
                arrival.note,
                headers.0,
                &body[..],
            ])?;
        if *snapshot {
            self.connection
                .prepare_cached("INSERT OR REPLACE INTO snapshots VALUES (?1, ?2)")?
                .execute(params![stream, seq])?;
        }
        self.index.add(source, stream, id, *seq, *position);
        Ok(())
    }

    pub fn at(self, position: Position) -> Result<Arc<Event>> {
        self.connection.prepare_cached(select_events!("WHERE position = ?1"))?.query_row([position], event)
    }

    /// `None` past the head, where the index may know of events that are not committed yet.
    pub fn summary(self, position: Position) -> Result<Option<Summary>> {
        let select = "SELECT source, stream, seq, id, type, time, terminal, secret, note FROM events
                      WHERE position = ?1 AND position <= ?2";
        let read = |row: &Row| {
            Ok(Summary {
                position,
                source: row.get(0)?,
                stream: row.get(1)?,
                seq: row.get(2)?,
                id: row.get(3)?,
                kind: row.get(4)?,
                time: timestamp(row.get(5)?)?,
                terminal: row.get(6)?,
                arrival: Arrival { secret: row.get(7)?, note: row.get(8)? },
            })
        };
        self.connection.prepare_cached(select)?.query_row([position, self.head], read).optional()
    }

    pub fn first_copy(self, source: &str, stream: &str, id: &str) -> Result<Option<Summary>> {
        let is_it = |row: &Summary| {
            &*row.source == source && row.id == id && (source != API_SOURCE || &*row.stream == stream)
        };
        let candidates = self.index.by_identity(self.connection, source, stream, id)?;
        candidates
            .into_iter()
            .find_map(|position| self.summary(position).map(|row| row.filter(is_it)).transpose())
            .transpose()
    }

    pub fn stream_head(self, stream: &str) -> Result<Option<StreamHead>> {
        let last = self
            .index
            .last_of_stream(self.connection, stream, |position| self.summary_in(stream, position))?;
        Ok(last.map(Summary::into_head))
    }

    fn summary_in(self, stream: &str, position: Position) -> Result<Option<Summary>> {
        Ok(self.summary(position)?.filter(|row| &*row.stream == stream))
    }

    pub fn read(self, after: Position, filter: &Filter, limit: Limit) -> Result<Page> {
        let mut page = PageBuilder::new(after, limit);
        let mut select =
            self.connection.prepare_cached(select_events!("WHERE position > ?1 AND position <= ?2"))?;
        let mut rows = select.query([after.min(self.head), self.head])?;
        while let Some(row) = rows.next()? {
            let wanted = filter.passes_heading(heading(row)?);
            if !page.step(row.get(0)?, wanted.then(|| event(row)).transpose()?) {
                break;
            }
        }
        Ok(page.finish_at(self.head))
    }

    pub fn survey(self, mut survey: Survey, filter: &Filter, enough: u64) -> Result<Survey> {
        let last = self.head.min(filter.last()).min(survey.next + MAX_SCANNED as u64);
        let select = "SELECT position, source, stream, seq, NULL, type, time FROM events WHERE position > ?1 AND position <= ?2";
        let mut select = self.connection.prepare_cached(select)?;
        let mut rows = select.query([survey.next, last])?;
        while survey.events < enough
            && let Some(row) = rows.next()?
        {
            survey.step(heading(row)?, filter);
        }
        Ok(survey)
    }

    pub fn read_stream(self, stream: &str, after: Seq, limit: Limit) -> Result<Page> {
        let mut page = PageBuilder::new(after, limit);
        // No stream is longer than the log.
        let first = after.min(self.head) + 1;
        let candidates =
            self.index.by_stream(self.connection, stream, first..=first + limit.events as u64)?;
        // One snapshot for all the rows is much cheaper than one for each.
        let _snapshot = self.connection.unchecked_transaction()?;
        let mut select =
            self.connection.prepare_cached(select_events!("WHERE position BETWEEN ?1 AND min(?2, ?3)"))?;
        // Stepping to a neighbour costs far less than finding it afresh.
        'reading: for run in candidates.chunk_by(|one, next| *next == one + 1) {
            let mut rows = select.query([run[0], run[run.len() - 1], self.head])?;
            while let Some(row) = rows.next()? {
                let event = event(row)?;
                if &*event.stream == stream && !page.step(event.seq, Some(event)) {
                    break 'reading;
                }
            }
        }
        Ok(page.finish())
    }

    pub fn previous_seq(self, stream: &str, mut before: Seq, filter: &Filter) -> Result<Seq> {
        while before > 1 {
            let from = before.saturating_sub(16).max(1);
            for position in
                self.index.by_stream(self.connection, stream, from..=before - 1)?.into_iter().rev()
            {
                match self.summary_in(stream, position)? {
                    Some(row) if filter.passes_heading(row.heading()) => return Ok(row.seq),
                    _ => {}
                }
            }
            before = from;
        }
        Ok(0)
    }

    pub fn note_source(self, source: &str, position: Position) -> Result<()> {
        self.connection
            .execute("INSERT OR IGNORE INTO sources VALUES (?1, ?2)", params![source, position])
            .map(drop)
    }

    pub fn sources(self) -> Result<BTreeMap<String, Position>> {
        self.connection
            .prepare("SELECT name, first_position FROM sources")?
            .query_map([], |row| row.try_into())?
            .collect()
    }
}

fn event(row: &Row) -> Result<Arc<Event>> {
    let content = Content {
        id: row.get(4)?,
        kind: row.get(5)?,
        schema_version: row.get(7)?,
        terminal: row.get(8)?,
        snapshot: row.get(9)?,
        headers: KeptHeaders(row.get(10)?),
        body: Bytes::from(row.get::<_, Vec<u8>>(11)?),
    };
    let time = timestamp(row.get(6)?)?;
    Ok(Arc::new(Event {
        position: row.get(0)?,
        source: row.get(1)?,
        stream: row.get(2)?,
        seq: row.get(3)?,
        time,
        content,
    }))
}

fn heading<'a>(row: &'a Row) -> Result<Heading<'a>> {
    let (source, stream, kind) = (text(row, 1)?, text(row, 2)?, text(row, 5)?);
    Ok(Heading {
        position: row.get(0)?,
        source,
        stream,
        seq: row.get(3)?,
        kind,
        time: timestamp(row.get(6)?)?,
    })
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

pub(super) fn timestamp(milliseconds: i64) -> Result<Timestamp> {
    Ok(Timestamp::from_millisecond(milliseconds).map_err(|_| FromSqlError::OutOfRange(milliseconds))?)
}
