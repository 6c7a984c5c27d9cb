//! The gateway: loads the configuration, wires the parts, and owns the HTTP routes and who may call them.

mod access;
mod activity;
mod alerts;
mod app;
mod arrivals;
mod breakers;
mod config;
mod duties;
mod erasure;
mod gateway;
mod http;
mod live;
mod metrics;
mod monitor;
mod refusals;
mod retention;
mod stuck;
pub mod token;

pub use config::{Config, DEFAULT_FILE, Locations, Origin, Overrides};
pub use gateway::{Gateway, GatewayError};
