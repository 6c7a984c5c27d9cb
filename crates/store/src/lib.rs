//! The durable log: one contract, the databases behind it, and the loop that every reader follows.

mod contract;
mod cursor;
mod error;
mod feed;
mod notes;
mod sqlite;
#[cfg(test)]
mod suite;
mod survey;

pub use contract::{Appended, Limit, Placed, Store, StreamQuery};
pub use cursor::{Cursor, Scope};
pub use error::{OpenError, StopOnPanic, StoreError};
pub use feed::Feed;
pub use notes::Notes;
pub use sqlite::Sqlite;
pub use survey::Survey;
