//! The two consumers, on SQLite.

use std::{path::Path, time::Duration};

use http::{HeaderMap, StatusCode};
use onceward_sdk::inbox::{BadKey, Inbox, Refusal, Scheme};
use rusqlite::{Connection, Error, OptionalExtension, Result, Transaction};

use super::{BOOKING, State, cases::Event};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Naive,
    Inbox,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    FailsBeforeCommit,
    StopsBeforeReply,
    OutlastsSender,
}

pub struct Shop {
    style: Style,
    database: Connection,
    /// The naive one uses it only to check signatures.
    pub inbox: Inbox,
}

pub fn inbox<'a>(style: Style, secrets: impl IntoIterator<Item = &'a str>) -> Result<Inbox, BadKey> {
    let inbox = Inbox::new("bookings", Scheme::STANDARD, secrets)?;
    Ok(if style == Style::Naive { inbox.with_tolerance(Duration::MAX) } else { inbox })
}

impl Shop {
    pub fn open(path: &Path, style: Style, inbox: Inbox) -> Result<Self> {
        let database = connect(path)?;
        inbox.create_in_sqlite(&database)?;
        database.execute_batch(&format!(
            "CREATE TABLE bookings (id TEXT PRIMARY KEY, status TEXT, seq INTEGER);
             CREATE TABLE events (id TEXT, type TEXT, booking TEXT, seq INTEGER, applied INTEGER);
             CREATE TABLE mail (subject TEXT);
             INSERT INTO bookings VALUES ('{BOOKING}', 'pending', 0);"
        ))?;
        Ok(Self { style, database, inbox })
    }

    /// Only what was committed is left.
    pub fn restart(&mut self, path: &Path) -> Result<()> {
        self.database = connect(path)?;
        Ok(())
    }

    pub fn handle(&mut self, headers: &HeaderMap, body: &[u8], commits: bool) -> StatusCode {
        // The naive one checks a signature only when there is one.
        match (self.inbox.verify(headers, body), serde_json::from_slice(body)) {
            (Err(refusal), _) if self.style == Style::Inbox || !matches!(refusal, Refusal::Missing(_)) => {
                StatusCode::UNAUTHORIZED
            }
            (_, Err(_)) => StatusCode::BAD_REQUEST,
            (_, Ok(event)) => {
                self.take(&event, commits).map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK)
            }
        }
    }

    fn take(&mut self, event: &Event, commits: bool) -> Result<()> {
        let style = self.style;
        let effect = |transaction: &Transaction| {
            apply(transaction, event, style).and(if commits { Ok(()) } else { Err(Error::InvalidQuery) })
        };
        if style == Style::Inbox {
            return self.inbox.trusting(event.id).once_in_sqlite(&mut self.database, effect).map(drop);
        }
        // Outside the transaction, as a call to a mail service is.
        send_mail(&self.database, event.r#type)?;
        let transaction = self.database.transaction()?;
        effect(&transaction).and_then(|()| transaction.commit())
    }

    pub fn prune(&self) -> Result<()> {
        self.inbox.prune_in_sqlite(&self.database, Duration::ZERO)?;
        self.database.execute("DELETE FROM events WHERE applied", []).map(drop)
    }

    /// Feeds its own rows to a consumer of its style that starts from nothing.
    pub fn rebuild_into(&self, fresh: &mut Self) -> Result<()> {
        let mut rows = self.database.prepare("SELECT id, type, booking, seq FROM events ORDER BY rowid")?;
        for row in rows.query_map([], |row| <(String, String, String, i64)>::try_from(row))? {
            let (id, kind, booking, seq) = row?;
            fresh.take(&Event { id: &id, r#type: &kind, booking: &booking, seq }, true)?;
        }
        Ok(())
    }

    pub fn state(&self) -> Result<State> {
        let column = |sql| {
            self.database.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>>>()
        };
        Ok(State {
            rows: column("SELECT id || iif(applied, '', '*') FROM events ORDER BY rowid")?,
            booking: column("SELECT status FROM bookings")?.concat(),
            mail: column("SELECT subject FROM mail ORDER BY rowid")?,
        })
    }
}

fn apply(transaction: &Transaction, event: &Event, style: Style) -> Result<()> {
    transaction.execute(
        "INSERT INTO events VALUES (?, ?, ?, ?, 0)",
        (event.id, event.r#type, event.booking, event.seq),
    )?;
    // The one with an inbox keeps an early event until the one before it has come.
    let next = "SELECT events.rowid, type, events.seq FROM events JOIN bookings ON bookings.id = booking
                WHERE NOT applied AND (events.seq <= bookings.seq + 1 OR ?) ORDER BY events.seq";
    let read = |row: &rusqlite::Row| <(i64, String, i64)>::try_from(row);
    while let Some((row, kind, seq)) =
        transaction.query_row(next, [style == Style::Naive], read).optional()?
    {
        transaction.execute(
            "UPDATE bookings SET status = ?, seq = ? WHERE id = ?",
            (status(&kind), seq, event.booking),
        )?;
        transaction.execute("UPDATE events SET applied = 1 WHERE rowid = ?", [row])?;
        if style == Style::Inbox {
            send_mail(transaction, &kind)?;
        }
    }
    Ok(())
}

fn connect(path: &Path) -> Result<Connection> {
    let database = Connection::open(path)?;
    // The story stops a process and never the machine, so it need not wait for the disk.
    database.pragma_update(None, "synchronous", "off").map(|()| database)
}

fn status(kind: &str) -> &str {
    kind.trim_start_matches("booking.")
}

fn send_mail(database: &Connection, kind: &str) -> Result<()> {
    database.execute("INSERT INTO mail VALUES (?)", [status(kind)]).map(drop)
}
