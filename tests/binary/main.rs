//! The built binary, over sockets and on real files.

mod access;
mod api;
mod breakers;
mod clients;
mod commands;
mod crashes;
mod delivery;
mod guards;
mod lab;
mod lifecycle;
mod live;
mod monitoring;
mod projections;
mod providers;
mod replays;
mod sequences;
mod support;
mod webhooks;
mod websocket;
