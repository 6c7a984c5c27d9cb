//! The breaker as a tower layer.

use std::{
    fmt::Display,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower::{Layer, Service, util::Oneshot};

use super::{Call, CircuitBreaker, Open};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error<E> {
    #[error("{0}")]
    Open(Open),
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Service(E),
}

/// Which results count against the service. Implemented by closures that give a failure's cause.
pub trait Classify<T, E> {
    fn failure(&self, result: &Result<T, E>) -> Option<String>;
}

/// What the caller gets in place of an error. Implemented by closures.
pub trait Fallback<T, E> {
    fn instead_of(&self, error: Error<E>) -> Result<T, Error<E>>;
}

/// Every `Err` is a failure.
#[derive(Debug, Clone, Copy)]
pub struct Errors;

#[derive(Debug, Clone, Copy)]
pub struct NoFallback;

impl<T, E: Display> Classify<T, E> for Errors {
    fn failure(&self, result: &Result<T, E>) -> Option<String> {
        result.as_ref().err().map(ToString::to_string)
    }
}

impl<T, E, F: Fn(&Result<T, E>) -> Option<String>> Classify<T, E> for F {
    fn failure(&self, result: &Result<T, E>) -> Option<String> {
        self(result)
    }
}

impl<T, E> Fallback<T, E> for NoFallback {
    fn instead_of(&self, error: Error<E>) -> Result<T, Error<E>> {
        Err(error)
    }
}

impl<T, E, F: Fn(Error<E>) -> Result<T, Error<E>>> Fallback<T, E> for F {
    fn instead_of(&self, error: Error<E>) -> Result<T, Error<E>> {
        self(error)
    }
}

#[derive(Debug, Clone)]
pub struct BreakerLayer<C = Errors, F = NoFallback> {
    breaker: CircuitBreaker,
    timeout: Option<Duration>,
    classify: C,
    fallback: F,
}

impl BreakerLayer {
    pub fn new(breaker: CircuitBreaker) -> Self {
        Self { breaker, timeout: None, classify: Errors, fallback: NoFallback }
    }
}

impl<C, F> BreakerLayer<C, F> {
    /// Covers the wait for the service to be ready too. Without one, a service that hangs never counts as failing.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// For services whose `Ok` may be a failure, such as an HTTP 503, or whose `Err` may be none.
    pub fn classify<T, E, G: Fn(&Result<T, E>) -> Option<String>>(self, classify: G) -> BreakerLayer<G, F> {
        BreakerLayer { breaker: self.breaker, timeout: self.timeout, classify, fallback: self.fallback }
    }

    /// Called when the breaker is open, the time is up, or the service gives an `Err` that is a failure.
    pub fn fallback<T, E, G: Fn(Error<E>) -> Result<T, Error<E>>>(self, fallback: G) -> BreakerLayer<C, G> {
        BreakerLayer { breaker: self.breaker, timeout: self.timeout, classify: self.classify, fallback }
    }
}

impl<S, C: Clone, F: Clone> Layer<S> for BreakerLayer<C, F> {
    type Service = BreakerService<S, C, F>;

    fn layer(&self, inner: S) -> Self::Service {
        BreakerService { inner, layer: self.clone() }
    }
}

#[derive(Debug, Clone)]
pub struct BreakerService<S, C = Errors, F = NoFallback> {
    inner: S,
    layer: BreakerLayer<C, F>,
}

impl<S, R, C, F> Service<R> for BreakerService<S, C, F>
where
    S: Service<R> + Clone,
    C: Classify<S::Response, S::Error> + Clone,
    F: Fallback<S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<S, R, C, F>;

    /// Always, since an open breaker must answer even when the service behind it is too stuck to be ready.
    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let BreakerLayer { breaker, timeout, classify, fallback } = &self.layer;
        let call = breaker.admit();
        ResponseFuture {
            answer: call.is_ok().then(|| Oneshot::new(self.inner.clone(), request)),
            timer: None,
            call: Some(call),
            timeout: *timeout,
            classify: classify.clone(),
            fallback: fallback.clone(),
        }
    }
}

pin_project! {
    pub struct ResponseFuture<S: Service<R>, R, C, F> {
        #[pin]
        answer: Option<Oneshot<S, R>>,
        // Made when the answer first keeps us waiting.
        #[pin]
        timer: Option<Sleep>,
        call: Option<Result<Call, Open>>,
        timeout: Option<Duration>,
        classify: C,
        fallback: F,
    }
}

impl<S, R, C, F> Future for ResponseFuture<S, R, C, F>
where
    S: Service<R>,
    C: Classify<S::Response, S::Error>,
    F: Fallback<S::Response, S::Error>,
{
    type Output = Result<S::Response, Error<S::Error>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let mut this = self.project();
        let answer = match (this.answer.as_pin_mut().map(|answer| answer.poll(context)), *this.timeout) {
            (Some(Poll::Pending), None) => return Poll::Pending,
            (Some(Poll::Pending), Some(timeout)) => {
                if this.timer.is_none() {
                    this.timer.set(Some(sleep(timeout)));
                }
                if this.timer.as_pin_mut().is_some_and(|timer| timer.poll(context).is_pending()) {
                    return Poll::Pending;
                }
                None
            }
            (Some(Poll::Ready(answer)), _) => Some(answer),
            (None, _) => None,
        };
        Poll::Ready(match (this.call.take().expect("polled after it was ready"), answer) {
            (Err(open), _) => this.fallback.instead_of(Error::Open(open)),
            (Ok(call), None) => {
                call.fail("timeout");
                this.fallback.instead_of(Error::Timeout(this.timeout.unwrap_or_default()))
            }
            (Ok(call), Some(answer)) => match this.classify.failure(&answer) {
                Some(cause) => {
                    call.fail(&cause);
                    answer.or_else(|error| this.fallback.instead_of(Error::Service(error)))
                }
                None => {
                    call.succeed();
                    answer.map_err(Error::Service)
                }
            },
        })
    }
}
