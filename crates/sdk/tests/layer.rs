//! The tower layer, on a paused clock.

use std::{
    future,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use onceward_sdk::breaker::{BreakerLayer, CircuitBreaker, Error, Policy, State};
use tokio::time::{Instant, advance};
use tower::{Layer, ServiceExt, service_fn};

const SECOND: Duration = Duration::from_secs(1);

fn breaker() -> CircuitBreaker {
    CircuitBreaker::new(Policy { consecutive: 2, ..Policy::default() })
}

#[tokio::test(start_paused = true)]
async fn a_hung_service_is_cut_off_and_then_probed_by_one_caller_while_the_rest_fall_back_at_once() {
    let (breaker, calls) = (breaker(), AtomicUsize::new(0));
    let hung = service_fn(|()| {
        calls.fetch_add(1, SeqCst);
        future::pending::<Result<&str, &str>>()
    });
    let service = BreakerLayer::new(breaker.clone()).timeout(SECOND).fallback(|_| Ok("fallback")).layer(hung);
    let timed = async || {
        let began = Instant::now();
        assert_eq!(service.clone().oneshot(()).await, Ok("fallback"));
        began.elapsed()
    };
    // Side by side, so no lock is held during a call.
    assert_eq!(join_all([timed(), timed()]).await, [SECOND; 2]);
    assert_eq!((timed().await, breaker.state()), (Duration::ZERO, State::Open));

    advance(10 * SECOND).await;
    let waits = join_all((0..32).map(|_| timed())).await;
    assert_eq!((waits.iter().sum::<Duration>(), calls.load(SeqCst)), (SECOND, 3));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_gives_its_place_to_the_next_caller() {
    let breaker = breaker();
    let service = service_fn(async |answer: Option<Result<u8, &'static str>>| match answer {
        Some(answer) => answer,
        None => future::pending().await,
    });
    let service = BreakerLayer::new(breaker.clone()).layer(service);
    for _ in 0..2 {
        assert_eq!(service.clone().oneshot(Some(Err("down"))).await, Err(Error::Service("down")));
    }
    assert!(
        matches!(service.clone().oneshot(Some(Ok(1))).await, Err(Error::Open(open)) if open.retry_after == Some(10 * SECOND))
    );
    advance(10 * SECOND).await;
    assert_eq!(service.clone().oneshot(None).now_or_never(), None);
    assert_eq!((service.oneshot(Some(Ok(1))).await, breaker.state()), (Ok(1), State::Closed));
}

#[tokio::test]
async fn the_caller_decides_what_is_a_failure_and_only_failures_fall_back() {
    let breaker = breaker();
    let layer = BreakerLayer::new(breaker.clone())
        .classify(|result: &Result<u16, &str>| (*result == Ok(503)).then(|| "status 503".to_owned()))
        .fallback(|_| Ok(0));
    let service = layer.layer(service_fn(async |answer: Result<u16, &'static str>| answer));
    for answer in [Err("no such user"), Err("no such user"), Ok(503), Ok(503)] {
        assert_eq!(service.clone().oneshot(answer).await, answer.map_err(Error::Service));
    }
    assert_eq!(service.oneshot(Ok(200)).await, Ok(0));
    assert_eq!(
        breaker.with(|breaker, _| breaker.history().changes[0].cause.clone()),
        "2 failed in a row; the last: status 503"
    );
}
