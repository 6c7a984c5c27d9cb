//! A damaged file is refused by name, and never misread.

use std::{collections::BTreeMap, fs};

use onceward_testkit::Postgres;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::kills;
use crate::support::{Answer, Folder, Gateway, Handler, SHOP, destination};

const STREAMS: usize = 4;
const EACH: usize = 25;
const PAGE_BYTES: usize = 8192;

fn events(stream: usize) -> Value {
    // Some are longer than a page.
    let text = |n: usize| "text ".repeat(if n == 7 { 2000 } else { 100 });
    (0..EACH).map(|n| json!({"id": format!("e{n}"), "type": "t", "data": [stream, n, text(n)]})).collect()
}

async fn fill(gateway: &Gateway) -> Vec<Value> {
    for stream in 0..STREAMS {
        gateway.post(&format!("/v1/streams/s{stream}/events"), events(stream)).await.ok();
    }
    gateway.whole_log().await
}

/// `None` for a refusal that names the file.
fn unless_refused(answer: Answer) -> Option<Value> {
    if answer.status == 503 && answer.text.contains("onceward.db") { None } else { Some(answer.ok()) }
}

async fn is_read_whole(gateway: &Gateway, path: &str, mut rest: &[Value]) -> Option<()> {
    let length = rest.len();
    while !rest.is_empty() {
        let page = unless_refused(gateway.get(&format!("{path}?after={}", length - rest.len())).await)?;
        let events = page["events"].as_array().unwrap();
        assert!(!events.is_empty() && rest.starts_with(events), "{path} was misread");
        rest = &rest[events.len()..];
    }
    Some(())
}

