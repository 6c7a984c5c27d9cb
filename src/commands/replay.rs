//! `onceward replay`, `replays` and `dead-letters`

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Timestamp, civil, tz::Offset};
use onceward_config::parse_duration;
use onceward_core::wire::{self, Replay, ReplayOrder, ReplayState, Replays};
use reqwest::Method;

use super::mend::{Target, confirm};
use crate::{
    client::{Client, Remote},
    output::{count, printable, say, span_from_now, table},
};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Start {
    /// Events stored from this time on: 2h (ago), 2027-01-15 (in UTC) or 2027-01-15T08:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Events stored before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only this type, where * stands for anything; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    types: Vec<String>,
    /// Only this stream
    #[arg(long)]
    stream: Option<String>,
    /// Only the event at this position
    #[arg(long)]
    position: Option<u64>,
    /// Only dead letters
    #[arg(long)]
    only_failed: bool,
    /// Give each a new webhook-id, so that the handler's inbox lets its effect happen again
    #[arg(long)]
    new_ids: bool,
    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Return when the replay has ended or needs a person, as in a terminal
    #[arg(long)]
    wait: bool,
    /// In a terminal, do not ask after the preview
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct List {
    /// Stop this replay
    #[arg(long, value_name = "ID")]
    cancel: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct DeadLetters {
    /// Start after this position
    #[arg(long, value_name = "POSITION", default_value = "0")]
    after: u64,
    /// At most 1000
    #[arg(long, default_value = "100")]
    limit: usize,
    #[command(flatten)]
    target: Target,
}

impl Start {
    pub async fn run(self) -> Result<()> {
        let Self { since, until, types, stream, position, only_failed, new_ids, dry_run, wait, yes, target } =
            self;
        let (client, order) = (
            target.remote.connect()?,
            ReplayOrder { since, until, types, stream, position, only_failed, new_ids, dry_run },
        );
        let request = |order: &ReplayOrder| {
            client.request(Method::POST, &["destinations", &target.destination, "replay"]).json(order)
        };
        let is_attended = io::stdin().is_terminal() && io::stdout().is_terminal() && !target.remote.json;
        if dry_run || (is_attended && !yes) {
            let preview = client
                .call_and_print(request(&ReplayOrder { dry_run: true, ..order.clone() }), show_preview)
                .await?;
            if dry_run || preview.events == 0 {
                return Ok(());
            }
            confirm(if new_ids {
                "With new ids, their effects will happen again."
            } else {
                "They keep their ids."
            })?;
        }
        if !wait && !is_attended {
            return client.call_and_print(request(&order), show_progress).await.map(drop);
        }
        let id = follow(&client, client.call(request(&order)).await?).await?.id;
        let ended =
            client.call_and_print(client.request(Method::GET, &["replays", &id]), show_progress).await?;
        ensure!(ended.state == ReplayState::Done && ended.dead_letters == 0, "not every event was delivered");
        Ok(())
    }
}

async fn follow(client: &Client, mut replay: Replay) -> Result<Replay> {
    anstream::eprintln!(
        "It goes on without this command. To stop it: onceward replays --cancel {}",
        replay.id
    );
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}").expect("a fixed template");
    let bar = ProgressBar::new(replay.events).with_style(style).with_finish(ProgressFinish::AndClear);
    while replay.state == ReplayState::Running && replay.exhausted == 0 {
        tokio::time::sleep(POLL).await;
        replay = client.call(client.request(Method::GET, &["replays", &replay.id])).await?;
        bar.set_position(replay.delivered + replay.dead_letters);
        bar.set_message(failing(&replay));
    }
    Ok(replay)
}

impl List {
    pub async fn run(&self) -> Result<()> {
        let client = self.remote.connect()?;
        if let Some(id) = &self.cancel {
            return client
                .call_and_print(client.request(Method::POST, &["replays", id, "cancel"]), show_progress)
                .await
                .map(drop);
        }
        let show = |Replays { replays }: &Replays| match replays.is_empty() {
            true => say!("There are no replays."),
            false => replays.iter().try_for_each(show_progress),
        };
        client.call_and_print(client.request(Method::GET, &["replays"]), show).await.map(drop)
    }
}

impl DeadLetters {
    pub async fn run(&self) -> Result<()> {
        let (client, name) = (self.target.remote.connect()?, &self.target.destination);
        let request = client.request(Method::GET, &["destinations", name, "dead-letters"]);
        let show = |wire::DeadLetters { dead_letters, total }: &wire::DeadLetters| {
            if *total == 0 {
                return say!("{name} has no dead letters.");
            }
            let rows = dead_letters.iter().cloned().map(|it| {
                [
                    it.position.to_string(),
                    span_from_now(it.time),
                    it.stream,
                    it.seq.to_string(),
                    it.event_id,
                    it.kind,
                    it.cause,
                ]
            });
            table(["position", "age", "stream", "seq", "event", "type", "cause"], rows)?;
            say!(
                "\n{} of {total}. To send them again: onceward replay --destination {name} --only-failed",
                dead_letters.len()
            )
        };
        client
            .call_and_print(request.query(&[("after", self.after), ("limit", self.limit as u64)]), show)
            .await
            .map(drop)
    }
}

fn show_preview(replay: &Replay) -> io::Result<()> {
    let Some((first, last)) = replay.first_time.zip(replay.last_time) else {
        return say!("No event matches among those that {} has been through.", replay.destination);
    };
    say!(
        "{} would be sent to {} again, stored from {first:.0} to {last:.0}.",
        count(replay.events, "event"),
        replay.destination
    )?;
    replay.types.iter().try_for_each(|(kind, events)| say!("  {events:>8}  {}", printable(kind)))
}

fn show_progress(replay: &Replay) -> io::Result<()> {
    let Replay { id, destination, events, delivered, dead_letters, .. } = replay;
    let state = format!("{:?}", replay.state).to_lowercase();
    let dead = if *dead_letters > 0 { format!(", {dead_letters} given up") } else { String::new() };
    let age = span_from_now(replay.started);
    say!(
        "{}",
        format!(
            "{id} to {destination}, started {age} ago: {state}, {delivered} of {events} delivered{dead}. {}",
            failing(replay)
        )
        .trim_end()
    )
}

fn failing(replay: &Replay) -> String {
    if replay.failing > 0 {
        format!("{} failing; see `onceward stuck`", count(replay.failing, "stream"))
    } else {
        String::new()
    }
}

/// A time of day needs its offset, since this machine's zone may be neither the user's nor the server's.
fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let ago = || Timestamp::now().checked_sub(parse_duration(text.trim_end_matches("ago")).ok()?).ok();
    let day = || {
        Offset::UTC.to_timestamp(text.parse::<civil::Date>().ok().filter(|_| text.len() == 10)?.into()).ok()
    };
    let time = text.parse().ok().or_else(day).or_else(ago);
    time.ok_or("write 2h for two hours ago, a day as in 2027-01-15, or a time with its offset as in 2027-01-15T08:00Z")
}
