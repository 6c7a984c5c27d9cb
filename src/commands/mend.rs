//! `onceward retry`, `skip`, `pause`, `resume`, `release`, `forget` and `drop-slot`

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use onceward_core::wire::{Affected, Mend, ReleaseOrder};
use reqwest::Method;
use serde::de::IgnoredAny;

use crate::{
    client::Remote,
    exit::Usage,
    output::{count, say},
};

#[derive(clap::Args)]
pub struct Target {
    /// The destination's name
    #[arg(long, short, value_name = "NAME")]
    pub destination: String,
    #[command(flatten)]
    pub remote: Remote,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Streams {
    /// The destination's name
    #[arg(long, short, value_name = "NAME", required_unless_present_any = ["projection", "outbox"])]
    destination: Option<String>,
    /// One failing stream
    #[arg(long, group = "which")]
    stream: Option<String>,
    /// Every failing stream
    #[arg(long, group = "which")]
    all: bool,
    /// A failed projection, in place of a destination
    #[arg(long, value_name = "NAME", group = "which", conflicts_with = "destination")]
    projection: Option<String>,
    /// To skip in a projection: the position of the event, which `stuck` gives
    #[arg(long, requires = "projection")]
    position: Option<u64>,
    /// To retry: a stopped outbox source, in place of a destination
    #[arg(long, value_name = "NAME", group = "which", conflicts_with = "destination")]
    outbox: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Skip {
    /// Do not ask before skipping in every stream
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    streams: Streams,
}

#[derive(clap::Args)]
pub struct Forget {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("how").required(true))]
pub struct Release {
    /// A stream that `stuck` lists with a gap, or with events set aside
    #[arg(long)]
    stream: String,
    /// Record the first gap, and go on without its events. If they come later they are set aside
    #[arg(long, group = "how")]
    skip_gap: bool,
    /// Put its set-aside events into the stream STREAM~aside, which is delivered like any other
    #[arg(long, group = "how")]
    deliver_aside: bool,
    /// Stop listing its set-aside events. They are never delivered
    #[arg(long, group = "how")]
    dismiss_aside: bool,
    /// Do not ask before dismissing
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct DropSlot {
    /// The outbox source
    name: String,
    /// The source has left the configuration, and you have dropped its slot by hand: stop listing it
    #[arg(long)]
    dropped: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    remote: Remote,
}

impl DropSlot {
    pub async fn run(&self) -> Result<()> {
        let (client, name) = (self.remote.connect()?, &self.name);
        if self.dropped {
            let show = |done: &Affected| say!("Forgot {}.", count(done.affected, "slot"));
            return client
                .call_and_print(client.request(Method::POST, &["outboxes", name, "forget-slots"]), show)
                .await
                .map(drop);
        } else if !self.yes {
            confirm(&format!(
                "{name} will stop reading, and rows that are deleted from its table from now on will never arrive."
            ))?;
        }
        let show = |_: &IgnoredAny| {
            say!(
                "The slot is gone. Remove {name} from the configuration, or start it afresh with `onceward retry --outbox {name}`."
            )
        };
        client
            .call_and_print(client.request(Method::POST, &["outboxes", name, "drop-slot"]), show)
            .await
            .map(drop)
    }
}

impl Release {
    pub async fn run(&self) -> Result<()> {
        let &Self { skip_gap, deliver_aside, dismiss_aside, .. } = self;
        if dismiss_aside && !self.yes {
            confirm("No destination will ever get these events.")?;
        }
        let client = self.remote.connect()?;
        let request = client.request(Method::POST, &["streams", &self.stream, "release"]);
        let show = |done: &Affected| {
            say!(
                "{} {}.",
                if dismiss_aside { "Dismissed" } else { "Released" },
                count(done.affected, "event")
            )
        };
        let done = client
            .call_and_print(
                request.json(&ReleaseOrder { skip_gap, deliver_aside, dismiss_aside, seen: None }),
                show,
            )
            .await?;
        ensure!(
            done.affected > 0,
            "no stream of that name has such events; `onceward stuck` gives the full names of those that have"
        );
        Ok(())
    }
}

impl Forget {
    pub async fn run(&self) -> Result<()> {
        let name = &self.target.destination;
        if !self.yes {
            confirm(&format!(
                "{name} will lose its place and its dead letters, and will not get the events that wait for it."
            ))?;
        }
        self.target.order("forget", |_| format!("{name} is forgotten. Its events stay in the log.")).await
    }
}

impl Target {
    pub async fn pause(&self) -> Result<()> {
        let told = |changed| if changed > 0 { "is paused; its events wait" } else { "was paused already" };
        self.order("pause", |changed| format!("{} {}.", self.destination, told(changed))).await
    }

    pub async fn resume(&self) -> Result<()> {
        let told = |changed| if changed > 0 { "is running again" } else { "was not paused" };
        self.order("resume", |changed| format!("{} {}.", self.destination, told(changed))).await
    }

    async fn order(&self, command: &str, tell: impl FnOnce(usize) -> String) -> Result<()> {
        let client = self.remote.connect()?;
        let request = client.request(Method::POST, &["destinations", &self.destination, command]);
        client.call_and_print(request, |answer: &Affected| say!("{}", tell(answer.affected))).await.map(drop)
    }
}

impl Streams {
    pub async fn retry(&self) -> Result<()> {
        self.order("retry", |streams| format!("Trying {} again.", count(streams, "stream"))).await
    }

    async fn order(&self, command: &str, tell: impl FnOnce(usize) -> String) -> Result<()> {
        let client = self.remote.connect()?;
        if self.outbox.is_some() && command == "skip" {
            bail!(Usage("an outbox skips no row; use `onceward retry --outbox`".into()));
        }
        if let Some((kind, name)) = self
            .projection
            .as_ref()
            .map(|name| ("projections", name))
            .or(self.outbox.as_ref().map(|name| ("outboxes", name)))
        {
            let does = if command == "skip" { "passes over that event, and is" } else { "is" };
            let show = |_: &IgnoredAny| {
                say!("{name} {does} trying to go on. `onceward status` shows how far it gets.")
            };
            let request =
                client.request(Method::POST, &[kind, name, command]).query(&[("position", self.position)]);
            return client.call_and_print(request, show).await.map(drop);
        }
        let request = client.request(
            Method::POST,
            &["destinations", self.destination.as_deref().unwrap_or_default(), command],
        );
        let request = request.json(&Mend { stream: self.stream.clone(), all: self.all, seen: None });
        let Affected { affected } =
            client.call_and_print(request, |done: &Affected| say!("{}", tell(done.affected))).await?;
        ensure!(
            self.all || affected > 0,
            "that stream is not failing there; `onceward stuck` lists those that are"
        );
        Ok(())
    }
}

impl Skip {
    pub async fn run(&self) -> Result<()> {
        if self.streams.all && !self.yes {
            confirm(&format!(
                "{} will not get the failing event of any stream.",
                self.streams.destination.as_deref().unwrap_or_default()
            ))?;
        }
        self.streams
            .order("skip", |events| match events {
                0 => "Nothing was skipped.".into(),
                _ => format!(
                    "Giving up {}, unless an attempt that is under way succeeds.",
                    count(events, "event")
                ),
            })
            .await
    }
}

pub fn confirm(consequence: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!(Usage(format!("{consequence} Add --yes if that is what you want")));
    }
    eprint!("{consequence} Go on? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}
