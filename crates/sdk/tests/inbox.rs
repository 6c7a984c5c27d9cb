//! The inbox, with racing copies on real databases.

use std::{sync::Arc, thread, time::Duration};

use http::HeaderMap;
use onceward_sdk::inbox::{Applied, Inbox, Refusal, Scheme};
use onceward_signature::{Keys, Message, SCHEMES};
use onceward_testkit::Postgres;
use rusqlite::Connection;
use tokio::task::JoinSet;

const SECRET: &str = "whsec_c2VjcmV0";

fn inbox(name: &str) -> Inbox {
    Inbox::new(name, Scheme::STANDARD, [SECRET]).unwrap()
}

#[test]
fn only_a_genuine_request_gives_an_id_and_an_unsigned_header_cannot_change_it() {
    for scheme in ["standard", "stripe", "github", "shopify"].map(|name| Scheme::named(name).unwrap()) {
        let (inbox, body, mut headers) =
            (Inbox::new("a", scheme, [SECRET]).unwrap(), br#"{"id":"one"}"#, HeaderMap::new());
        let message = Message { id: "one", kind: "", timestamp: jiff::Timestamp::now().as_second(), body };
        Keys::new(scheme, [SECRET]).unwrap().sign(&message, &mut headers);
        headers.entry("webhook-id").or_insert("forged".parse().unwrap());
        assert_eq!(inbox.verify(&headers, body).unwrap().id, "one");
        std::assert_matches!(inbox.verify(&headers, br#"{"id":"two"}"#), Err(Refusal::Invalid(_)));
    }
}

#[test]
fn appended_events_with_one_id_in_two_streams_are_two_events() {
    let stripe = SCHEMES.iter().find(|scheme| scheme.name == "stripe").unwrap();
    let ids = ["a:1", "a:2", "a:1"].map(|stream| {
        let (body, mut headers) =
            (format!(r#"{{"source":"api","stream":"{stream}","id":"paid"}}"#), HeaderMap::new());
        let message = Message {
            id: "",
            kind: "",
            timestamp: jiff::Timestamp::now().as_second(),
            body: body.as_bytes(),
        };
        Keys::new(stripe, [SECRET]).unwrap().sign(&message, &mut headers);
        Inbox::new("a", stripe, [SECRET]).unwrap().verify(&headers, body.as_bytes()).unwrap().id
    });
    assert!(ids[0] != ids[1] && ids[0] == ids[2]);
}

#[test]
fn on_sqlite_one_of_many_copies_takes_effect_and_a_failed_one_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Connection::open(folder.path().join("app.db")).unwrap();
    let (billing, other) = (inbox("billing"), inbox("other"));
    billing.create_in_sqlite(&open()).unwrap();
    open().execute_batch("CREATE TABLE credits (n)").unwrap();
    let apply = |inbox: &Inbox, sql| {
        inbox.trusting("one").once_in_sqlite(&mut open(), |transaction| transaction.execute_batch(sql))
    };
    let credit = "INSERT INTO credits VALUES (1)";
    assert!(apply(&billing, "INSERT INTO credits VALUES (1); SELECT nothing").is_err());
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| apply(&billing, credit).unwrap())));
    assert_eq!(open().query_row("SELECT count(*) FROM credits", [], |row| row.get(0)), Ok(1));
    assert_eq!((apply(&billing, credit), apply(&other, credit)), (Ok(Applied::Before), Ok(Applied::Now(()))));
    assert_eq!(
        [60, 0].map(|age| billing.prune_in_sqlite(&open(), Duration::from_secs(age)).unwrap()),
        [0, 1]
    );
}

#[tokio::test]
async fn on_postgres_one_of_many_copies_takes_effect_and_a_swallowed_error_is_no_success() {
    let (postgres, inbox) = (Postgres::start(), Arc::new(inbox("billing")));
    postgres.sql("CREATE TABLE credits (n integer)");
    let connect = async || {
        let (client, connection) =
            tokio_postgres::connect(&postgres.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    };
    let mut copies = JoinSet::new();
    for sql in ["INSERT INTO credits VALUES (1); SELECT 1 / 0", "INSERT INTO credits VALUES (1)"] {
        for _ in 0..8 {
            let (inbox, mut client) = (inbox.clone(), connect().await);
            copies.spawn(async move {
                inbox.create_in_postgres(&client).await.unwrap();
                let delivery = inbox.trusting("one");
                delivery
                    .once_in_postgres(&mut client, async |transaction| {
                        Ok::<_, tokio_postgres::Error>(transaction.batch_execute(sql).await.is_ok())
                    })
                    .await
            });
        }
    }
    let applied: Vec<_> =
        copies.join_all().await.into_iter().flatten().filter(|applied| *applied != Applied::Before).collect();
    assert_eq!(
        (applied, postgres.sql("SELECT count(*) FROM credits")),
        (vec![Applied::Now(true)], "1".into())
    );
    assert_eq!(inbox.prune_in_postgres(&connect().await, Duration::ZERO).await.unwrap(), 1);
}
