use futures_util::future::join_all;
use onceward_core::{
    Outcome, Webhook,
    sequence::{Numbering, Reason, Release},
    trace::TraceResult,
};

use super::{Backend, PLENTY, seqs, webhook};
use crate::Store;

fn numbered(id: &str, number: u64) -> Webhook {
    let mut webhook = Webhook { numbering: Numbering::Given(number), ..webhook("a", id) };
    webhook.content.terminal = id == "end";
    webhook
}

async fn ids(store: &dyn Store, stream: &str) -> Vec<String> {
    let page = store.read_stream(stream.into(), 0, PLENTY).await.unwrap();
    assert_eq!(seqs(&page), Vec::from_iter(1..=page.next));
    page.events.iter().map(|event| event.content.id.clone()).collect()
}

async fn reasons(store: &dyn Store) -> Vec<(u64, Reason)> {
    store
        .withheld(crate::WithheldQuery::first(10))
        .await
        .unwrap()
        .0
        .into_iter()
        .map(|it| (it.events, it.reason))
        .collect()
}

pub async fn any_arrival_of_numbered_events_ends_in_their_order(backend: impl Backend) {
    const EVENTS: u64 = 1500;
    let (store, mut numbers) = (backend.open().await, Vec::from_iter((2..=EVENTS).chain(2..=50)));
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let receipts =
        join_all(numbers.iter().map(|&number| store.ingest(numbered(&number.to_string(), number)))).await;
    assert_eq!(
        receipts.iter().flatten().filter(|receipt| receipt.outcome == Outcome::Held).count() as u64,
        EVENTS - 1
    );

    let store = backend.reopen(store).await;
    assert_eq!((store.feed().head(), reasons(&*store).await), (0, vec![(EVENTS - 1, Reason::Gap(1, 1))]));
    assert_eq!(store.trace("99".into(), None).await.unwrap()[0].result, TraceResult::Held);
    assert_eq!(store.ingest(numbered("1", 1)).await.unwrap().outcome, Outcome::New);
    assert_eq!(ids(&*store, "shop:a").await, Vec::from_iter((1..=EVENTS).map(|number| number.to_string())));
    assert_eq!((store.ingest(numbered("7", 7)).await.unwrap().seq, reasons(&*store).await), (7, vec![]));
}

pub async fn what_can_have_no_place_is_set_aside_and_can_be_released(backend: impl Backend) {
    use Outcome::*;
    let store = backend.open().await;
    let unnumbered = Webhook { numbering: Numbering::Missing, ..webhook("a", "unnumbered") };
    let arrivals = [
        numbered("beyond", 3),
        numbered("end", 2),
        numbered("rival", 2),
        unnumbered,
        numbered("first", 1),
        numbered("late", 9),
        numbered("late", 9),
    ];
    for (webhook, outcome) in
        arrivals.into_iter().zip([Held, Held, SetAside, SetAside, New, SetAside, Duplicate])
    {
        assert_eq!(store.ingest(webhook).await.unwrap().outcome, outcome);
    }
    std::assert_matches!(reasons(&*store).await[..], [(4, Reason::SetAside(_))]);
    assert_eq!(store.release("shop:a".into(), Release::DeliverAside).await, Ok(4));
    assert_eq!(ids(&*store, "shop:a").await, ["first", "end"]);
    assert_eq!(ids(&*store, "shop:a~aside").await, ["unnumbered", "rival", "beyond", "late"]);

    store.ingest(numbered("unwanted", 10)).await.unwrap();
    assert_eq!(store.release("shop:a".into(), Release::DismissAside).await, Ok(1));
    assert_eq!(
        (store.ingest(numbered("unwanted", 10)).await.unwrap().outcome, reasons(&*store).await),
        (Duplicate, vec![])
    );
}

pub async fn a_skipped_gap_is_recorded_and_leaves_seq_without_one(backend: impl Backend) {
    let store = backend.open().await;
    for number in [1, 4, 5, 7] {
        store.ingest(numbered(&number.to_string(), number)).await.unwrap();
    }
    assert_eq!(reasons(&*store).await, [(3, Reason::Gap(2, 3))]);
    assert_eq!(store.release("shop:a".into(), Release::SkipGap).await, Ok(2));
    let store = backend.reopen(store).await;
    assert_eq!(reasons(&*store).await, [(1, Reason::Gap(6, 6))]);
    let absent = store.absences("shop:a".into(), 9).await.unwrap();
    assert_eq!((absent.skipped[0].first, absent.skipped[0].last, absent.withheld[0].number), (2, 3, Some(7)));
    assert!(
        store.trace("4".into(), None).await.unwrap()[0]
            .cause
            .as_ref()
            .unwrap()
            .contains("skipped numbers 2 to 3")
    );
    assert_eq!(store.ingest(numbered("2", 2)).await.unwrap().outcome, Outcome::SetAside);
    store.ingest(numbered("6", 6)).await.unwrap();
    assert_eq!(ids(&*store, "shop:a").await, ["1", "4", "5", "6", "7"]);
    assert_eq!(store.release("shop:a".into(), Release::SkipGap).await, Ok(0));
}
