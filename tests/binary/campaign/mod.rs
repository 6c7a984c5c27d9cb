//! Faults of the process, the disk and the system, one after another and under load, on both stores.
//!
//! `ONCEWARD_TEST_KILLS` sets the number of kills. Every other fault comes a tenth as often.

mod damage;
mod traffic;

use std::{collections::BTreeMap, env, sync::Arc};

use onceward_testkit::{Disk, DiskFault, Postgres, free_port};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use traffic::Traffic;

use crate::{
    projections::{self, fold, rows_at, state},
    support::{Answer, Folder, Gateway, SHOP, destination, eventually},
};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    /// On SQLite each leaves a run of the index, so that merges meet the other faults.
    Stop,
    PowerCut,
    Disk(DiskFault),
    NoDescriptors,
}

/// Of SQLite's main file, which only a checkpoint flushes.
const FAILED_CHECKPOINT: DiskFault = DiskFault::Flushes("onceward.db");

struct Campaign {
    gateway: Option<Gateway>,
    folder: Folder,
    address: String,
    postgres: Option<Postgres>,
    disk: Disk,
    traffic: Arc<Traffic>,
    rng: fastrand::Rng,
    counts: BTreeMap<String, usize>,
}

fn kills() -> usize {
    env::var("ONCEWARD_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_sqlite() {
    Campaign::new(false).await.run().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_postgres() {
    Campaign::new(true).await.run().await;
}

impl Campaign {
    async fn new(on_postgres: bool) -> Self {
        let (folder, data, address) =
            (Folder::new(), tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let disk = Disk::under(&if on_postgres { data.path().into() } else { folder.path("") });
        let postgres = on_postgres.then(|| Postgres::start_with(data, &[], &disk.environment()));
        let traffic = Traffic::new(format!("http://{address}")).await;
        let store =
            postgres.as_ref().map(|it| format!("store = '{}?sslmode=disable'", it.url)).unwrap_or_default();
        let patient = format!("retry = {:?}\nbreaker = {{ cooldown = '20ms' }}", ["20ms"; 100]);
        let projection = projections::config(postgres.as_ref(), 31).replace("\"api\"", "'shop'");
        let config =
            format!("{store}\n{SHOP}{}{projection}", destination("app", &traffic.handler.url, &patient));
        folder.write("onceward.toml", config);
        let (rng, counts) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        Self { gateway: None, folder, address, postgres, disk, traffic, rng, counts }
    }

    fn gateway(&self) -> &Gateway {
        self.gateway.as_ref().unwrap()
    }

    async fn start(&mut self) {
        let mut command = self.folder.command(&["serve", "--listen", &self.address]);
        match &self.postgres {
            // So that no start waits for the dead node's lease to lapse.
            Some(postgres) if !self.counts.is_empty() => _ = postgres.sql("DELETE FROM onceward.nodes"),
            Some(_) => {}
            None => _ = command.envs(self.disk.environment()),
        }
        self.gateway = Some(Gateway::spawn(&self.folder, &mut command).await);
    }

    async fn kill(&mut self) {
        self.gateway.take().unwrap().end(Signal::KILL).await;
        if self.postgres.is_none() {
            self.disk.note_end();
        }
    }

    async fn run(mut self) {
        let mut faults = vec![Fault::Kill; kills()];
        let flushes = DiskFault::Flushes("");
        let mut others = [DiskFault::Full, DiskFault::Writes, flushes].map(Fault::Disk).to_vec();
        others.extend([
            Fault::Stop,
            Fault::Stop,
            Fault::Stop,
            Fault::PowerCut,
            Fault::PowerCut,
            Fault::NoDescriptors,
        ]);
        others.extend(self.postgres.is_none().then_some(Fault::Disk(FAILED_CHECKPOINT)));
        faults.extend(others.repeat(kills().div_ceil(10)));
        self.rng.shuffle(&mut faults);
        faults.push(Fault::PowerCut);

        self.start().await;
        let senders = self.traffic.start();
        for fault in faults {
            // Now and then long enough for the write-ahead log to be used again.
            let events = if self.rng.u8(..100) == 0 { 10_000 } else { self.rng.usize(1..200) };
            self.traffic.goes_on(events).await;
            *self.counts.entry(format!("{fault:?}")).or_default() += 1;
            self.inflict(fault).await;
        }
        self.traffic.goes_on(100).await;
        self.traffic.stop(senders).await;

        let gateway = self.gateway();
        gateway.post("/v1/destinations/app/retry", r#"{"all":true}"#).await.ok();
        gateway.settled().await;
        let log = gateway.whole_log().await;
        let (last, summary) = (log.len() as u64, self.traffic.check(&log));
        state(gateway, "live").await;
        assert!(
            rows_at(gateway, last).await == fold(&log, last, 31),
            "the projection is not the fold of the log"
        );
        assert!(self.counts["sectors lost"] > 0, "no power cut found anything unflushed");
        println!("{summary}; {:?}", self.counts);
    }

    async fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Kill => {
                self.kill().await;
                self.start().await;
            }
            Fault::Stop => {
                self.gateway.take().unwrap().end(Signal::TERM).await;
                self.start().await;
            }
            Fault::PowerCut => {
                self.postgres.iter().for_each(Postgres::crash);
                self.kill().await;
                *self.counts.entry("sectors lost".into()).or_default() += self.disk.cut_power(&mut self.rng);
                self.postgres.iter().for_each(Postgres::resume);
                self.start().await;
            }
            Fault::Disk(fault) => self.fail_disk(fault).await,
            Fault::NoDescriptors => self.take_descriptors().await,
        }
    }

    /// The gateway goes on by itself afterwards, unless it was a checkpoint that could not be flushed.
    async fn fail_disk(&mut self, fault: DiskFault) {
        self.disk.fail(fault);
        self.traffic.is_refused(self.rng.usize(1..50)).await;
        if matches!(fault, DiskFault::Full) && self.postgres.is_none() && self.rng.bool() {
            // Reads and backups must not have to wait for space.
            self.kill().await;
            self.start().await;
        }
        self.disk.heal();
        // PostgreSQL stops when it cannot write or flush its WAL.
        self.postgres.iter().for_each(Postgres::resume);
        let (traffic, gateway) = (&self.traffic, self.gateway.as_mut().unwrap());
        let ended = tokio::select!(() = traffic.goes_on(20) => None, status = gateway.wait() => Some(status));
        if let Some(status) = ended {
            assert!(
                matches!(fault, DiskFault::Flushes(_)) && status.code() == Some(1),
                "{status} after {fault:?}"
            );
            self.disk.note_end();
            gateway.logged_line("could not flush the store", 1).await;
            self.start().await;
        }
    }

    /// A newcomer waits, and is served afterwards.
    async fn take_descriptors(&mut self) {
        let (gateway, usual) = (self.gateway(), getrlimit(Resource::Nofile));
        let limit =
            |current| prlimit(Some(gateway.pid()), Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let before = gateway.log().matches("cannot accept").count();
        limit(Some(3));
        let newcomer = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = tokio::spawn(Answer::to(newcomer.get(format!("{}/healthz", gateway.url))));
        gateway.logged("cannot accept", before + 2).await;
        limit(usual.maximum);
        assert_eq!(request.await.unwrap().status, 200);
        eventually("readiness", async || (gateway.get("/readyz").await.status == 200).then_some(())).await;
    }
}
