use std::sync::Arc;

use futures_util::future::join_all;
use onceward_core::{
    Outcome,
    append::{Conflict, Reason, parse_multi},
    rules::Appended,
};

use super::Backend;
use crate::Store;

pub async fn append(store: &Arc<dyn Store>, streams: &str) -> Result<Appended, Conflict> {
    store.append(parse_multi(format!(r#"{{"streams":{streams}}}"#).as_bytes()).unwrap()).await.unwrap()
}

async fn append_to_a(store: &Arc<dyn Store>, expected_seq: &str, events: &str) -> Result<Appended, Conflict> {
    append(store, &format!(r#"[{{"stream":"a","expected_seq":{expected_seq},"events":[{events}]}}]"#)).await
}

pub async fn one_of_many_racing_writers_wins_each_seq(backend: impl Backend) {
    let store = backend.open().await;
    for expected in 0..5 {
        let (store, expected_text) = (&store, &expected.to_string());
        let write = |writer| async move {
            append_to_a(store, expected_text, &format!(r#"{{"type":"t","data":{writer}}}"#)).await
        };
        let refusals: Vec<_> =
            join_all((0..16).map(write)).await.into_iter().filter_map(Result::err).collect();
        let conflict =
            Conflict { stream: "a".into(), last_seq: expected + 1, reason: Reason::WrongSeq { expected } };
        assert_eq!(refusals, vec![conflict; 15]);
    }
}

pub async fn a_repeat_gets_the_first_answer(backend: impl Backend) {
    let store = backend.open().await;
    let first =
        append_to_a(&store, "0", r#"{"id":"1","type":"t","data":{"x":1,"y":2}},{"type":"t"}"#).await.unwrap();
    append_to_a(&store, "2", r#"{"type":"end","terminal":true}"#).await.unwrap();
    let store = backend.reopen(store).await;

    let again =
        append_to_a(&store, "0", r#"{"type":"t","id":"1","data":{ "y":2, "x":1 }},{"type":"t"}"#).await;
    assert_eq!(again, Ok(Appended { outcome: Outcome::Duplicate, events: first.events }));
    assert_eq!(store.feed().head(), 3);
}

pub async fn a_reused_id_is_refused(backend: impl Backend) {
    let store = backend.open().await;
    append_to_a(&store, "null", r#"{"id":"1","type":"t","data":1}"#).await.unwrap();
    for (events, reason) in [
        (r#"{"id":"1","type":"t","data":2}"#, Reason::OtherContent { id: "1".into() }),
        (r#"{"id":"1","type":"other","data":1}"#, Reason::OtherContent { id: "1".into() }),
        (
            r#"{"id":"2","type":"t"},{"id":"1","type":"t","data":1}"#,
            Reason::PartialOverlap { id: "1".into() },
        ),
        (r#"{"id":"2","type":"t"},{"id":"2","type":"t"}"#, Reason::TwiceInBatch { id: "2".into() }),
    ] {
        assert_eq!(
            append_to_a(&store, "null", events).await,
            Err(Conflict { stream: "a".into(), last_seq: 1, reason })
        );
    }
    let elsewhere =
        append(&store, r#"[{"stream":"b","events":[{"id":"1","type":"t","data":2}]}]"#).await.unwrap();
    assert_eq!((elsewhere.outcome, elsewhere.events[0].position), (Outcome::New, 2));
}

pub async fn several_streams_commit_together_or_not_at_all(backend: impl Backend) {
    let store = backend.open().await;
    let transfer = |to: &str, expected: u64| {
        format!(
            r#"[{{"stream":"a","expected_seq":0,"events":[{{"type":"debit"}}]}},
                {{"stream":"{to}","expected_seq":{expected},"events":[{{"type":"credit"}}]}}]"#
        )
    };
    assert_eq!(&*append(&store, &transfer("b", 7)).await.unwrap_err().stream, "b");
    assert_eq!(store.stream_head("a".into()).await, Ok(None));

    assert_eq!(append(&store, &transfer("b", 0)).await.unwrap().events.len(), 2);
    assert_eq!(append(&store, &transfer("b", 0)).await.unwrap().outcome, Outcome::Duplicate);
    assert_eq!(append(&store, &transfer("c", 0)).await.unwrap_err().reason, Reason::WrongSeq { expected: 0 });
    assert_eq!(store.feed().head(), 2);
}

pub async fn a_terminal_event_closes_its_stream(backend: impl Backend) {
    let store = backend.open().await;
    let (end, more) = (r#"{"id":"end","type":"t","terminal":true}"#, r#"{"id":"more","type":"t"}"#);
    let refused = append_to_a(&store, "null", &format!("{end},{more}")).await.unwrap_err();
    assert_eq!(refused.reason, Reason::AfterTerminal { id: "more".into() });

    append_to_a(&store, "null", end).await.unwrap();
    assert_eq!(append_to_a(&store, "null", more).await.unwrap_err().reason, Reason::Closed);
    let store = backend.reopen(store).await;
    assert_eq!(append_to_a(&store, "1", more).await.unwrap_err().reason, Reason::Closed);
    assert!(store.stream_head("a".into()).await.unwrap().is_some_and(|head| head.closed && head.seq == 1));
}
