//! Projections: SQL tables that follow the log, with their checkpoint in the same commit as their rows.
//!
//! A version is one set of tables, built from position 0 by one definition. A projection has the version that answers
//! queries, and at times a second that is being built to replace it.

mod config;
mod database;
mod definition;
mod fleet;
mod postgres;
mod projection;
mod query;
mod sql;
mod sqlite;
mod supervisor;
#[cfg(test)]
mod tests;
mod version;

pub use config::{ProjectionConfig, Settings};
pub use database::Rows;
pub use fleet::Projections;
pub use projection::Projection;
pub use query::QueryError;
