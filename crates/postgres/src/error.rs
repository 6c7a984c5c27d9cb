//! What PostgreSQL's errors mean.

use std::{error::Error as _, iter};

/// It leaves out the server's detail, which may quote a whole row.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The SQLSTATE, or empty if the server gave no answer.
    pub code: String,
    pub message: String,
}

impl Error {
    pub const LOCK_TIMEOUT: &str = "55P03";
    pub const CANCELLED: &str = "57014";
    pub const DISK_FULL: &str = "53100";
    pub const NOT_PERMITTED: &str = "42501";
    pub const NO_SUCH_TABLE: &str = "42P01";

    pub fn outage(message: impl ToString) -> Self {
        Self { code: String::new(), message: message.to_string() }
    }

    pub fn silence() -> Self {
        Self::outage("PostgreSQL did not answer in time")
    }

    /// A lost connection, a deadlock, a full disk, a shutdown, a lock that was not to be had, or a standby.
    pub fn may_pass(&self) -> bool {
        self.code.is_empty()
            || ["08", "40", "53", "57", "58", Self::LOCK_TIMEOUT, "25006", "25P03"]
                .iter()
                .any(|class| self.code.starts_with(class))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            // This detail names only the objects that stand in the way.
            Some(refusal) if refusal.code().code() == "2BP01" => Self {
                code: "2BP01".into(),
                message: format!("{} ({})", refusal.message(), refusal.detail().unwrap_or_default()),
            },
            Some(refusal) => Self { code: refusal.code().code().into(), message: refusal.message().into() },
            None => Self::outage(
                iter::successors(error.source(), |&error| error.source()).last().unwrap_or(&error),
            ),
        }
    }
}
