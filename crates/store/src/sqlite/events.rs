//! Reading the `events` table.

use std::{collections::BTreeMap, sync::Arc};

use onceward_core::{API_SOURCE, Event, Filter, Page, Position, Seq, StreamHead, trace::Arrival};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::{
    index::Index,
    rows::{Cells, missing, timestamp},
};
use crate::{
    Limit, Survey,
    page::{MAX_SCANNED, PageBuilder},
    summary::Summary,
};

/// The log as one connection sees it, up to `head`.
#[derive(Clone, Copy)]
pub(super) struct Log<'a> {
    pub connection: &'a Connection,
    pub index: &'a Index,
    pub head: Position,
    /// Those after the head, for the writer. Only `first_copy` and `stream_head` find them.
    pub uncommitted: &'a [Arc<Event>],
}

impl<'a> Log<'a> {
    pub fn new(connection: &'a Connection, index: &'a Index, head: Position) -> Self {
        Self { connection, index, head, uncommitted: &[] }
    }

    pub fn at(self, position: Position) -> Result<Arc<Event>> {
        let mut select = self.connection.prepare_cached("SELECT * FROM events WHERE position = ?1")?;
        select
            .query_row([position], |row| {
                let cells = Cells::verified(row, position)?;
                cells.event(cells.heading()?)
            })
            .optional()?
            .ok_or_else(|| missing(position))
    }

    /// The index may know of events past the head, which are not committed yet.
    fn candidate(self, position: Position) -> Result<Option<Arc<Event>>> {
        match position.checked_sub(self.head + 1) {
            Some(index) => Ok(self.uncommitted.get(index as usize).cloned()),
            None => self.at(position).map(Some),
        }
    }

    /// For lists, where reading each body for its checksum would cost too much. `None` past the head.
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

    pub fn first_copy(self, source: &str, stream: &str, id: &str) -> Result<Option<Arc<Event>>> {
        let is_it = |event: &Arc<Event>| {
            &*event.source == source
                && event.content.id == id
                && (source != API_SOURCE || &*event.stream == stream)
        };
        let candidates = self.index.by_identity(self.connection, source, stream, id)?;
        candidates
            .into_iter()
            .find_map(|position| self.candidate(position).map(|event| event.filter(is_it)).transpose())
            .transpose()
    }

    pub fn stream_head(self, stream: &str) -> Result<Option<StreamHead>> {
        let last = self
            .index
            .last_of_stream(self.connection, stream, |position| self.candidate_in(stream, position))?;
        Ok(last.map(|event| StreamHead::at(&event)))
    }

    fn candidate_in(self, stream: &str, position: Position) -> Result<Option<Arc<Event>>> {
        Ok(self.candidate(position)?.filter(|event| &*event.stream == stream))
    }

    /// Hands over the rows at these positions, each checked, while `take` finds room in the page. Damage ends a page that has
    /// begun, so that a reader gets all that comes before it.
    fn scan(
        self,
        (first, last): (Position, Position),
        page: &mut PageBuilder,
        take: impl Fn(&Cells, &mut PageBuilder) -> Result<()>,
    ) -> Result<()> {
        let last = last.min(self.head);
        let mut select =
            self.connection.prepare_cached("SELECT * FROM events WHERE position BETWEEN ?1 AND ?2")?;
        let mut rows = select.query([first, last])?;
        for position in first..=last {
            if page.is_full() {
                break;
            }
            match rows
                .next()
                .and_then(|row| row.ok_or_else(|| missing(position)))
                .and_then(|row| Cells::verified(row, position))
            {
                Ok(cells) => take(&cells, page)?,
                Err(_) if page.has_begun() => page.cut_short(),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn read(self, after: Position, filter: &Filter, limit: Limit) -> Result<Page> {
        let mut page = PageBuilder::new(after, limit);
        self.scan((after.min(self.head) + 1, self.head), &mut page, |cells, page| {
            let heading = cells.heading()?;
            page.step(
                heading.position,
                filter.passes_heading(heading).then(|| cells.event(heading)).transpose()?,
            );
            Ok(())
        })?;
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
            survey.step(Cells::<7>::of(row)?.heading()?, filter);
        }
        Ok(survey)
    }

    pub fn read_stream(self, stream: &str, after: Seq, limit: Limit) -> Result<Page> {
        let mut page = PageBuilder::new(after, limit);
        // One snapshot for all the rows is much cheaper than one for each.
        let _snapshot = self.connection.unchecked_transaction()?;
        // No stream is longer than the log.
        let first = after.min(self.head) + 1;
        let candidates =
            self.index.by_stream(self.connection, stream, first..=first + limit.events as u64)?;
        let take = |cells: &Cells, page: &mut PageBuilder| {
            let heading = cells.heading()?;
            if heading.stream == stream {
                page.step(heading.seq, Some(cells.event(heading)?));
            }
            Ok(())
        };
        // Stepping to a neighbour costs far less than finding it afresh.
        for run in candidates.chunk_by(|one, next| *next == one + 1) {
            self.scan((run[0], run[run.len() - 1]), &mut page, take)?;
            if page.is_full() {
                break;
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
                if let Some(event) = self.candidate_in(stream, position)?.filter(|event| filter.passes(event))
                {
                    return Ok(event.seq);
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
