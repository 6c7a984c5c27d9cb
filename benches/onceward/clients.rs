//! What one program gets through the Rust client, and through the JavaScript one.

use std::time::Instant;

use futures_util::future::join_all;
use onceward_sdk::client::{After, Client, NewEvent};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    Options,
    report::{Series, Table},
    server::{Server, TOKEN},
    workload::members,
};

pub async fn run(options: &Options) {
    let mut table =
        Table::new(&["Clients, 1 KB events", "Appends singly", "In batches of 100", "Subscribing from 0"]);
    let (singles, batches) =
        (options.events(19_200).next_multiple_of(64), options.events(600).next_multiple_of(4));
    let data = format!("{{{}}}", members(950, &mut fastrand::Rng::with_seed(1)));
    for language in ["Rust", "JavaScript"].into_iter().filter(|it| options.wants(&format!("clients {it}"))) {
        let mut all: [Series; 3] = Default::default();
        for _ in 0..options.rounds {
            let server = Server::gateway("").await;
            let url = format!("http://{}", server.address);
            let rates = match language {
                "Rust" => in_rust(&url, singles, batches, &data).await,
                _ => in_javascript(&url, singles, batches, &data).await,
            };
            all.iter_mut().zip(rates).for_each(|(series, rate)| series.push(rate));
            server.stop().await;
        }
        table.row(&[language.into(), all[0].rate(), all[1].rate(), all[2].rate()]);
    }
}

async fn in_rust(url: &str, singles: usize, batches: usize, data: &str) -> Vec<f64> {
    let (client, data) = (Client::new(url, TOKEN).unwrap(), serde_json::from_str::<Value>(data).unwrap());
    let append = async |requests: usize, batch: usize, tasks: usize| {
        let send = async |_| {
            for _ in 0..requests / tasks {
                let events = Vec::from_iter((0..batch).map(|_| NewEvent::new("Moved", data.clone())));
                client.append(&format!("by:{batch}"), &events, None).await.unwrap();
            }
        };
        join_all((0..tasks).map(send)).await;
    };
    let follow = async {
        let mut subscription = client.subscribe("by:100", After::Start);
        while subscription.next().await.unwrap().unwrap().seq < batches as u64 * 100 {}
    };
    vec![
        rate(singles, append(singles, 1, 64)).await,
        rate(batches * 100, append(batches, 100, 4)).await,
        rate(batches * 100, follow).await,
    ]
}

async fn rate(events: usize, work: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    work.await;
    events as f64 / began.elapsed().as_secs_f64()
}

async fn in_javascript(url: &str, singles: usize, batches: usize, data: &str) -> Vec<f64> {
    let arguments =
        ["benches/onceward/clients.mjs", url, TOKEN, &singles.to_string(), &batches.to_string(), data];
    let ran = Command::new("node").args(arguments).output().await.unwrap();
    assert!(ran.status.success(), "run npm ci first: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}
