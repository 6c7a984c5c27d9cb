use std::sync::Arc;

use jiff::Timestamp;
use onceward_core::{
    scheduler::{DeadLetter, Failure, Pause, Place, Progress, Saved, Track, Waiting},
    trace::{Attempt, TraceResult},
};

use super::{Backend, webhook};
use crate::{Lease, Notes, Store, StoreError};

const TIME: Timestamp = Timestamp::constant(1_800_000_000, 0);

async fn save(store: &dyn Store, track: Track, progress: Progress) -> Result<(), StoreError> {
    store.save_progress(track, Arc::new(progress), &Lease::UNCONTESTED).await
}

pub async fn progress_is_kept_as_saved(backend: impl Backend) {
    let store = backend.open().await;
    assert_eq!(store.load_progress(Track::live("app")).await, Ok(None));
    let failure = Failure {
        position: 4,
        attempts: 3,
        waits_spent: 2,
        since: TIME,
        cause: "timeout".into(),
        retry_at: Some(TIME),
        not_before: Some(TIME),
    };
    let row = |stream: &str, failure| Waiting { stream: stream.into(), next_seq: 2, failure };
    let rows = vec![row("a", None), row("b", Some(failure.clone())), row("c", None)];
    save(&*store, Track::live("app"), Progress { waiting: rows, ..Progress::default() }).await.unwrap();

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
    save(&*store, Track::live("app"), progress).await.unwrap();

    store.begin_track(Track::live("app"), 5).await.unwrap();
    let store = backend.reopen(store).await;
    let waiting = vec![row("b", Some(failure)), exhausted];
    assert_eq!(store.load_progress(Track::live("app")).await, Ok(Some(Saved { place, waiting })));
    assert_eq!(store.load_progress(Track::live("other")).await, Ok(None));
}

pub async fn the_trace_tells_an_events_story(backend: impl Backend) {
    let store = backend.open().await;
    store.ingest(webhook("a", "other")).await.unwrap();
    let position = store.ingest(webhook("a", "wanted")).await.unwrap().position;
    let attempt = |number, result| {
        let attempt =
            Attempt { position, number, time: TIME, duration_ms: 5, result, status: None, cause: None };
        save(&*store, Track::live("app"), Progress { attempts: vec![attempt], ..Progress::default() })
    };
    attempt(1, TraceResult::Failed).await.unwrap();
    let mut copy = webhook("a", "wanted");
    copy.arrival.secret = Some(2);
    store.ingest(copy).await.unwrap();
    attempt(2, TraceResult::Delivered).await.unwrap();

    let story = store.trace("wanted".into(), None).await.unwrap();
    let told: Vec<_> =
        story.iter().map(|it| (it.result, it.attempt, it.secret, it.destination.as_deref())).collect();
    let expected = [
        (TraceResult::New, Some(1), Some(1), None),
        (TraceResult::Failed, Some(1), None, Some("app")),
        (TraceResult::Duplicate, Some(2), Some(2), None),
        (TraceResult::Delivered, Some(2), None, Some("app")),
    ];
    assert_eq!(told, expected);
    assert_eq!(store.trace("unknown".into(), None).await, Ok(vec![]));
}

pub async fn a_replay_keeps_its_own_place_and_clears_the_dead_letters_that_it_delivers(
    backend: impl Backend,
) {
    let store = backend.open().await;
    for id in ["one", "two", "three"] {
        store.ingest(webhook("a", id)).await.unwrap();
    }
    let (live, replay) = (Track::live("app"), Track { replay: Some("rp_1".into()), ..Track::live("app") });
    let dead_letters =
        [1, 2, 3].map(|position| DeadLetter { position, time: TIME, cause: "status 400".into() }).to_vec();
    save(&*store, live.clone(), Progress { dead_letters, ..Progress::default() }).await.unwrap();
    let delivered = Attempt {
        position: 2,
        number: 1,
        time: TIME,
        duration_ms: 1,
        result: TraceResult::Delivered,
        status: None,
        cause: None,
    };
    let place = Place { cursor: 2, ..Place::default() };
    save(&*store, replay.clone(), Progress { place, attempts: vec![delivered], ..Progress::default() })
        .await
        .unwrap();

    let page = store.dead_letters("app".into(), 1, 10).await.unwrap();
    assert_eq!(
        (page.total, Vec::from_iter(page.dead_letters.iter().map(|it| &*it.event_id))),
        (2, vec!["three"])
    );
    assert_eq!(store.trace("two".into(), None).await.unwrap()[1].replay.as_deref(), Some("rp_1"));
    let cursor = async |track: &Track| {
        store.load_progress(track.clone()).await.unwrap().map(|saved| saved.place.cursor)
    };
    assert_eq!((cursor(&live).await, cursor(&replay).await), (Some(0), Some(2)));
    store.forget_progress(replay.clone()).await.unwrap();
    assert_eq!((cursor(&live).await, cursor(&replay).await), (Some(0), None));
    store.forget_progress(live.clone()).await.unwrap();
    assert_eq!(
        (cursor(&live).await, store.dead_letters("app".into(), 0, 10).await.unwrap().total),
        (None, 0)
    );
}

pub async fn notes_are_kept_by_kind_and_name(backend: impl Backend) {
    let (store, numbers, others) =
        (backend.open().await, Notes::<u8>::of_kind("number"), Notes::<u8>::of_kind("other"));
    for (notes, name, value) in
        [(&numbers, "a", 1), (&numbers, "a", 2), (&numbers, "b", 3), (&others, "a", 4)]
    {
        notes.save(&*store, name, &value).await.unwrap();
    }
    assert_eq!((numbers.agree(&*store, "a", 9).await, others.agree(&*store, "b", 9).await), (Ok(2), Ok(9)));
    numbers.remove(&*store, "b").await.unwrap();
    let store = backend.reopen(store).await;
    assert_eq!(Vec::from_iter(numbers.load(&*store).await.unwrap()), [("a".to_owned(), 2)]);
}
