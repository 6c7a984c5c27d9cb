use lapin::{
    Channel, Connection,
    options::{BasicGetOptions, QueueDeclareOptions},
};
use onceward_testkit::RabbitMq;

use super::{QUICK, STREAMS, Seen, append, assert_whole_and_in_order, config};
use crate::support::{Gateway, eventually};

async fn queue(rabbit: &RabbitMq, key: &str) -> (Connection, Channel) {
    let connection = Connection::connect(&rabbit.url, Default::default()).await.unwrap();
    let (channel, durable) = (
        connection.create_channel().await.unwrap(),
        QueueDeclareOptions { durable: true, ..Default::default() },
    );
    channel.queue_declare("events".into(), durable, Default::default()).await.unwrap();
    channel
        .queue_bind("events".into(), "amq.topic".into(), key.into(), Default::default(), Default::default())
        .await
        .unwrap();
    (connection, channel)
}

async fn drain(channel: &Channel) -> Vec<Seen> {
    let mut all = Vec::new();
    while let Some(message) =
        channel.basic_get("events".into(), BasicGetOptions { no_ack: true }).await.unwrap()
    {
        let (properties, body) =
            (&message.properties, serde_json::from_slice::<serde_json::Value>(&message.data).unwrap());
        let headers = properties.headers().as_ref().unwrap().inner().iter();
        let seen = Seen::from_iter(
            headers.map(|(name, value)| (name.to_string(), value.as_long_string().unwrap().to_string())),
        );
        assert_eq!(
            (properties.message_id().as_ref().unwrap().as_str(), properties.delivery_mode()),
            (&*seen["webhook-id"], &Some(2))
        );
        assert_eq!(body["seq"].to_string(), seen["onceward-seq"]);
        all.push(seen);
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_to_a_missing_binding_or_a_killed_broker_and_streams_keep_their_order() {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let rabbit = RabbitMq::start();
    let settings = format!("exchange = 'amq.topic'\nrouting_key = 'shop.{{type}}'\n{QUICK}");
    for (url, cause) in
        [(rabbit.url.replace("password-for", "wrong-for"), "ACCESS"), (rabbit.tls_url.clone(), "certificate")]
    {
        let refused = Gateway::start(&config(&url, &settings)).await;
        refused.append("a", "placed").await;
        assert!(
            refused.stuck("retrying").await["cause"].as_str().unwrap().contains(cause)
                && !refused.log().contains("for-the-tests")
        );
    }
    let gateway = Gateway::start(&config(
        &rabbit.tls_url,
        &format!("ca_file = '{}'\n{settings}", rabbit.authority.display()),
    ))
    .await;
    let (_connection, channel) = queue(&rabbit, "shop.placed").await;
    let delivered =
        async || gateway.list("/v1/status", "destinations").await[0]["delivered"].as_u64().unwrap() as usize;

    // Among routable ones, it alone fails.
    tokio::join!(append(&gateway, 20), gateway.append("odd", "unbound"));
    let row = gateway.stuck("retrying").await;
    assert!(row["stream"] == "odd" && row["cause"].as_str().unwrap().starts_with("unroutable"), "{row}");
    gateway.run(&["skip", "-d", "broker", "--stream", "odd"]).await.says(0, "1 event");
    eventually("the rest", async || (delivered().await == 20 * STREAMS).then_some(())).await;
    let mut messages = drain(&channel).await;

    append(&gateway, 400).await;
    eventually("mid-flow", async || (delivered().await > 40 * STREAMS).then_some(())).await;
    assert!(delivered().await < 420 * STREAMS);
    rabbit.restart();
    eventually("the end", async || {
        gateway.post("/v1/destinations/broker/retry", r#"{"all":true}"#).await.ok();
        (delivered().await == 420 * STREAMS).then_some(())
    })
    .await;
    // The kill may have undone the removal of the first ones, which then come again.
    messages.extend(drain(&queue(&rabbit, "shop.placed").await.1).await);
    assert_whole_and_in_order(&messages, 420);
}
