//! Delivery to Kafka: idempotent, acknowledged by every in-sync replica, and keyed by stream.

use std::{sync::Arc, time::Duration};

use onceward_core::Event;
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::KafkaError,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer},
};

use crate::{message::Message, target::Route};

pub(crate) struct Kafka {
    config: ClientConfig,
    topic: Route,
    /// Made at the first send, so that `check`, and a node that does not deliver, connect to nothing.
    producer: Mutex<Option<FutureProducer<Complaints>>>,
    complaints: Complaints,
}

/// The client's latest, since a message that times out does not say why.
#[derive(Clone, Default)]
struct Complaints(Arc<Mutex<Option<String>>>);

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, reason: &str) {
        // "1/1 brokers are down" follows the complaint that says why.
        if !reason.ends_with("brokers are down") {
            *self.0.lock() = Some(reason.into());
        }
    }
}

impl Kafka {
    pub fn new(settings: Vec<(&str, String)>, topic: Route, timeout: Duration) -> Result<Self, String> {
        let mut config = ClientConfig::new();
        config
            .set("client.id", "onceward")
            .set("enable.idempotence", "true")
            .set("acks", "all")
            // As the Java client does, so that a key has the same partition whoever writes it.
            .set("partitioner", "murmur2")
            // A stream sends its next event only after this one's answer.
            .set("linger.ms", "0")
            .set("message.max.bytes", (32 << 20).to_string())
            .set("message.timeout.ms", timeout.as_millis().max(1).to_string())
            .set("reconnect.backoff.max.ms", "1000");
        settings.into_iter().for_each(|(key, value)| _ = config.set(key, value));
        config
            .create_native_config()
            .map_err(|_| "the Kafka client refuses these settings; check the URL and `timeout`")?;
        Ok(Self { config, topic, producer: Mutex::default(), complaints: Complaints::default() })
    }

    pub async fn produce(&self, event: &Event, Message { headers, body, .. }: Message) -> Result<(), String> {
        let (producer, topic) =
            (self.producer().map_err(|error| format!("cannot connect: {error}"))?, self.topic.of(event));
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (name, value)| {
            all.insert(Header { key: name.as_str(), value: Some(value.as_bytes()) })
        });
        let record = FutureRecord::to(&topic).key(&*event.stream).payload(&body[..]).headers(headers);
        let sent = producer.send(record, Duration::ZERO).await;
        let mut complaint = self.complaints.0.lock();
        sent.map(|_| *complaint = None).map_err(|(error, _)| {
            complaint.iter().fold(format!("the topic {topic:?} did not take it: {error}"), |cause, why| {
                format!("{cause}; {why}")
            })
        })
    }

    /// One that has lost its place in the broker's numbering can send nothing more, and is replaced.
    fn producer(&self) -> Result<FutureProducer<Complaints>, KafkaError> {
        let mut slot = self.producer.lock();
        match slot.clone().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => Ok(producer),
            None => Ok(slot.insert(self.config.create_with_context(self.complaints.clone())?).clone()),
        }
    }
}
