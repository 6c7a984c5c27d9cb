//! Why an outbox is not reading.

use onceward_store::StoreError;

/// Each is tried again by itself, so mending its cause is enough.
#[derive(Debug, Clone)]
pub(crate) struct Trouble {
    /// With the mend.
    pub cause: String,
    /// Rows may have been missed, and only a person can say to go on without them.
    pub needs_consent: bool,
}

impl Trouble {
    pub fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), needs_consent: false }
    }
}

impl From<onceward_postgres::Error> for Trouble {
    fn from(error: onceward_postgres::Error) -> Self {
        Self::new(error)
    }
}

impl From<StoreError> for Trouble {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

impl From<pgwire_replication::PgWireError> for Trouble {
    fn from(error: pgwire_replication::PgWireError) -> Self {
        Self::new(format!(
            "replication failed: {error}; if that goes on, check that `outbox` is PostgreSQL's own address and not a pooler's"
        ))
    }
}
