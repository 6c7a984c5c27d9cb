//! The durable log: one contract, the databases behind it, and the loop that every reader follows.

mod contract;
mod cursor;
mod error;
mod feed;
mod lease;
mod migrate;
mod notes;
mod page;
mod postgres;
mod removal;
mod restore;
mod search;
mod sqlite;
#[cfg(test)]
mod suite;
mod summary;
mod survey;
mod writes;

pub use contract::{Store, StreamQuery, WithheldQuery};
pub use cursor::{Cursor, Scope};
pub use error::{Damage, OpenError, StopOnPanic, StoreError};
pub use feed::Feed;
pub use lease::Lease;
pub use migrate::{MigrateError, Stage, migrate};
pub use notes::Notes;
pub use page::Limit;
pub use postgres::{Call, Cluster, Postgres};
pub use removal::{Removal, WithheldContent, WithheldKey};
pub use restore::{RestoreError, Restored, restore_postgres, restore_sqlite};
pub use search::Kind;
pub use sqlite::Sqlite;
pub use summary::Summary;
pub use survey::Survey;

/// For an epoch or a node.
fn random_name() -> String {
    format!("{:012x}", uuid::Uuid::new_v4().as_u128() >> 80)
}

/// In whole milliseconds, as a store keeps it.
fn now() -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(jiff::Timestamp::now().as_millisecond())
        .expect("the present is in range")
}
