use std::sync::Arc;

use futures_util::future::join_all;
use onceward_core::{Filter, Pattern, Selection};

use super::{Backend, PLENTY, seqs, webhook};
use crate::{Cursor, Limit, Scope, StreamQuery, Survey};

pub async fn pages_keep_to_their_limits(backend: impl Backend) {
    let store = backend.open().await;
    for n in 0..10 {
        store.ingest(webhook("a", &n.to_string())).await.unwrap();
    }
    for scope in [Scope::Log(Arc::default()), Scope::Stream("shop:a".into())] {
        let mut cursor = Cursor::new(store.clone(), scope, 2);
        let mut read =
            async |limit| cursor.read(limit).await.map(|page| (seqs(&page), page.next, page.more)).unwrap();
        assert_eq!(read(Limit { events: 3, ..PLENTY }).await, (vec![3, 4, 5], 5, true));
        assert_eq!(read(Limit { bytes: 1, ..PLENTY }).await, (vec![6], 6, true));
        assert_eq!(read(PLENTY).await, (vec![7, 8, 9, 10], 10, false));
        assert_eq!(read(PLENTY).await, (vec![], 10, false));
    }
    let events = store.read_at(vec![2, 9]).await.unwrap();
    assert_eq!(events.iter().map(|event| &event.content.id).collect::<Vec<_>>(), ["1", "8"]);
}

pub async fn a_filter_moves_the_cursor_past_what_it_drops(backend: impl Backend) {
    let store = backend.open().await;
    for seq in 1..=50 {
        let mut webhook = webhook("a", &seq.to_string());
        webhook.content.kind = if [3, 40].contains(&seq) { "order.paid" } else { "other" }.into();
        store.ingest(webhook).await.unwrap();
    }
    let filter = Arc::new(Filter { types: vec![Pattern::new("order.*")], ..Filter::default() });
    let page = Cursor::new(store.clone(), Scope::Log(filter.clone()), 0).read(PLENTY).await.unwrap();
    assert_eq!((seqs(&page), page.next), (vec![3, 40], 50));
    for (before, previous) in [(3, 0), (4, 3), (40, 3), (41, 40)] {
        assert_eq!(store.previous_seq("shop:a".into(), before, filter.clone()).await, Ok(previous));
    }
}

pub async fn followers_see_every_event_once_while_writes_go_on(backend: impl Backend) {
    let store = backend.open().await;
    let follow = |scope: Scope, count: usize| {
        let mut cursor = Cursor::new(store.clone(), scope, 0);
        tokio::spawn(async move {
            let mut events = Vec::new();
            while events.len() < count {
                events.extend(cursor.next(Limit { events: 7, ..PLENTY }).await.unwrap().events);
            }
            events
        })
    };
    let (log, stream) =
        (follow(Scope::Log(Arc::default()), 400), follow(Scope::Stream("shop:0".into()), 200));
    let store = &store;
    let write = |writer: usize| async move {
        for n in 0..50 {
            store.ingest(webhook(&(writer % 2).to_string(), &format!("{writer}-{n}"))).await.unwrap();
        }
    };
    join_all((0..8).map(write)).await;
    assert!(log.await.unwrap().iter().map(|event| event.position).eq(1..=400));
    assert!(stream.await.unwrap().iter().map(|event| event.seq).eq(1..=200));
}

pub async fn a_survey_counts_what_a_selection_holds(backend: impl Backend) {
    let store = backend.open().await;
    for (stream, id) in [("a", "1"), ("b", "2"), ("a", "3"), ("b", "4"), ("a", "5")] {
        store.ingest(webhook(stream, id)).await.unwrap();
    }
    let selection = Selection { last: 4, owed: [("shop:b".into(), 2)].into(), ..Default::default() };
    let filter = Arc::new(Filter { selection: Some(selection.into()), ..Filter::default() });
    let survey = |enough| Survey::after(1).finish(&*store, filter.clone(), enough);
    let (all, first) = (survey(u64::MAX).await.unwrap(), survey(1).await.unwrap());
    assert_eq!((all.events, all.types["paid"], all.first.unwrap().0, all.last.unwrap().0), (2, 2, 2, 3));
    assert_eq!((first.events, first.next), (1, 2));
}

