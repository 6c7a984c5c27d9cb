//! The gateway: loads the configuration, wires the parts, and owns the HTTP routes and who may call them.

mod app;
mod config;
mod gateway;
mod http;
mod listener;
mod refusals;
pub mod token;

pub use config::{Config, DEFAULT_FILE, Locations, Origin, Overrides};
pub use gateway::{Gateway, GatewayError};
