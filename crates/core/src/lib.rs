//! Onceward's types and state machines.
//!
//! Nothing here does I/O, reads a clock or draws entropy: time and seeds are arguments, so a test drives the
//! same code that ships.

pub mod append;
pub mod breaker;
mod duty;
mod event;
mod filter;
mod retry;
pub mod rules;
pub mod scheduler;
pub mod sequence;
mod throttle;
pub mod trace;
pub mod wire;

pub use duty::{Duty, assign};
pub use event::{
    API_SOURCE, Absence, Content, Event, KeptHeaders, Outcome, Page, Position, Receipt, Seq, StreamHead,
    Webhook,
};
pub use filter::{Filter, Heading, Pattern, Selection};
pub use retry::RetrySchedule;
pub use throttle::Throttle;

/// The longest id, type or stream value, in bytes.
pub const MAX_NAME_BYTES: usize = 512;

/// A short, stable name for a sequence of byte strings: 128 bits of SHA-256, in hex.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    for part in parts {
        // The length keeps ("ab", "c") apart from ("a", "bc").
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    hex::encode(&context.finish().as_ref()[..16])
}

/// `time + span`, or the end of time.
pub fn later(time: jiff::Timestamp, span: std::time::Duration) -> jiff::Timestamp {
    time.checked_add(span).unwrap_or(jiff::Timestamp::MAX)
}

/// A value as an id or a part of a name: itself where it can be, and otherwise its digest. `None` if it is empty.
pub fn usable_name(value: &[u8]) -> Option<String> {
    match str::from_utf8(value) {
        Ok("") => None,
        Ok(text) if text.len() <= MAX_NAME_BYTES && !text.contains(char::is_control) => Some(text.to_owned()),
        _ => Some(format!("digest-{}", digest([value]))),
    }
}
