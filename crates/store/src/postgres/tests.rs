//! The contract on PostgreSQL, and what only several nodes can get wrong.

use std::sync::Arc;

use futures_util::future::join_all;
use onceward_core::{Duty, Outcome, scheduler::Track};
use onceward_postgres::Address;
use onceward_testkit::{PgBouncer, Postgres as Server};

use super::Postgres;
use crate::{
    Cursor, OpenError, Scope, Store, StoreError,
    suite::{self, Backend, PLENTY, webhook},
};

struct Place(Server, Option<PgBouncer>);

impl Place {
    fn direct() -> Self {
        Self(Server::start(), None)
    }

    fn pooled() -> Self {
        let server = Server::start();
        let pooler = PgBouncer::before(&server);
        Self(server, Some(pooler))
    }

    async fn try_open(&self) -> Result<Postgres, OpenError> {
        Postgres::open(&Address::parse(self.1.as_ref().map_or(&self.0.url, |it| &it.url)).unwrap(), "test")
            .await
    }
}

impl Backend for Place {
    async fn open(&self) -> Arc<dyn Store> {
        Arc::new(self.try_open().await.unwrap())
    }
}

suite::contract!(direct, Place::direct());
suite::contract!(behind_pgbouncer, Place::pooled());

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_race_store_each_event_once_and_each_sees_them_all_in_order() {
    let place = Place::pooled();
    let nodes = join_all([(); 3].map(|()| place.open())).await;
    let write = nodes.iter().map(async |node| {
        let mut new = 0;
        for n in 0..200 {
            let mut webhook = webhook(&(n % 7).to_string(), &format!("{n}\0"));
            webhook.content.kind = "\0\u{1}".into();
            new += usize::from(node.ingest(webhook).await.unwrap().outcome == Outcome::New);
        }
        new
    });
    let follow = nodes.iter().map(async |node| {
        let (mut cursor, mut ids) = (Cursor::new(node.clone(), Scope::Log(Arc::default()), 0), Vec::new());
        while ids.len() < 200 {
            ids.extend(
                cursor.next(PLENTY).await.unwrap().events.iter().map(|it| (it.content.id.clone(), it.seq)),
            );
        }
        assert_eq!(ids, Vec::from_iter((0..200).map(|n| (format!("{n}\0"), n / 7 + 1))));
    });
    assert_eq!(tokio::join!(join_all(write), join_all(follow)).0.iter().sum::<usize>(), 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_has_passed_on_writes_nothing() {
    let (place, duty) = (Place::direct(), Duty::Destination("app"));
    let (one, other) = (place.open().await, place.open().await);
    let (stale, save) = (one.lease(&duty).await, async |store: &dyn Store, lease| {
        store.save_progress(Track::live("app"), Arc::default(), lease).await
    });
    assert_eq!(save(&*one, &stale).await, Ok(()));
    place.0.sql("DELETE FROM onceward.nodes; DELETE FROM onceward.tracks");
    assert_eq!(
        (save(&*one, &stale).await, one.load_progress(Track::live("app")).await),
        (Err(StoreError::Fenced), Ok(None))
    );
    stale.lost().await;
    drop(stale);
    let fresh = other.lease(&duty).await;
    assert_eq!(other.save_progress(Track::live("app"), Arc::default(), &fresh).await, Ok(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_node_does_not_keep_the_log() {
    let place = Place::direct();
    let (store, frozen) =
        (place.open().await, Address::parse(&place.0.url).unwrap().connect().await.unwrap());
    frozen.batch_execute("BEGIN; SELECT FROM onceward.log FOR UPDATE").await.unwrap();
    assert_eq!(store.ingest(webhook("a", "1")).await.unwrap().position, 1);
    assert!(frozen.batch_execute("COMMIT").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_has_gone_back_or_is_newer_is_refused() {
    let place = Place::direct();
    let store = place.open().await;
    store.ingest(webhook("a", "1")).await.unwrap();
    // As if it had lost that event, and another node had stored one since.
    place.0.sql(
        "UPDATE onceward.events SET id = 'other', time = now() + '1 s'; UPDATE onceward.log SET format = 99",
    );
    assert_eq!(store.refresh().await, Err(StoreError::Replaced));
    assert_eq!(store.ingest(webhook("a", "2")).await, Err(StoreError::Replaced));
    assert!(matches!(place.try_open().await, Err(OpenError::Newer { found: 99, .. })));
}
