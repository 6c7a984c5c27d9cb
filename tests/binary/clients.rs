//! The Rust and JavaScript clients, and the example that uses them.

use std::time::Duration;

use onceward_sdk::client::{After, Append, Client, NewEvent};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::support::{Gateway, Printed, TOKEN, in_time, node};

#[tokio::test]
async fn the_rust_client_appends_and_follows_across_crashes() {
    let gateway = Gateway::restartable("").await;
    let client = Client::new(&gateway.url, TOKEN).unwrap();
    let writer = tokio::spawn({
        let client = client.clone();
        async move {
            for n in 1..=200 {
                let event =
                    NewEvent { terminal: n == 200, snapshot: n == 198, ..NewEvent::new("step", json!(n)) };
                client.append("job/é 1", &[event], None).await.unwrap();
            }
        }
    });
    let (mut job, mut seen, mut gateway) = (client.subscribe("job/é 1", After::Start), Vec::new(), gateway);
    while let Some(event) = in_time("an event", job.next()).await.unwrap() {
        seen.push((event.seq, event.parse::<u64>().unwrap()));
        if event.seq % 60 == 0 {
            gateway = gateway.restart(Signal::KILL).await;
        }
    }
    writer.await.unwrap();
    assert_eq!(seen, Vec::from_iter((1..=200).map(|n| (n, n))));
    assert!(client.subscribe("job/é 1", job.cursor()).next().await.unwrap().is_none());
    assert_eq!(client.subscribe("job/é 1", After::Snapshot).next().await.unwrap().unwrap().seq, 198);
}

#[tokio::test]
async fn the_rust_client_asks_for_a_gap_once_however_the_replay_is_cut_into_pieces() {
    let message = |seq: u64| {
        let event = json!({
            "position": seq, "stream": "a", "seq": seq, "source": "api", "id": "e", "type": "t",
            "time": "2027-01-01T00:00:00Z", "schema_version": 1, "terminal": seq == 5, "snapshot": false,
        });
        format!("data: {event}\n\n")
    };
    let connections = [
        vec![[1, 3, 5].map(message).concat()],
        vec!["retry: 1000\n\n".into(), message(2), message(3), message(4)],
    ];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&format!("http://{}", listener.local_addr().unwrap()), TOKEN).unwrap();
    let server = tokio::spawn(async move {
        let mut asked = Vec::new();
        for pieces in connections {
            let (mut socket, mut line) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            socket.read_line(&mut line).await.unwrap();
            asked.push(line);
            let chunks: String =
                pieces.iter().map(|piece| format!("{:x}\r\n{piece}\r\n", piece.len())).collect();
            let answer = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}");
            socket.write_all(answer.as_bytes()).await.unwrap();
            _ = socket.read_to_end(&mut Vec::new()).await;
        }
        asked
    });
    let (mut subscription, mut seqs) = (client.subscribe("a", After::Start), Vec::new());
    while let Some(event) = in_time("an event", subscription.next()).await.unwrap() {
        seqs.push(event.seq);
    }
    assert_eq!(seqs, [1, 2, 3, 4, 5]);
    assert!(server.await.unwrap()[1].contains("?after=1 "));
}

#[tokio::test]
async fn the_rust_client_tells_refusals_apart() {
    let gateway = Gateway::start("").await;
    let (client, events) = (Client::new(&gateway.url, TOKEN).unwrap(), || [NewEvent::new("a", json!(null))]);
    let (one, other) = (events(), events());
    let both = [
        Append { stream: "a", events: &one, expected_seq: Some(0) },
        Append { stream: "b", events: &other, expected_seq: None },
    ];
    assert_eq!(client.append_all(&both).await.unwrap()[1].position, 2);
    assert_eq!(client.append("a", &events(), Some(0)).await.unwrap_err().code(), Some("wrong_seq"));
    let elsewhere = After::Cursor { seq: 1, epoch: Some("other".into()) };
    assert_eq!(client.subscribe("a", elsewhere).next().await.unwrap_err().code(), Some("wrong_epoch"));
    assert_eq!((client.head("c").await, client.read("a", 0).await.unwrap().next), (Ok(None), 1));
    assert_eq!(client.abandoned("b", Duration::ZERO).await.unwrap()[0].stream, "b");
    assert!(client.ticket(&["a"], Duration::from_secs(60)).await.unwrap().expires > jiff::Timestamp::now());
}

#[tokio::test]
async fn the_javascript_client_keeps_its_promises() {
    let gateway = Gateway::start("").await;
    Printed::by(&mut node("client.mjs", &[&gateway.url])).await.says(0, "pass 5");
}

#[tokio::test]
async fn in_the_jobs_example_only_the_naive_reader_shows_false_states() {
    Printed::by(&mut node("jobs.mjs", &[env!("CARGO_BIN_EXE_onceward")])).await.says(0, "only true states");
}
