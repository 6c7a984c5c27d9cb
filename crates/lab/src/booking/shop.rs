//! The two consumers, on SQLite.

use std::{path::Path, time::Duration};

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use onceward_signature::{DEFAULT_TOLERANCE, Keys, Refusal};
use rusqlite::{Connection, OptionalExtension, Result};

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
    pub keys: Keys,
}

impl Shop {
    pub fn open(path: &Path, style: Style, keys: Keys) -> Result<Self> {
        let database = connect(path)?;
        let unique = if style == Style::Inbox { "PRIMARY KEY" } else { "" };
        database.execute_batch(&format!(
            "CREATE TABLE bookings (id TEXT PRIMARY KEY, status TEXT, seq INTEGER);
             CREATE TABLE events (id TEXT {unique}, type TEXT, booking TEXT, seq INTEGER, applied INTEGER);
             CREATE TABLE mail (subject TEXT);
             INSERT INTO bookings VALUES ('{BOOKING}', 'pending', 0);"
        ))?;
        Ok(Self { style, database, keys })
    }

    /// Only what was committed is left.
    pub fn restart(&mut self, path: &Path) -> Result<()> {
        self.database = connect(path)?;
        Ok(())
    }

    pub fn handle(&mut self, headers: &HeaderMap, body: &[u8], commits: bool) -> Result<StatusCode> {
        let verify = |tolerance| self.keys.verify(headers, body, Timestamp::now().as_second(), tolerance);
        let is_trusted = match self.style {
            Style::Inbox => verify(DEFAULT_TOLERANCE).is_ok(),
            // It checks a signature when there is one, and never the time.
            Style::Naive => matches!(verify(Duration::MAX), Ok(_) | Err(Refusal::Missing(_))),
        };
        match serde_json::from_slice(body) {
            _ if !is_trusted => Ok(StatusCode::UNAUTHORIZED),
            Err(_) => Ok(StatusCode::BAD_REQUEST),
            Ok(event) => self
                .take(&event, commits)
                .map(|()| if commits { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }),
        }
    }

    fn take(&mut self, event: &Event, commits: bool) -> Result<()> {
        if self.style == Style::Naive {
            // Outside the transaction, as a call to a mail service is.
            send_mail(&self.database, event.r#type)?;
        }
        let transaction = self.database.transaction()?;
        let row = (event.id, event.r#type, event.booking, event.seq);
        let is_new = transaction
            .execute("INSERT INTO events VALUES (?, ?, ?, ?, 0) ON CONFLICT DO NOTHING", row)?
            == 1;
        // The inbox keeps an early event until the one before it has come.
        let next = "SELECT events.rowid, type, events.seq FROM events JOIN bookings ON bookings.id = booking
                    WHERE NOT applied AND (events.seq <= bookings.seq + 1 OR ?) ORDER BY events.seq";
        let read = |row: &rusqlite::Row| <(i64, String, i64)>::try_from(row);
        while is_new
            && let Some((row, kind, seq)) =
                transaction.query_row(next, [self.style == Style::Naive], read).optional()?
        {
            transaction.execute(
                "UPDATE bookings SET status = ?, seq = ? WHERE id = ?",
                (status(&kind), seq, event.booking),
            )?;
            transaction.execute("UPDATE events SET applied = 1 WHERE rowid = ?", [row])?;
            if self.style == Style::Inbox {
                send_mail(&transaction, &kind)?;
            }
        }
        if commits { transaction.commit() } else { transaction.rollback() }
    }

    pub fn prune(&self) -> Result<()> {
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
