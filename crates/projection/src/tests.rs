//! What both databases promise.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{Content, Event, Pattern};

use crate::{
    database::{Checkpoint, Database, Fault, QueryLimits},
    definition::Definition,
    postgres::Postgres,
    sql::split,
    sqlite::Sqlite,
};

async fn keeps_the_contract(database: impl Database) {
    let handlers = vec![(
        vec![Pattern::new("add")],
        "INSERT INTO sums VALUES (:seq); INSERT INTO sums VALUES (-:seq)".into(),
    )];
    let definition = Definition {
        sources: Vec::new(),
        schema: "CREATE TABLE sums (n bigint CHECK (n > -3))".into(),
        handlers,
        queries: [].into(),
    };
    assert_eq!(database.versions().await, Ok(vec![]));
    let stored = database.create(0, &definition).await.unwrap();
    let event = |seq| {
        Arc::new(Event {
            position: seq,
            source: "api".into(),
            stream: "a".into(),
            seq,
            time: Timestamp::UNIX_EPOCH,
            content: Content::new("", "add", ""),
        })
    };
    let ([one, other], events) = ([(); 2].map(|()| database.open(&stored)), [1, 2, 3].map(event));

    // Two runners at once: one applies, and both learn the checkpoint.
    let [second, third] = [1, 2].map(|index| Checkpoint::at(&events[index]));
    assert_eq!(
        tokio::join!(one.apply(0, &second, &events[..2]), other.apply(0, &second, &events[..2])),
        (Ok(2), Ok(2))
    );
    std::assert_matches!(one.apply(2, &third, &events[2..]).await, Err(Fault::Sql(_)));
    database.activate(1).await.unwrap();
    let ask = async |sql, rows| {
        other
            .query(&split(sql)[0], vec!["0".into()], QueryLimits { time: Duration::from_millis(500), rows })
            .await
    };
    let positive = "SELECT n FROM sums WHERE n + 0 > :least ORDER BY n";
    let answer = ask(positive, 2).await.unwrap();
    assert_eq!((answer.rows.concat(), answer.position), (r#"{"n":1}{"n":2}"#.into(), 2));
    let endless =
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r WHERE n > :least";
    assert_eq!(
        (ask(positive, 1).await, ask(endless, 1).await),
        (Err(Fault::OverLimit), Err(Fault::OverLimit))
    );

    database.create(1, &definition).await.unwrap();
    database.activate(2).await.unwrap();
    assert_eq!(
        Vec::from_iter(
            database.versions().await.unwrap().iter().map(|it| (it.checkpoint.position, it.is_active))
        ),
        [(2, false), (0, true)]
    );
    database.remove(1).await.unwrap();
    assert_eq!(database.versions().await.unwrap().len(), 1);
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(Sqlite { folder: folder.path().join("projections"), name: "sums".into() }).await;
}

#[tokio::test]
async fn postgres_keeps_the_contract() {
    let server = onceward_testkit::Postgres::start();
    let pooler = onceward_testkit::PgBouncer::before(&server);
    keeps_the_contract(Postgres::new("My-sums", onceward_postgres::Address::parse(&pooler.url).unwrap()))
        .await;
    assert_eq!(
        server.sql("SELECT nspname FROM pg_namespace WHERE nspname ILIKE '%sums%' ORDER BY 1"),
        "My-sums\nonceward_My-sums_2"
    );
}
