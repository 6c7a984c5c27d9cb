//! Against librdkafka's mock cluster, with its faults. `ONCEWARD_TEST_KAFKA=HOST:PORT` names a real broker that makes
//! topics on first use, to which the same events then go with no fault injected.

use std::{collections::BTreeSet, env};

use rdkafka::{
    ClientConfig, Message,
    consumer::{Consumer, StreamConsumer},
    message::Headers,
    mocking::MockCluster,
    types::{RDKafkaApiKey, RDKafkaRespErr::*},
};

use super::{QUICK, STREAMS, Seen, append, assert_whole_and_in_order, config};
use crate::support::{Gateway, closed_port, in_time};

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_to_errors_or_a_restart_and_streams_keep_their_order() {
    let (real, topic) =
        (env::var("ONCEWARD_TEST_KAFKA").ok(), format!("onceward-test-{}", fastrand::u32(..)));
    let mock = real.is_none().then(|| MockCluster::new(3).unwrap());
    mock.iter().for_each(|mock| mock.create_topic(&topic, 4, 3).unwrap());
    let servers = real.unwrap_or_else(|| mock.as_ref().unwrap().bootstrap_servers());
    let gateway =
        Gateway::start(&config(&format!("kafka://{servers}"), &format!("topic = '{topic}'\n{QUICK}"))).await;
    append(&gateway, 20).await;
    gateway.settled().await;
    if let Some(mock) = &mock {
        let errors = [
            RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
            RD_KAFKA_RESP_ERR__TRANSPORT,
            RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
            RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
        ];
        mock.request_errors(RDKafkaApiKey::Produce, &errors);
    }
    append(&gateway, 100).await;
    gateway.settled().await;
    append(&gateway, 400).await;
    if let Some(mock) = &mock {
        (1..=3).for_each(|broker| mock.broker_down(broker).unwrap());
        gateway.breaker("open").await;
        (1..=3).for_each(|broker| mock.broker_up(broker).unwrap());
    }
    gateway.settled().await;

    let mut settings = ClientConfig::new();
    let consumer: StreamConsumer = settings
        .set("bootstrap.servers", &servers)
        .set("group.id", &topic)
        .set("auto.offset.reset", "earliest")
        .create()
        .unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    let (mut messages, mut ids, mut places) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    while ids.len() < 520 * STREAMS {
        let message = in_time("a message", consumer.recv()).await.unwrap();
        let seen = Seen::from_iter(
            message
                .headers()
                .unwrap()
                .iter()
                .map(|it| (it.key.into(), String::from_utf8_lossy(it.value.unwrap()).into())),
        );
        assert_eq!(message.key(), Some(seen["onceward-stream"].as_bytes()));
        ids.insert(seen["webhook-id"].clone());
        places.insert((seen["onceward-stream"].clone(), message.partition()));
        messages.push(seen);
    }
    assert_eq!(places.len(), STREAMS);
    assert_whole_and_in_order(&messages, 520);
}

#[tokio::test]
async fn a_broker_that_cannot_be_reached_is_named_without_the_password() {
    let (_socket, url) = closed_port();
    let url = url.replace("http://", "kafkas://app:hunter2@").replace("/hook", "");
    let gateway =
        Gateway::start(&config(&url, "topic = 't'\nsasl = 'scram-sha-512'\ntimeout = '300ms'")).await;
    gateway.append("a", "placed").await;
    let cause = gateway.stuck("retrying").await["cause"].to_string();
    assert!(
        cause.contains("sasl_ssl://") && cause.contains("refused") && !gateway.log().contains("hunter2"),
        "{cause}"
    );
}
