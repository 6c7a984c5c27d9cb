//! The PostgreSQL plumbing that the store, projections, outboxes and the lab share.
//!
//! Nothing here outlives a transaction on the server (no session settings, locks or prepared statements), so all of it
//! works behind PgBouncer in transaction mode.

mod address;
mod error;
mod pool;
mod tls;
mod values;

pub use address::{Address, SslMode, TlsFiles};
pub use error::Error;
pub use pool::{Connection, Pool};
pub use tokio_postgres::{Client, Row, types::Type};
pub use values::{Cells, Param, Value};

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
