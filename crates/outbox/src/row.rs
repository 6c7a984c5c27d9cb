//! Rows, on their way into the log.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use onceward_core::{Content, Outcome, Webhook, sequence::Numbering, usable_name};

use crate::{Outbox, table::Table, trouble::Trouble};

pub(crate) const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// Those of one commit.
pub(crate) struct Rows<'a> {
    outbox: &'a Outbox,
    payload_type: &'a str,
    events: Vec<Webhook>,
    bytes: usize,
}

impl<'a> Rows<'a> {
    pub fn new(outbox: &'a Outbox, table: &'a Table) -> Self {
        let payload_type = table.columns[4].as_ref().map_or("", |column| &column.kind);
        Self { outbox, payload_type, events: Vec::new(), bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.events.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// `cell` gives the text of a column, by its place in the settings. No row is refused for its shape.
    pub fn push<'r>(&mut self, cell: impl Fn(usize) -> Option<&'r [u8]>) {
        let (settings, name) = (&self.outbox.settings, |index| cell(index).and_then(usable_name));
        // An id that is empty still names its row.
        let (id, kind) = (name(0).unwrap_or_else(|| "''".into()), name(3).unwrap_or_default());
        let (stream, numbering) = match name(2) {
            Some(aggregate) => {
                let numbering = (settings.columns.len() > 5).then(|| Numbering::parse(name(5).as_deref()));
                let kind = name(1).map(|kind| kind + ":").unwrap_or_default();
                (format!("{}:{kind}{aggregate}", settings.name), numbering.unwrap_or_default())
            }
            None => (format!("{}:event:{id}", settings.name), Numbering::ByArrival),
        };
        let (media_type, body) = match (cell(4), self.payload_type) {
            (None, _) => ("application/json", Bytes::from_static(b"null")),
            (Some(text), "bytea") => (
                "application/octet-stream",
                hex::decode(&text[2.min(text.len())..]).unwrap_or_else(|_| text.into()).into(),
            ),
            (Some(text), kind)
                if kind.starts_with("json")
                    || serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok() =>
            {
                ("application/json", Bytes::copy_from_slice(text))
            }
            (Some(text), _) => ("text/plain; charset=utf-8", Bytes::copy_from_slice(text)),
        };
        self.bytes += body.len();
        let terminal = settings.terminal.iter().any(|pattern| pattern.matches(&kind));
        let mut content = Content { terminal, ..Content::new(id, kind, body) };
        content.headers.push("content-type", media_type.as_bytes());
        self.events.push(Webhook {
            source: settings.name.clone(),
            stream: stream.into(),
            content,
            numbering,
            arrival: Default::default(),
        });
    }

    /// For a row of [`Table::select`].
    pub fn push_selected(&mut self, row: &onceward_postgres::Row) {
        self.push(|index| row.get::<_, Option<&str>>(index).map(str::as_bytes));
    }

    /// Says whether there were any.
    pub async fn commit(&mut self) -> Result<bool, Trouble> {
        if self.events.is_empty() {
            return Ok(false);
        }
        self.bytes = 0;
        let receipts = self.outbox.store.ingest_all(std::mem::take(&mut self.events)).await?;
        self.outbox
            .rows
            .fetch_add(receipts.iter().filter(|it| it.outcome != Outcome::Duplicate).count() as u64, Relaxed);
        Ok(true)
    }
}
