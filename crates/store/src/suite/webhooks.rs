use std::collections::BTreeSet;

use futures_util::future::join_all;
use onceward_core::{Outcome, Receipt, Webhook};

use super::{Backend, PLENTY, appends::append, seqs, webhook};
use crate::StoreError;

pub async fn racing_copies_are_stored_once_without_gaps(backend: impl Backend) {
    let store = backend.open().await;
    let copies = (0..600).map(|n| webhook(&(n / 3 % 4).to_string(), &(n / 3).to_string()));
    let receipts: Vec<_> =
        join_all(copies.map(|copy| store.ingest(copy))).await.into_iter().flatten().collect();
    for copies in receipts.chunks(3) {
        assert_eq!(copies.iter().filter(|copy| copy.outcome == Outcome::New).count(), 1);
        assert_eq!(copies.iter().map(|copy| (copy.seq, copy.position)).collect::<BTreeSet<_>>().len(), 1);
    }
    assert_eq!(store.read_log(0, Default::default(), PLENTY).await.unwrap().events.len(), 200);
    for stream in 0..4 {
        let page = store.read_stream(format!("shop:{stream}").into(), 0, PLENTY).await.unwrap();
        assert_eq!(seqs(&page), Vec::from_iter(1..=50));
    }
}

pub async fn identity_is_the_source_and_the_id(backend: impl Backend) {
    let store = backend.open().await;
    let first = store.ingest(webhook("a", "1")).await.unwrap();
    let in_another_stream = store.ingest(webhook("b", "1")).await.unwrap();
    assert_eq!(in_another_stream, Receipt { outcome: Outcome::Duplicate, ..first });

    let from_another_source = Webhook { source: "bank".into(), stream: "bank:a".into(), ..webhook("a", "1") };
    assert_eq!(store.ingest(from_another_source).await.unwrap().outcome, Outcome::New);
    assert_eq!(store.sources().await.unwrap(), [("shop".into(), 1), ("bank".into(), 2)].into());
}

pub async fn everything_survives_restarts(backend: impl Backend) {
    let mut store = backend.open().await;
    let epoch = store.epoch().to_owned();
    let mut odd = webhook("مرحبا/🎉", "odd");
    odd.content.body = b"\xff\0\r\n".to_vec().into();
    odd.content.headers.push("content-type", b"application/octet-stream");
    store.ingest(odd.clone()).await.unwrap();

    for round in 0..8 {
        for n in round * 23..(round + 1) * 23 {
            let receipt = store.ingest(webhook(&(n % 5).to_string(), &n.to_string())).await.unwrap();
            assert_eq!((receipt.outcome, receipt.seq, receipt.position), (Outcome::New, n / 5 + 1, n + 2));
        }
        let closed = store.clone();
        store = backend.reopen(store).await;
        assert_eq!(closed.ingest(webhook("late", "late")).await, Err(StoreError::Closed));
    }
    for n in 0..8 * 23 {
        let receipt = store.ingest(webhook("any", &n.to_string())).await.unwrap();
        assert_eq!((receipt.outcome, receipt.position), (Outcome::Duplicate, n + 2));
    }
    assert_eq!(store.read_stream(odd.stream, 0, PLENTY).await.unwrap().events[0].content, odd.content);
    assert_eq!(store.epoch(), epoch);
}

pub async fn a_name_that_the_api_took_is_stepped_around(backend: impl Backend) {
    let store = backend.open().await;
    append(&store, r#"[{"stream":"shop:a","events":[{"id":"1","type":"t"}]}]"#).await.unwrap();
    for seq in 1..=2 {
        let receipt = store.ingest(webhook("a", &seq.to_string())).await.unwrap();
        assert_eq!((&*receipt.stream, receipt.seq), ("shop:a~", seq));
    }
    let refused =
        append(&store, r#"[{"stream":"shop:a~","events":[{"id":"9","type":"t"}]}]"#).await.unwrap_err();
    assert_eq!(refused.reason, onceward_core::append::Reason::Owned { source: "shop".into() });
}
