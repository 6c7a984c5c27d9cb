//! Delivery to RabbitMQ: persistent, mandatory and confirmed.

use std::sync::Arc;

use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    options::BasicPublishOptions,
    tcp::OwnedTLSConfig,
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};
use onceward_core::Event;
use parking_lot::Mutex;

use crate::{message::Message, target::Route};

const PERSISTENT: u8 = 2;

pub(crate) struct Amqp {
    pub uri: AMQPUri,
    /// Certificates to trust, in PEM.
    pub authority: Option<String>,
    pub exchange: ShortString,
    pub routing_key: Route,
    pub link: tokio::sync::Mutex<Option<Arc<Link>>>,
}

pub(crate) struct Link {
    connection: Connection,
    /// Each message in flight has a channel to itself. A return does not say which publish it answers, so on a shared
    /// channel an unroutable message could pass for a delivered one.
    idle: Mutex<Vec<Channel>>,
}

impl Amqp {
    pub async fn publish(
        &self,
        event: &Event,
        Message { id, headers, body, .. }: Message,
    ) -> Result<(), String> {
        let key = self.routing_key.of(event);
        let short_key = ShortString::try_new(&*key)
            .map_err(|_| "its routing key is over 255 bytes; change `routing_key`")?;
        let mut properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_message_id(id.into());
        if let Ok(kind) = ShortString::try_new(&*event.content.kind) {
            properties = properties.with_type(kind);
        }
        let mut table = FieldTable::default();
        for (name, value) in &headers {
            match (name.as_str(), value.to_str().ok().and_then(|text| ShortString::try_new(text).ok())) {
                ("content-type", Some(text)) => properties = properties.with_content_type(text),
                ("content-encoding", Some(text)) => properties = properties.with_content_encoding(text),
                (name, _) => ShortString::try_new(name)
                    .into_iter()
                    .for_each(|name| _ = table.insert(name, AMQPValue::LongString(value.as_bytes().into()))),
            }
        }
        let link = self.link().await.map_err(|error| match error.to_string() {
            cause if cause.contains("corrupt message") => {
                "cannot connect: that port does not speak TLS; use amqp://, or the TLS port".into()
            }
            cause => format!("cannot connect: {cause}"),
        })?;
        let confirmed = async {
            let (channel, options) =
                (link.channel().await?, BasicPublishOptions { mandatory: true, immediate: false });
            let confirmation = channel
                .basic_publish(
                    self.exchange.clone(),
                    short_key,
                    options,
                    &body,
                    properties.with_headers(table),
                )
                .await?
                .await?;
            link.idle.lock().push(channel);
            Ok::<_, lapin::Error>(confirmation)
        };
        match confirmed.await.map_err(|error| format!("not confirmed: {error}"))? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) if self.exchange.as_str().is_empty() => {
                Err(format!("unroutable: no queue is named {key:?}"))
            }
            Confirmation::Ack(Some(_)) => Err(format!(
                "unroutable: no queue is bound to the exchange {:?} for the key {key:?}",
                self.exchange.as_str()
            )),
            Confirmation::Nack(_) | Confirmation::NotRequested => {
                Err("the broker refused it, as when a queue is full".into())
            }
        }
    }

    async fn link(&self) -> Result<Arc<Link>, lapin::Error> {
        let mut slot = self.link.lock().await;
        if let Some(link) = slot.clone().filter(|link| link.connection.status().connected()) {
            return Ok(link);
        }
        let (properties, tls) = (
            ConnectionProperties::default().with_connection_name("onceward".into()),
            OwnedTLSConfig { identity: None, cert_chain: self.authority.clone() },
        );
        let connection = Connection::connect_uri_with_config(
            self.uri.clone(),
            properties,
            tls,
            lapin::runtime::default_runtime()?,
        )
        .await?;
        Ok(slot.insert(Arc::new(Link { connection, idle: Mutex::default() })).clone())
    }
}

impl Link {
    async fn channel(&self) -> Result<Channel, lapin::Error> {
        if let Some(channel) =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|channel| channel.status().connected())
        {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(channel)
    }
}
