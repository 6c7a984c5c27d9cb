//! `cargo bench [-- [--rounds N] [WORD…]]` runs each measurement whose title holds every word.
//!
//! Everything runs on loopback, and each figure is a ratio to a baseline measured in the same round.

mod api;
mod baselines;
mod brokers;
mod calls;
mod clients;
mod console;
mod growth;
mod guards;
mod live;
mod load;
mod outages;
mod outbox;
mod peer;
mod projections;
mod report;
mod schemes;
mod server;
mod sink;
mod textbook;
mod upkeep;
mod webhooks;
mod workload;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// Only measurements whose titles hold all of these
    words: Vec<String>,
    /// Each figure is the median of this many
    #[arg(long, default_value = "3")]
    rounds: usize,
    /// Multiplies the number of events
    #[arg(long, default_value = "1")]
    scale: f64,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
    /// Runs a baseline, in a process of its own like the gateway.
    #[arg(long, hide = true)]
    serve: Option<baselines::Baseline>,
}

impl Options {
    fn wants(&self, title: &str) -> bool {
        self.words.iter().all(|word| title.contains(word))
    }

    fn events(&self, usual: usize) -> usize {
        (usual as f64 * self.scale) as usize
    }
}

fn main() {
    let options = Options::parse();
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if let Some(baseline) = options.serve {
        return baseline.serve();
    }
    report::machine();
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    // One thread for the load and the sink together, so that they take as little from the server as they can.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        webhooks::run(&options).await;
        schemes::run(&options).await;
        api::run(&options).await;
        clients::run(&options).await;
        brokers::run(&options).await;
        outages::run(&options).await;
        guards::run(&options).await;
        live::run(&options).await;
        projections::run(&options).await;
        outbox::run(&options).await;
        console::run(&options).await;
        upkeep::run(&options).await;
        growth::run(&options).await;
    });
}
