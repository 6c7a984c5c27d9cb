//! `onceward status`, `stuck` and `trace`

use std::io;

use anyhow::Result;
use onceward_core::wire::{Attempts, Status, StuckKind, StuckList};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{BAD, FAINT, count, printable, say, span_from_now, table},
};

/// More than a person reads; `--json` has the rest.
const STUCK_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Trace {
    /// The event's own id. Without one, the latest refused requests are shown
    event_id: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Trace {
    pub async fn run(&self) -> Result<()> {
        let client = self.remote.connect()?;
        let request = match &self.event_id {
            Some(id) => client.request(Method::GET, &["attempts"]).query(&[("event_id", id)]),
            None => client.request(Method::GET, &["refusals"]),
        };
        client.call_and_print(request, show_trace).await.map(drop)
    }
}

pub async fn status(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    client.call_and_print(client.request(Method::GET, &["status"]), show_status).await.map(drop)
}

pub async fn stuck(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    client.call_and_print(client.request(Method::GET, &["stuck"]), show_stuck).await.map(drop)
}

fn show_status(status: &Status) -> io::Result<()> {
    let Status { version, epoch, position, started, store_error, reload_error, sources, destinations } =
        status;
    say!(
        "Onceward {version}, up {}, {} in the log (epoch {epoch})",
        span_from_now(*started),
        count(position, "event")
    )?;
    if let Some(error) = store_error {
        say!("{BAD}Not storing:{BAD:#} {error}")?;
    }
    if let Some(error) = reload_error {
        say!("{BAD}Not reloaded:{BAD:#} {}", printable(error))?;
    }
    if !sources.is_empty() {
        say!()?;
        let rows = sources.iter().map(|it| {
            [
                it.name.clone(),
                it.scheme.clone(),
                it.new.to_string(),
                it.duplicate.to_string(),
                it.refused.to_string(),
            ]
        });
        table(["source", "scheme", "new", "duplicate", "refused"], rows)?;
    }
    if !destinations.is_empty() {
        say!()?;
        let rows = destinations.iter().map(|it| {
            [
                it.name.clone(),
                it.origin.clone(),
                if it.paused.is_some() { "paused" } else { "running" }.to_owned(),
                it.delivered.to_string(),
                it.lag.to_string(),
                it.retrying.to_string(),
                it.exhausted.to_string(),
                it.dead_letters.to_string(),
            ]
        });
        table(
            ["destination", "at", "state", "delivered", "lag", "retrying", "exhausted", "dead letters"],
            rows,
        )?;
    }
    if destinations.iter().any(|it| it.paused.is_some() || it.retrying + it.exhausted > 0) {
        say!("\nSome events are waiting. `onceward stuck` says why.")?;
    }
    Ok(())
}

fn show_stuck(list: &StuckList) -> io::Result<()> {
    if list.total == 0 {
        return say!("Nothing is stuck.");
    }
    for row in list.stuck.iter().take(STUCK_SHOWN) {
        let state = match (row.kind, row.retry_at) {
            (StuckKind::Paused, _) => "paused".to_owned(),
            _ if list
                .stuck
                .iter()
                .any(|it| it.kind == StuckKind::Paused && it.destination == row.destination) =>
            {
                "failed, and behind the pause".to_owned()
            }
            (_, Some(time)) if time > jiff::Timestamp::now() => {
                format!("retrying in {}", span_from_now(time))
            }
            (_, Some(_)) => "retrying now".to_owned(),
            (_, None) => "exhausted".to_owned(),
        };
        let place = row
            .stream
            .as_ref()
            .zip(row.seq)
            .map(|(stream, seq)| format!(", {} at seq {seq}", printable(stream)));
        let attempts = row.attempts.map(|attempts| format!(", {}", count(attempts, "attempt")));
        say!("{BAD}{state}{BAD:#}: {}{}", row.destination, place.unwrap_or_default())?;
        say!(
            "  {} waiting for {}{}",
            count(row.backlog, "event"),
            span_from_now(row.since),
            attempts.unwrap_or_default()
        )?;
        if let Some(id) = &row.event_id {
            say!("  {FAINT}event{FAINT:#}  {}", printable(id))?;
        }
        say!(
            "  {FAINT}cause{FAINT:#}  {}\n  {FAINT}mend{FAINT:#}   {}\n",
            printable(&row.cause),
            printable(&row.mend)
        )?;
    }
    if list.total > STUCK_SHOWN {
        say!(
            "And {} more. `onceward retry --destination NAME --all` tries all of them.",
            list.total - STUCK_SHOWN
        )?;
    }
    Ok(())
}

fn show_trace(Attempts { attempts }: &Attempts) -> io::Result<()> {
    if attempts.is_empty() {
        return say!("There is nothing in the trace.");
    }
    let rows = attempts.iter().map(|entry| {
        [
            format!("{:.3}", entry.time),
            entry
                .destination
                .as_ref()
                .map_or_else(|| format!("from {}", entry.source), |name| format!("to {name}")),
            entry.attempt.map(|number| number.to_string()).unwrap_or_default(),
            entry.result.as_str().to_owned(),
            entry.cause.clone().unwrap_or_default(),
        ]
    });
    table(["time", "way", "attempt", "result", "cause"], rows)
}
