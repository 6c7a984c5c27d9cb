//! `onceward demo`

mod consumer;
mod traffic;

use std::{convert::Infallible, fs, path::Path, time::Duration};

use anyhow::Result;
use consumer::Consumer;
use onceward_sdk::client::Client;
use onceward_server::{Gateway, Origin, Overrides};
use tokio::time::sleep;

use crate::{
    output::{FAINT, say},
    signals::{Order, Signals},
};

const WALLET: &str = include_str!("../../../examples/wallet/onceward.toml");

#[derive(clap::Args)]
pub struct Demo {
    /// The address to listen on [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Chooses which events are doubled, delayed and forged
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Runs the story this many times faster
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100))]
    pace: u32,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let (mut signals, folder, consumer) =
            (Signals::listen()?, tempfile::tempdir()?, Consumer::start().await?);
        let (file, secret) = (folder.path().join("onceward.toml"), uuid::Uuid::new_v4().to_string());
        let own =
            include_str!("onceward.toml").replace("{secret}", &secret).replace("{consumer}", &consumer.url);
        fs::write(&file, own + &WALLET.replace("env:APP_TOKEN", &uuid::Uuid::new_v4().to_string()))?;
        let mut gateway = Gateway::start(
            Origin::File(file.clone()),
            Overrides { listen: Some(self.listen), ..Overrides::default() },
        )
        .await?;
        let (url, second) = (gateway.url(), Duration::from_secs(1) / self.pace);
        let client = Client::new(&url, gateway.admin_token())?;
        // The user's own token is not ours to print.
        let login = if onceward_server::token::from_environment().is_none() {
            format!("#token={}", gateway.admin_token())
        } else {
            String::new()
        };
        say!("The console:  {url}/console/login{login}\n")?;
        say!(
            "{FAINT}A shop sends orders, some twice, some out of order and some forged. Wallets pay, and a job reports its progress."
        )?;
        say!("All of it is throwaway. Ctrl-C ends it.{FAINT:#}\n")?;

        let all = async {
            tokio::try_join!(
                traffic::orders(&url, &secret, self.seed, second),
                traffic::wallets(&client, self.seed, second),
                traffic::jobs(&client, second),
                story(&mut gateway, &client, &consumer, &file, second)
            )
        };
        let ended = tokio::select! {
            Err(error) = all => Err(error),
            () = async { while signals.next().await != Order::Stop {} } => Ok(()),
        };
        gateway.stop().await;
        ended
    }
}

async fn story(
    gateway: &mut Gateway,
    client: &Client,
    consumer: &Consumer,
    file: &Path,
    second: Duration,
) -> Result<Infallible> {
    let fees = async || -> Result<u64> {
        let answer =
            client.query::<serde_json::Value>("wallet", "fees", &[("merchant", "bakery")], 0).await?;
        Ok(answer.rows.first().and_then(|row| row["piastres"].as_u64()).unwrap_or(0))
    };
    sleep(second * 10).await;
    say!(
        "The consumer has a bug with one order, and one event never came. Both are under Stuck, with their remedies."
    )?;
    let mut is_mended = false;
    loop {
        sleep(second * 8).await;
        consumer.set_up(false);
        say!("The consumer goes down. Its breaker opens, and events wait without using up their retries.")?;
        sleep(second * 12).await;
        consumer.set_up(true);
        say!("The consumer is back. A probe closes the breaker, and the backlog drains in order.")?;
        sleep(second * 12).await;
        if !std::mem::replace(&mut is_mended, true) {
            say!(
                "The wallet's fee formula is wrong: the bakery's fees read {}. It is mended, and rebuilt under traffic.",
                fees().await?
            )?;
            fs::write(file, fs::read_to_string(file)?.replace("* 20 / 100", "* 2 / 100"))?;
            gateway.reload().await?;
            sleep(second * 3).await;
            say!("Now they read {}.", fees().await?)?;
        }
        sleep(second * 10).await;
        say!("{}", consumer.report())?;
    }
}
