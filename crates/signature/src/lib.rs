//! Signs and verifies webhooks as their providers do.
//!
//! A [`Scheme`] is data: which bytes are signed, and where the result travels. One signer and one verifier read it.
//!
//! ```
//! use std::time::Duration;
//! use onceward_signature::{Keys, Message, Scheme};
//!
//! let keys = Keys::new(Scheme::named("stripe")?, ["whsec_example"])?;
//! let (body, now) = (br#"{"id":"evt_1"}"#, 1_800_000_000);
//! let mut headers = http::HeaderMap::new();
//! keys.sign(&Message { id: "evt_1", kind: "", timestamp: now, body }, &mut headers);
//! assert_eq!(keys.verify(&headers, body, now, Duration::from_mins(5)), Ok(0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod described;
mod handshake;
mod keys;
mod providers;
mod scheme;
mod sign;
mod twilio;
mod verify;

pub use described::Description;
pub use handshake::answer_subscription;
pub use keys::{BadKey, Keys};
pub use providers::SCHEMES;
pub use scheme::{Conventions, Handshake, Scheme, UnknownScheme};
pub use sign::Message;
pub use verify::{DEFAULT_TOLERANCE, Refusal};
