//! Readers that catch up and then stay live. Each is only a cursor: one that is slow holds one chunk, and is waited
//! for by nobody.

mod broadcast;
mod chunk;
pub(crate) mod sse;
mod subscription;
pub(crate) mod websocket;

use std::time::Duration;

pub(crate) use broadcast::Broadcast;

/// Well within the minute after which most proxies close a silent connection.
const HEARTBEAT: Duration = Duration::from_secs(15);
