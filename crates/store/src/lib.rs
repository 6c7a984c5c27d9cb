//! The durable log: one contract, the databases behind it, and the loop that every reader follows.

mod contract;
mod cursor;
mod error;
mod feed;
mod sqlite;
#[cfg(test)]
mod suite;

pub use contract::{Appended, Limit, Placed, Store};
pub use cursor::{Cursor, Scope};
pub use error::{OpenError, StopOnPanic, StoreError};
pub use feed::Feed;
pub use sqlite::Sqlite;
