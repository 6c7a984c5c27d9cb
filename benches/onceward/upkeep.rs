//! What a flood of forgeries leaves behind, and what pruning costs those who send.

use std::rc::Rc;

use crate::{
    Options,
    load::{self, CONNECTIONS, Request},
    report::{Series, Table},
    server::{SECRET, Server, config},
    workload::{self, Streams},
};

pub async fn run(options: &Options) {
    let mut table = Table::new(&["Upkeep, 1 KB events", "Result"]);
    let webhooks = |count| workload::webhooks(options.events(count), 1024, Streams::Shared(1024));
    if options.wants("upkeep forged") {
        let other = "[sources.other]\nscheme = 'none'\n";
        let server = Server::gateway(&(config(None).replace(SECRET, "another") + other)).await;
        let mut forged = webhooks(100_000);
        forged.iter_mut().for_each(|request| request.expects = b"HTTP/1.1 401");
        let (forged, disk, mut peaks) = (forged.into(), server.disk_bytes(), Vec::new());
        for _ in 0..10 {
            load::send(server.address, &forged, CONNECTIONS).await;
            peaks.push(server.peak_megabytes());
        }
        let (count, grown) = (forged.len(), server.disk_bytes() - disk);
        table.row(&[
            format!("Peak memory after {count} forged requests, and after ten times that"),
            format!("{:.0} MB, {:.0} MB", peaks[0], peaks[9]),
        ]);
        table.row(&["Growth of the store's files meanwhile".into(), format!("{grown} bytes")]);
        let genuine = (0..500)
            .map(|_| Request::new("POST /in/other", workload::JSON, "{}", Default::default()))
            .collect();
        let (_, run) = tokio::join!(
            load::send(server.address, &forged, CONNECTIONS),
            load::send(server.address, &genuine, 1)
        );
        table.row(&[
            "p99 answer to another source's events during the flood".into(),
            format!("{:.1?}", run.p99),
        ]);
        server.stop().await;
    }
    if options.wants("upkeep pruning") {
        let (requests, mut rates): (Rc<[_]>, [Series; 2]) = (webhooks(300_000).into(), Default::default());
        for _ in 0..options.rounds {
            for (rate, age) in rates.iter_mut().zip(["forever", "1s"]) {
                let server =
                    Server::gateway(&format!("{}[retention.streams]\n'*' = '{age}'", config(None))).await;
                let run = load::send(server.address, &requests, CONNECTIONS).await;
                rate.push(run.requests as f64 / run.elapsed.as_secs_f64());
                server.stop().await;
            }
        }
        table.row(&[
            "Rate of storing while pruning, against without".into(),
            format!("{:.0}%", rates[1].over(&rates[0]) * 100.0),
        ]);
    }
}
