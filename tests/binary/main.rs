//! The built binary, over sockets and on real files.

mod api;
mod breakers;
mod commands;
mod crashes;
mod delivery;
mod guards;
mod lab;
mod lifecycle;
mod monitoring;
mod providers;
mod replays;
mod support;
mod webhooks;
