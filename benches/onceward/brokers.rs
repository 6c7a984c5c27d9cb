//! Webhooks stored and then confirmed by a broker, beside the ceiling, which publishes with the same code.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use lapin::{Connection, options::QueueDeclareOptions};
use onceward_core::wire::Status;
use onceward_testkit::RabbitMq;

use crate::{
    Options,
    baselines::Baseline,
    calls::Api,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table},
    server::{Server, config},
    workload::{self, Streams},
};

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Brokers, 1 KB webhooks", "Onceward", "Ceiling", "Of the ceiling"]);
    let mut measure = async |title: &str, destination: String| {
        let requests = workload::webhooks(options.events(30_000), 1024, Streams::Shared(1024)).into();
        let config = format!("{}[destinations.broker]\nsources = 'billing'\n{destination}", config(None));
        let (ours, ceiling) = rates(options, &config, &requests).await;
        table.row(&[
            title.into(),
            ours.rate(),
            ceiling.rate(),
            format!("{:.0}%", ours.over(&ceiling) * 100.0),
        ]);
    };
    let title = "RabbitMQ, to a durable queue";
    if options.wants(&format!("brokers {title}")) {
        let rabbit = RabbitMq::start();
        let connection = Connection::connect(&rabbit.url, Default::default()).await.unwrap();
        let (channel, durable) = (
            connection.create_channel().await.unwrap(),
            QueueDeclareOptions { durable: true, ..Default::default() },
        );
        channel.queue_declare("events".into(), durable, Default::default()).await.unwrap();
        let (exchange, key) = ("amq.fanout".into(), "".into());
        channel
            .queue_bind("events".into(), exchange, key, Default::default(), Default::default())
            .await
            .unwrap();
        measure(title, format!("url = '{}'\nexchange = 'amq.fanout'", rabbit.url)).await;
    }
    #[cfg(feature = "kafka")]
    if options.wants("brokers Kafka") {
        let mock = rdkafka::mocking::MockCluster::new(1).unwrap();
        mock.create_topic("events", 4, 1).unwrap();
        let destination = format!("url = 'kafka://{}'\ntopic = 'events'", mock.bootstrap_servers());
        measure("Kafka, librdkafka's mock cluster", destination).await;
    }
}

async fn rates(options: &Options, config: &str, requests: &Rc<[Request]>) -> (Series, Series) {
    let (mut ours, mut ceiling) = <(Series, Series)>::default();
    for _ in 0..options.rounds {
        // It answers a request once that has a slot, so all but the last 64 are confirmed by the end.
        let server = Server::baseline(Baseline::Ceiling, crate::server::Store::Sqlite, config).await;
        ceiling.push(
            requests.len() as f64
                / load::send(server.address, requests, CONNECTIONS).await.elapsed.as_secs_f64(),
        );
        server.stop().await;

        let (server, began) = (Server::gateway(config).await, Instant::now());
        load::send(server.address, requests, CONNECTIONS).await;
        let api = Api::of(&server);
        while api.get::<Status>("status").await.destinations[0].delivered < requests.len() as u64 {
            assert!(began.elapsed() < load::PATIENCE, "deliveries stalled");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        ours.push(requests.len() as f64 / began.elapsed().as_secs_f64());
        server.stop().await;
    }
    (ours, ceiling)
}
