//! Where a destination's events go.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use onceward_core::{
    Event,
    scheduler::{Reply, Report},
};

use crate::{Envelope, amqp::Amqp, http::Http, message::Stamp};

pub struct Target {
    /// Scheme, host and port: the part of the URL that is safe to show.
    pub origin: String,
    pub(crate) stamp: Stamp,
    pub(crate) timeout: Duration,
    pub(crate) transport: Transport,
}

pub(crate) enum Transport {
    Http(Box<Http>),
    Amqp(Box<Amqp>),
    #[cfg(feature = "kafka")]
    Kafka(Box<crate::kafka::Kafka>),
}

impl Target {
    /// Makes one attempt, which ends within the timeout.
    pub async fn send(&self, event: &Event, envelope: &Envelope) -> Report {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let (message, deadline) =
            (self.stamp.message(event, envelope, started), (clock + self.timeout).into());
        let confirmed = |published: Result<Result<(), String>, _>| match published {
            Ok(Ok(())) => (None, Reply::Accepted),
            Ok(Err(cause)) => (None, Reply::Failed { cause, retry_after: None }),
            Err(tokio::time::error::Elapsed { .. }) => (None, self.timed_out()),
        };
        let (status, reply) = match &self.transport {
            Transport::Http(http) => http.post(self, message, deadline).await,
            // Boxed, or every HTTP attempt would carry room for them.
            Transport::Amqp(amqp) => {
                confirmed(tokio::time::timeout_at(deadline, Box::pin(amqp.publish(event, message))).await)
            }
            #[cfg(feature = "kafka")]
            Transport::Kafka(kafka) => confirmed(Ok(Box::pin(kafka.produce(event, message)).await)),
        };
        Report { started, duration: clock.elapsed(), status, reply }
    }

    pub(crate) fn timed_out(&self) -> Reply {
        Reply::Failed {
            cause: format!("timeout: no answer within {}", humantime::format_duration(self.timeout)),
            retry_after: None,
        }
    }
}

/// A name such as `orders.{type}`, filled in from each event.
pub(crate) struct Route(String);

impl Route {
    const FIELDS: [&str; 3] = ["{type}", "{source}", "{stream}"];

    pub fn new(text: &str) -> Result<Self, String> {
        match Self::FIELDS
            .iter()
            .fold(text.to_owned(), |text, field| text.replace(field, ""))
            .contains(['{', '}'])
        {
            true => Err(format!("only {} are filled in; remove the other braces", Self::FIELDS.join(", "))),
            false => Ok(Self(text.into())),
        }
    }

    /// In one pass, so that a value which holds such a word stays as it is.
    pub fn of(&self, event: &Event) -> String {
        let piece = |piece| match piece {
            "type" => &*event.content.kind,
            "source" => &event.source,
            _ => &event.stream,
        };
        self.0
            .split(['{', '}'])
            .enumerate()
            .map(|(index, text)| if index % 2 == 1 { piece(text) } else { text })
            .collect()
    }
}
