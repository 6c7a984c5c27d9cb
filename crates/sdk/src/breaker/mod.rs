//! The gateway's own circuit breaker, for any call that a program makes.
//!
//! ```
//! use std::time::Duration;
//! use onceward_sdk::breaker::{BreakerLayer, CircuitBreaker, Policy};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let breaker = CircuitBreaker::new(Policy { consecutive: 5, ..Policy::default() });
//! let layer = BreakerLayer::new(breaker.clone())
//!     .timeout(Duration::from_millis(300))
//!     .fallback(|_| Ok(vec!["a best seller"]));
//! let recommendations = layer.layer(service_fn(async |_user: u64| Err::<Vec<&str>, _>("down")));
//! assert_eq!(recommendations.oneshot(7).await.unwrap(), ["a best seller"]);
//! # }
//! ```

mod layer;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
pub use layer::{
    BreakerLayer, BreakerService, Classify, Error, Errors, Fallback, NoFallback, ResponseFuture,
};
pub use onceward_core::breaker::{Breaker, Change, History, Policy, State, is_failure_status};
use onceward_core::{
    breaker::{Outcome, Permit},
    later,
};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Clones share one state. Its lock is never held during a call.
#[derive(Debug, Clone)]
pub struct CircuitBreaker(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    breaker: Mutex<Breaker>,
    /// Time is counted from here on Tokio's clock, which never jumps and which a test can pause.
    origin: (Instant, Timestamp),
}

/// The call was not made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the circuit breaker is open")]
pub struct Open {
    /// Absent while it is held open by hand.
    pub retry_after: Option<Duration>,
}

/// A call that was let through. Dropping it counts as neither success nor failure, and frees a probe's place.
#[derive(Debug)]
pub struct Call {
    breaker: CircuitBreaker,
    permit: Option<Permit>,
}

impl CircuitBreaker {
    pub fn new(policy: Policy) -> Self {
        Breaker::new(policy).into()
    }

    pub fn admit(&self) -> Result<Call, Open> {
        let if_closed = self.0.breaker.lock().admit_if_closed();
        let permit = if_closed.map(Ok).unwrap_or_else(|| {
            self.with(|breaker, now| {
                let wait = |until: Timestamp| until.duration_since(now).unsigned_abs();
                breaker.admit(now).map_err(|refused| Open { retry_after: refused.until.map(wait) })
            })
        });
        Ok(Call { permit: Some(permit?), breaker: self.clone() })
    }

    pub fn state(&self) -> State {
        self.with(Breaker::state)
    }

    /// For the history, and for forcing it open or closed.
    pub fn with<T>(&self, work: impl FnOnce(&mut Breaker, Timestamp) -> T) -> T {
        let (mut breaker, (instant, time)) = (self.0.breaker.lock(), self.0.origin);
        // Read under the lock, so that the breaker never sees time go backwards.
        work(&mut breaker, later(time, instant.elapsed()))
    }
}

impl From<Breaker> for CircuitBreaker {
    fn from(breaker: Breaker) -> Self {
        Self(Arc::new(Shared { breaker: breaker.into(), origin: (Instant::now(), Timestamp::now()) }))
    }
}

impl Call {
    pub fn is_probe(&self) -> bool {
        self.permit.as_ref().is_some_and(Permit::is_probe)
    }

    pub fn succeed(mut self) {
        self.settle(Outcome::Success);
    }

    /// `cause` goes into the history if this opens the breaker.
    pub fn fail(mut self, cause: &str) {
        self.settle(Outcome::Failure(cause));
    }

    fn settle(&mut self, outcome: Outcome) {
        if let Some(permit) = self.permit.take() {
            self.breaker.with(|breaker, now| breaker.settle(now, permit, outcome));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.settle(Outcome::Unknown);
    }
}
