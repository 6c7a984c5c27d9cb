//! The built binary, over sockets and on real files.

mod access;
mod api;
mod arrivals;
mod breakers;
mod brokers;
#[cfg(target_os = "linux")]
mod campaign;
mod clients;
mod cluster;
mod commands;
mod console;
mod delivery;
mod fuzzing;
mod guards;
mod input;
mod lab;
mod lifecycle;
mod live;
mod manual;
mod monitoring;
mod outbox;
mod projections;
mod providers;
mod replays;
mod retention;
mod sequences;
mod stored;
mod support;
mod webhooks;
mod websocket;

/// Whether gateways keep their store in PostgreSQL unless they name one.
const ON_POSTGRES: bool = false;
