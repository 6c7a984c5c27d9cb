//! The textbook reader: poll 100 events, and give each a transaction of its own with the checkpoint.

use std::time::{Duration, Instant};

use onceward_core::wire::ReadPage;
use onceward_testkit::Postgres;

use crate::{calls::Api, server::scratch_folder};

/// It would take an hour over the whole log, and its rate does not change.
const TIME: Duration = Duration::from_secs(3);
const SCHEMA: &str = "DROP TABLE IF EXISTS balances; DROP TABLE IF EXISTS checkpoint;
    CREATE TABLE balances (wallet TEXT PRIMARY KEY, piastres BIGINT NOT NULL);
    CREATE TABLE checkpoint (position BIGINT); INSERT INTO checkpoint VALUES (0)";
const UPSERT: &str = "INSERT INTO balances VALUES ($1, $2) ON CONFLICT (wallet) DO UPDATE SET piastres = balances.piastres + excluded.piastres";
const CHECKPOINT: &str = "UPDATE checkpoint SET position = $1";

#[derive(serde::Deserialize)]
struct Deposit {
    amount: i64,
}

/// Events a second.
pub async fn rate(api: &Api, postgres: Option<&Postgres>) -> f64 {
    let Some(postgres) = postgres else {
        let folder = scratch_folder();
        let mut database = rusqlite::Connection::open(folder.path().join("textbook.db")).unwrap();
        database.execute_batch(&format!("PRAGMA journal_mode = WAL; {SCHEMA}")).unwrap();
        let apply = async |wallet: &str, amount, position| {
            let transaction = database.transaction().unwrap();
            transaction.prepare_cached(UPSERT).unwrap().execute((wallet, amount)).unwrap();
            transaction.prepare_cached(CHECKPOINT).unwrap().execute([position]).unwrap();
            transaction.commit().unwrap();
        };
        return follow(api, apply).await;
    };
    let (mut client, connection) =
        tokio_postgres::connect(&postgres.url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(SCHEMA).await.unwrap();
    let (upsert, checkpoint) =
        (client.prepare(UPSERT).await.unwrap(), client.prepare(CHECKPOINT).await.unwrap());
    let apply = async |wallet: &str, amount, position| {
        let transaction = client.transaction().await.unwrap();
        transaction.execute(&upsert, &[&wallet, &amount]).await.unwrap();
        transaction.execute(&checkpoint, &[&position]).await.unwrap();
        transaction.commit().await.unwrap();
    };
    follow(api, apply).await
}

async fn follow(api: &Api, mut apply: impl AsyncFnMut(&str, i64, i64)) -> f64 {
    let (began, mut after) = (Instant::now(), 0);
    loop {
        let page: ReadPage = api.get(&format!("events?limit=100&after={after}")).await;
        for event in &page.events {
            apply(&event.stream, event.parse::<Deposit>().unwrap().amount, event.position.cast_signed())
                .await;
        }
        after = page.next;
        if began.elapsed() > TIME || !page.more {
            return after as f64 / began.elapsed().as_secs_f64();
        }
    }
}
