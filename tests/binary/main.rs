//! The built binary, over sockets and on real files.

mod api;
mod commands;
mod crashes;
mod delivery;
mod lab;
mod lifecycle;
mod providers;
mod support;
mod webhooks;
