//! RabbitMQ and Kafka as destinations.

#[cfg(feature = "kafka")]
mod kafka;
mod rabbitmq;

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Folder, Gateway};

const STREAMS: usize = 5;
const QUICK: &str = "timeout = '2s'\nretry = ['100ms', '100ms', '1s', '1s', '1s', '5s']\nbreaker = { consecutive = 3, cooldown = '100ms' }";

/// A message's headers.
type Seen = BTreeMap<String, String>;

fn config(url: &str, more: &str) -> String {
    format!("[destinations.broker]\nurl = '{url}'\nsources = 'api'\n{more}\n")
}

async fn append(gateway: &Gateway, each: usize) {
    for stream in 0..STREAMS {
        gateway.append(&format!("s{stream}"), &"placed ".repeat(each)).await;
    }
}

/// Every event is there with one id, and no first copy comes before its turn.
fn assert_whole_and_in_order(messages: &[Seen], each: usize) {
    let mut reached = BTreeMap::new();
    for headers in messages {
        let (last, seq) = (
            reached.entry(&headers["onceward-stream"]).or_insert(0),
            headers["onceward-seq"].parse().unwrap(),
        );
        assert!(seq <= *last + 1, "{headers:?}");
        *last = usize::max(*last, seq);
    }
    assert_eq!(Vec::from_iter(reached.into_values()), [each; STREAMS]);
    assert_eq!(BTreeSet::from_iter(messages.iter().map(|it| &it["webhook-id"])).len(), each * STREAMS);
}

#[tokio::test]
async fn mistakes_are_named_without_the_password() {
    for (url, more, says) in [
        ("amqp://app:hunter2@mq", "", "add exchange ="),
        ("amqp://app:hunter2@mq", "exchange = 'e'\ntopic = 't'", "`topic` goes with"),
        ("amqp://app:hunter2@mq", "exchange = 'e'\nrouting_key = '{kind}'", "only {type}"),
        ("amqp://app:hunter2/@mq", "exchange = 'e'", "percent-encode"),
        ("kafkas://app:hunter2@mq:9092", "topic = 't'\nsasl = 'gssapi'", "use plain"),
        ("https://app:hunter2@mq", "", "`secrets` is missing"),
    ] {
        assert!(
            !Folder::with_config(&config(url, more))
                .run(&["check"])
                .await
                .says(2, says)
                .err
                .contains("hunter2")
        );
    }
}
