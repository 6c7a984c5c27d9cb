//! `onceward status` and `onceward stuck`

use std::io;

use anyhow::Result;
use onceward_core::wire::{Status, StuckKind, StuckList};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{BAD, FAINT, count, printable, say, span_from_now, table},
};

/// More than a person reads; `--json` has the rest.
const STUCK_SHOWN: usize = 20;

pub async fn status(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    client.call_and_print(client.request(Method::GET, &["status"]), show_status).await.map(drop)
}

pub async fn stuck(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    client.call_and_print(client.request(Method::GET, &["stuck"]), show_stuck).await.map(drop)
}

fn show_status(status: &Status) -> io::Result<()> {
    let Status { version, epoch, position, started, store_error, sources, destinations } = status;
    say!(
        "Onceward {version}, up {}, {} in the log (epoch {epoch})",
        span_from_now(*started),
        count(position, "event")
    )?;
    if let Some(error) = store_error {
        say!("{BAD}Not storing:{BAD:#} {error}")?;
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
