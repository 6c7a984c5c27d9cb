//! `onceward status` and `trace`

use std::io;

use anyhow::Result;
use onceward_core::{
    breaker::State,
    wire::{Attempts, Node, Status},
};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{BAD, count, printable, say, span_from_now, table},
};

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

fn show_status(status: &Status) -> io::Result<()> {
    let Status {
        version,
        epoch,
        position,
        started,
        store_error,
        reload_error,
        sources,
        destinations,
        projections,
        outboxes,
        nodes,
        unattended,
    } = status;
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
                match (&it.paused, it.breaker) {
                    (Some(_), _) => "paused".into(),
                    (None, State::Closed) => "running".into(),
                    (None, state) => format!("breaker {}", state.as_str()),
                },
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
    if !projections.is_empty() {
        say!()?;
        let rows = projections.iter().map(|it| {
            [
                it.name.clone(),
                match &it.trouble {
                    Some(trouble) if !trouble.is_failure => "waiting for its database".into(),
                    _ => format!("{:?}", it.state).to_lowercase(),
                },
                it.position.to_string(),
                it.lag.to_string(),
            ]
        });
        table(["projection", "state", "position", "lag"], rows)?;
    }
    if !outboxes.is_empty() {
        say!()?;
        let rows = outboxes.iter().map(|it| {
            let (state, retained) = (
                if it.trouble.is_some() { "stopped" } else { "reading" },
                it.retained_wal_bytes.map(|bytes| format!("{} MB", bytes >> 20)),
            );
            [
                it.name.clone(),
                it.slot.clone().unwrap_or("none: it polls".into()),
                state.into(),
                it.rows.to_string(),
                retained.unwrap_or_default(),
            ]
        });
        table(["outbox", "slot", "state", "rows", "WAL kept"], rows)?;
    }
    if !nodes.is_empty() {
        say!()?;
        let name = |it: &Node| format!("{}{}", it.address, if it.is_answering { " (this one)" } else { "" });
        table(["node", "duties"], nodes.iter().map(|it| [name(it), it.duties.join(", ")]))?;
    }
    if !unattended.is_empty() {
        say!("\n{BAD}No node answers for:{BAD:#} {}", unattended.join(", "))?;
    }
    if outboxes.iter().any(|it| it.trouble.is_some())
        || projections.iter().any(|it| it.trouble.is_some())
        || destinations
            .iter()
            .any(|it| it.paused.is_some() || it.breaker != State::Closed || it.retrying + it.exhausted > 0)
    {
        say!("\nSome events are waiting. `onceward stuck` says why.")?;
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
            entry
                .replay
                .iter()
                .fold(entry.result.as_str().to_owned(), |result, id| format!("{result} ({id})")),
            entry.cause.clone().unwrap_or_default(),
        ]
    });
    table(["time", "way", "attempt", "result", "cause"], rows)
}
