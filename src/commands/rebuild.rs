//! `onceward rebuild`

use std::time::Duration;

use anyhow::{Result, bail};
use onceward_core::wire::{ProjectionState, ProjectionStatus};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{printable, progress_bar, say},
};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Rebuild {
    /// The projection
    name: String,
    /// Return once it has begun. It goes on without this command either way
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Rebuild {
    pub async fn run(&self) -> Result<()> {
        let (client, name) = (self.remote.connect()?, &self.name);
        let look = || client.request(Method::GET, &["projections", name]);
        let mut status: ProjectionStatus =
            client.call(client.request(Method::POST, &["projections", name, "rebuild"])).await?;
        let bar = progress_bar();
        while status.state == ProjectionState::Rebuilding
            && !self.no_wait
            && (status.trouble.is_none() || status.rebuild_position.is_some())
        {
            bar.set_length(status.position + status.lag);
            bar.set_position(status.rebuild_position.unwrap_or(0));
            tokio::time::sleep(POLL).await;
            status = client.call(look()).await?;
        }
        drop(bar);
        let show = |it: &ProjectionStatus| {
            say!(
                "{name} is {}, and answers as of position {}.",
                format!("{:?}", it.state).to_lowercase(),
                it.position
            )
        };
        let status = client.call_and_print(look(), show).await?;
        if let Some(trouble) =
            status.trouble.filter(|_| status.state == ProjectionState::Failed || !self.no_wait)
        {
            let event = trouble
                .event
                .map(|event| format!(" at the event {} of {}", event.id, event.stream))
                .unwrap_or_default();
            bail!(printable(&format!("it has stopped{event}: {}; see `onceward stuck`", trouble.cause)));
        }
        Ok(())
    }
}
