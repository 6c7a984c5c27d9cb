//! The tests of the binary that do not depend on the kind of store, again with PostgreSQL behind PgBouncer.

#[path = "binary"]
mod shared {
    pub mod access;
    pub mod api;
    pub mod arrivals;
    pub mod breakers;
    pub mod delivery;
    pub mod input;
    pub mod live;
    pub mod monitoring;
    pub mod replays;
    pub mod retention;
    pub mod sequences;
    #[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
    pub mod support;
    pub mod webhooks;
    pub mod websocket;
}

use shared::support;

const ON_POSTGRES: bool = true;
