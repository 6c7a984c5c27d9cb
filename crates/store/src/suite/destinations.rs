use std::sync::Arc;

use jiff::Timestamp;
use onceward_core::{
    scheduler::{DeadLetter, Failure, Pause, Place, Progress, Saved, Waiting},
    trace::{Attempt, TraceResult},
};

use super::{Backend, webhook};

const TIME: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub async fn progress_is_kept_as_saved(backend: impl Backend) {
    let store = backend.open().await;
    assert_eq!(store.load_progress("app".into()).await, Ok(None));
    let failure = Failure {
        position: 4,
        attempts: 3,
        waits_spent: 2,
        since: TIME,
        cause: "timeout".into(),
        retry_at: Some(TIME),
    };
    let row = |stream: &str, failure| Waiting { stream: stream.into(), next_seq: 2, failure };
    let rows = vec![row("a", None), row("b", Some(failure.clone())), row("c", None)];
    store
        .save_progress("app".into(), Arc::new(Progress { waiting: rows, ..Progress::default() }))
        .await
        .unwrap();

    let paused = Some(Pause { since: TIME, cause: "status 410".into() });
    let place = Place { cursor: 90, pending: vec![7, 90], paused, delivered: 80, dead_letters: 1 };
    let exhausted = row("c", Some(Failure { retry_at: None, ..failure.clone() }));
    let progress = Progress {
        place: place.clone(),
        waiting: vec![exhausted.clone()],
        caught_up: vec!["a".into()],
        dead_letters: vec![DeadLetter { position: 3, time: TIME, cause: "status 400".into() }],
        ..Progress::default()
    };
    store.save_progress("app".into(), Arc::new(progress)).await.unwrap();

    let store = backend.reopen(store).await;
    let waiting = vec![row("b", Some(failure)), exhausted];
    assert_eq!(store.load_progress("app".into()).await, Ok(Some(Saved { place, waiting })));
    assert_eq!(store.load_progress("other".into()).await, Ok(None));
}

pub async fn the_trace_tells_an_events_story(backend: impl Backend) {
    let store = backend.open().await;
    store.ingest(webhook("a", "other")).await.unwrap();
    let position = store.ingest(webhook("a", "wanted")).await.unwrap().position;
    let attempt = |number, result| {
        let attempt =
            Attempt { position, number, time: TIME, duration_ms: 5, result, status: None, cause: None };
        store.save_progress(
            "app".into(),
            Arc::new(Progress { attempts: vec![attempt], ..Progress::default() }),
        )
    };
    attempt(1, TraceResult::Failed).await.unwrap();
    let mut copy = webhook("a", "wanted");
    copy.arrival.secret = Some(2);
    store.ingest(copy).await.unwrap();
    attempt(2, TraceResult::Delivered).await.unwrap();

    let story = store.trace("wanted".into()).await.unwrap();
    let told: Vec<_> =
        story.iter().map(|it| (it.result, it.attempt, it.secret, it.destination.as_deref())).collect();
    let expected = [
        (TraceResult::New, Some(1), Some(1), None),
        (TraceResult::Failed, Some(1), None, Some("app")),
        (TraceResult::Duplicate, Some(2), Some(2), None),
        (TraceResult::Delivered, Some(2), None, Some("app")),
    ];
    assert_eq!(told, expected);
    assert_eq!(store.trace("unknown".into()).await, Ok(vec![]));
}