/// Everything that rests on the file is as it was, unless it is refused.
async fn is_as_before(gateway: &Gateway, log: &[Value], handler: &Handler) -> Option<()> {
    is_read_whole(gateway, "/v1/events", log).await?;
    for (stream, own) in log.chunks(EACH).enumerate() {
        let path = format!("/v1/streams/s{stream}/events");
        is_read_whole(gateway, &path, own).await?;
        assert_eq!(
            unless_refused(gateway.post(&path, events(stream)).await)?["events"][0]["outcome"],
            "duplicate"
        );
        let next = unless_refused(gateway.post(&path, r#"{"id":"next","type":"t"}"#).await)?;
        assert_eq!(next["events"][0]["seq"], EACH + 1);
    }
    let retried = async {
        gateway.post("/v1/destinations/app/retry", r#"{"all":true}"#).await;
        handler.received(STREAMS * (EACH + 1)).await
    };
    tokio::select! {
        _ = retried => Some(()),
        _ = gateway.logged("delivery is waiting: the store failed: onceward.db", 1) => None,
        _ = gateway.logged("onceward.db is damaged", 1) => None,
    }
}

#[tokio::test]
async fn a_sqlite_file_with_changed_bytes_lost_pages_or_a_lost_end() {
    let config = |handler: &Handler| format!("{SHOP}{}", destination("app", &handler.url, "retry = []"));
    let (refusing, _) = Handler::dialled(422).await;
    let gateway = Gateway::start(&config(&refusing)).await;
    let log = fill(&gateway).await;
    refusing.received(STREAMS).await;
    let whole = fs::read(gateway.end(Signal::TERM).await.path("onceward.db")).unwrap();

    let (mut rng, mut counts) = (fastrand::Rng::with_seed(1), BTreeMap::<_, usize>::new());
    for _ in 0..kills().max(40) {
        let mut bytes = whole.clone();
        // Most of a page may be empty, so a byte is changed only where there is one.
        let at = std::iter::repeat_with(|| rng.usize(..bytes.len())).find(|&at| whole[at] != 0).unwrap();
        let page = rng.usize(..bytes.len() / PAGE_BYTES) * PAGE_BYTES;
        let (kind, bit) = (rng.u8(..8), 1 << rng.u8(..8));
        match kind {
            0 => bytes.truncate(at + 1),
            1 => bytes[page..page + PAGE_BYTES].fill(0),
            // Among its page's count of rows, and pointers to them.
            2 | 3 => bytes[page + rng.usize(..20)] ^= bit,
            _ => bytes[at] ^= bit,
        }
        eprintln!("damage of kind {kind}, at {at} or in the page at {page}");
        let handler = Handler::accepting().await;
        let folder = Folder::with_config(&config(&handler));
        folder.write("onceward.db", bytes);
        let outcome = match Gateway::try_spawn(&folder, &mut Gateway::command(&folder)).await {
            Ok(gateway) => {
                is_as_before(&gateway, &log, &handler).await.map_or("refused when read", |()| "harmless")
            }
            Err(said) => {
                assert!(said.contains("onceward.db"), "{said}");
                "refused at the start"
            }
        };
        *counts.entry(outcome).or_default() += 1;
    }
    assert_eq!(counts.len(), 3);
    println!("{counts:?}");
}

#[tokio::test]
async fn a_changed_event_holds_up_what_follows_it_until_it_is_given_up() {
    let gateway = Gateway::start("").await;
    fill(&gateway).await;
    let folder = gateway.end(Signal::TERM).await;
    let mut bytes = fs::read(folder.path("onceward.db")).unwrap();
    let at = memchr::memmem::find(&bytes, b"[2,9,").unwrap();
    bytes[at + 3] = b'8';
    ["onceward.db", "damaged.db"].iter().for_each(|name| folder.write(name, &bytes));
    folder.run(&["restore", "damaged.db"]).await.says(1, "damaged.db is no whole backup");
    let handler = Handler::accepting().await;
    folder
        .write("onceward.toml", format!("{SHOP}{}", destination("app", &handler.url, "start = 'beginning'")));
    let gateway = Gateway::start_in(&folder).await;
    let damage = "onceward.db is damaged: the event at position 60";
    assert!(gateway.stuck("damaged").await["cause"].to_string().contains(damage));
    gateway.run(&["backup", "copy.db"]).await.says(1, damage);
    assert_eq!(gateway.list("/v1/streams/s2/events", "events").await.len(), 9);
    assert_eq!(handler.received(59).await.len(), 59);

    let (folder, page) = (gateway.end(Signal::TERM).await, include_str!("../../../docs/operating.md"));
    let give_up = page.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    rusqlite::Connection::open(folder.path("onceward.db")).unwrap().execute_batch(give_up).unwrap();
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(gateway.whole_log().await[59]["erased"], true);
    assert_eq!(handler.received(STREAMS * EACH).await.len(), STREAMS * EACH);
    gateway.run(&["backup", "copy.db"]).await.says(0, "Wrote");
}

#[tokio::test]
async fn a_damaged_index_is_made_again_by_a_restart() {
    let gateway = Gateway::start("").await;
    let log = fill(&gateway).await;
    let folder = gateway.end(Signal::TERM).await;
    let leaves = "UPDATE index_pages SET words = zeroblob(length(words)) WHERE id & 255 > 0";
    rusqlite::Connection::open(folder.path("onceward.db")).unwrap().execute(leaves, []).unwrap();
    let gateway = Gateway::start_in(&folder).await;
    assert!(
        gateway
            .post("/v1/streams/s0/events", events(0))
            .await
            .text
            .contains("onceward.db is damaged in its index")
    );
    let gateway = Gateway::start_in(&gateway.end(Signal::TERM).await).await;
    assert_eq!(
        gateway.post("/v1/streams/s0/events", events(0)).await.ok()["events"][0]["outcome"],
        "duplicate"
    );
    assert_eq!(gateway.list("/v1/streams/s1/events", "events").await, log[EACH..2 * EACH]);
}

#[tokio::test]
async fn a_write_ahead_log_with_acknowledged_commits_behind_the_damage() {
    let gateway = Gateway::start("").await;
    gateway.run(&["backup", "copy.db"]).await.says(0, "Wrote");
    // One at a time, so that commit after commit changes the same page.
    for _ in 0..40 {
        gateway.append("a", "small").await;
    }
    let log = gateway.whole_log().await;
    let folder = gateway.end(Signal::KILL).await;
    let whole = fs::read(folder.path("onceward.db-wal")).unwrap();
    for at in [0, 17, 40, 5000, whole.len() - 5 * PAGE_BYTES] {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        folder.write("onceward.db-wal", bytes);
        folder.run(&["serve", "--listen", "127.0.0.1:0"]).await.says(1, "onceward.db-wal is damaged");
    }
    let restored = folder.run(&["restore", "copy.db"]).await;
    let kept =
        restored.out.split("The store from before is in ").nth(1).unwrap().trim_end().trim_end_matches('.');
    assert_eq!(fs::read(format!("{kept}-wal")).unwrap().len(), whole.len());

    folder.write("onceward.db-wal", whole);
    folder.write("onceward.db", "");
    folder.run(&["serve", "--listen", "127.0.0.1:0"]).await.says(1, "onceward.db is damaged: it is empty");
    fs::rename(kept, folder.path("onceward.db")).unwrap();
    assert_eq!(Gateway::start_in(&folder).await.whole_log().await, log);
}

#[tokio::test]
async fn a_table_of_a_postgres_that_keeps_checksums() {
    let folder = tempfile::tempdir().unwrap();
    let (data, postgres) =
        (folder.path().join("data"), Postgres::start_with(folder, &["--data-checksums"], &[]));
    let config = format!("store = '{}'", postgres.url);
    fill(&Gateway::start(&config).await).await;
    let file = postgres.sql("CHECKPOINT; SELECT pg_relation_filepath('onceward.events')");
    postgres.crash();
    let mut bytes = fs::read(data.join(&file)).unwrap();
    bytes[PAGE_BYTES - 100] ^= 1;
    fs::write(data.join(&file), bytes).unwrap();
    postgres.resume();
    let refusal = Gateway::start(&config).await.get("/v1/events").await.problem(503, "store_unavailable");
    assert!(refusal["detail"].as_str().unwrap().contains(&file), "{refusal}");
}
