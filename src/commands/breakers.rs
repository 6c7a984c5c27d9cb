//! `onceward breakers` and `onceward breaker`

use std::io;

use anstyle::Style;
use anyhow::Result;
use onceward_core::{
    breaker::State,
    wire::{BreakerStatus, Breakers, CloseBreaker},
};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{BAD, FAINT, printable, say, span_from_now},
};

const CHANGES_SHOWN: usize = 6;

#[derive(clap::Subcommand)]
pub enum Force {
    /// Refuse every call until it is closed by hand, across restarts too
    Open(Named),
    /// Close it now. It opens again if the failures go on
    Close {
        /// Let no failure open it, until it is closed again without this flag
        #[arg(long)]
        hold: bool,
        #[command(flatten)]
        breaker: Named,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// A destination or a guard
    name: String,
    #[command(flatten)]
    remote: Remote,
}

impl Force {
    pub async fn run(&self) -> Result<()> {
        let (Named { name, remote }, command, hold) = match self {
            Self::Open(breaker) => (breaker, "open", false),
            Self::Close { hold, breaker } => (breaker, "close", *hold),
        };
        let client = remote.connect()?;
        let request = client.request(Method::POST, &["breakers", name, command]).json(&CloseBreaker { hold });
        client.call_and_print(request, show_state).await.map(drop)
    }
}

pub async fn list(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    let show = |Breakers { breakers }: &Breakers| match breakers.is_empty() {
        true => say!("There are no destinations or guards, and so no breakers."),
        false => {
            breakers.iter().try_for_each(|breaker| show_state(breaker).and_then(|()| show_history(breaker)))
        }
    };
    client.call_and_print(client.request(Method::GET, &["breakers"]), show).await.map(drop)
}

fn show_state(breaker: &BreakerStatus) -> io::Result<()> {
    let (name, state) = (&breaker.name, breaker.state.as_str());
    let style = if breaker.state == State::Closed { Style::new() } else { BAD };
    let next = match breaker.probe_at {
        _ if breaker.held => format!(", and held so until `onceward breaker close {name}`"),
        Some(time) => format!(", probing in {}", span_from_now(time)),
        None => String::new(),
    };
    say!("{name}: {style}{state}{style:#}{next}")
}

fn show_history(BreakerStatus { history, outage, .. }: &BreakerStatus) -> io::Result<()> {
    let latest = &history[history.len().saturating_sub(CHANGES_SHOWN)..];
    let mut changes = outage.iter().filter(|start| !latest.contains(start)).chain(latest);
    changes.try_for_each(|it| {
        say!("  {FAINT}{:.0}{FAINT:#}  {:9}  {}", it.time, it.state.as_str(), printable(&it.cause))
    })
}