pub async fn streams_are_listed_and_their_snapshots_found(backend: impl Backend) {
    let store = backend.open().await;
    let add = async |stream: &str, id: &str| {
        let mut webhook = webhook(stream, &format!("{stream} {id}"));
        (webhook.content.terminal, webhook.content.snapshot) = (id == "end", id.starts_with("snapshot"));
        store.ingest(webhook).await.unwrap();
    };
    let all = StreamQuery { visible: vec![Pattern::new("*")], limit: 10, ..Default::default() };
    let list = async |query| {
        let list = store.streams(query).await.unwrap();
        list.streams.iter().map(|it| format!("{}#{} ", &it.stream[5..], it.seq)).collect::<String>()
            + if list.more { "…" } else { "" }
    };
    for (stream, id) in [("a", "snapshot 1"), ("b1", "1"), ("a", "snapshot 2"), ("a", "3"), ("b2", "1")] {
        add(stream, id).await;
    }
    assert_eq!(list(all.clone()).await, "a#3 b1#1 b2#1 ");
    add("b1", "end").await;
    assert_eq!(list(StreamQuery { closed: Some(false), ..all.clone() }).await, "a#3 b2#1 ");
    assert_eq!(list(StreamQuery { prefix: "shop:b".into(), limit: 1, ..all.clone() }).await, "b1#2 …");
    assert_eq!(
        list(StreamQuery { after: "shop:a".into(), visible: vec![Pattern::new("*2")], ..all.clone() }).await,
        "b2#1 "
    );
    assert_eq!(list(StreamQuery { idle_since: Some(jiff::Timestamp::UNIX_EPOCH), ..all }).await, "");
    assert_eq!(
        (store.latest_snapshot("shop:a".into()).await, store.latest_snapshot("shop:b1".into()).await),
        (Ok(Some(2)), Ok(None))
    );
}

pub async fn the_latest_of_a_kind_are_found_page_by_page(backend: impl Backend) {
    let store = backend.open().await;
    let kind_of = |n: u64| if n.is_multiple_of(700) { "rare" } else { "common" };
    for first in (1..3500).step_by(250) {
        let batch = (first..first + 250).map(|n| {
            let mut webhook = super::webhook(&(n % 3).to_string(), &n.to_string());
            (webhook.content.kind, webhook.source) =
                (kind_of(n).into(), if n % 3 == 0 { "bank" } else { "shop" }.into());
            webhook
        });
        store.ingest_all(batch.collect()).await.unwrap();
    }
    for (name, source) in [
        (None, None),
        (Some("rare"), None),
        (Some("common"), Some("bank")),
        (None, Some("shop")),
        (Some("none"), None),
    ] {
        let (kind, mut found) =
            (crate::Kind { name: name.map(Into::into), source: source.map(Into::into) }, Vec::new());
        while let page =
            store.latest(kind.clone(), found.last().copied().unwrap_or(u64::MAX), 300).await.unwrap()
            && !page.is_empty()
        {
            found.extend(page.iter().map(|entry| entry.position.unwrap()));
        }
        let is_wanted = |n: &u64| {
            name.is_none_or(|name| name == kind_of(*n))
                && source.is_none_or(|source| (source == "bank") == n.is_multiple_of(3))
        };
        assert_eq!(found, Vec::from_iter((1..=3500).rev().filter(is_wanted)), "{kind:?}");
    }
    let seqs = store
        .stream_arrivals("shop:1".into(), 10, 3)
        .await
        .unwrap()
        .into_iter()
        .map(|entry| entry.seq.unwrap());
    assert_eq!(Vec::from_iter(seqs), [9, 8, 7]);
    store.ingest(super::webhook("1", "7")).await.unwrap();
    assert_eq!(store.duplicates(jiff::Timestamp::MAX, 9).await.unwrap()[0].position, Some(7));
}
