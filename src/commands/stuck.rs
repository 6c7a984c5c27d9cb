//! `onceward stuck`

use std::io;

use anyhow::Result;
use jiff::Timestamp;
use onceward_core::wire::{Stuck, StuckKind, StuckList};
use reqwest::Method;

use crate::{
    client::Remote,
    output::{BAD, FAINT, count, printable, say, span_from_now},
};

/// More than a person reads; `--json` has the rest.
const SHOWN: usize = 20;

pub async fn run(remote: &Remote) -> Result<()> {
    let client = remote.connect()?;
    client.call_and_print(client.request(Method::GET, &["stuck"]), show).await.map(drop)
}

fn show(list: &StuckList) -> io::Result<()> {
    if list.total == 0 {
        return say!("Nothing is stuck.");
    }
    let is_behind = |row: &Stuck, kind| list.stuck.iter().any(|it| it.kind == kind && it.name == row.name);
    // Streams that only wait for the breaker would bury its own row.
    let (covered, rows): (Vec<_>, Vec<_>) = list
        .stuck
        .iter()
        .partition(|row| row.kind == StuckKind::Retrying && is_behind(row, StuckKind::Breaker));
    for row in rows.iter().take(SHOWN) {
        let due = row.retry_at.map(|time| {
            if time > Timestamp::now() { format!("in {}", span_from_now(time)) } else { "now".into() }
        });
        let state = match (row.kind, due) {
            (StuckKind::Damaged, _) => "damaged".to_owned(),
            (StuckKind::Paused, _) => "paused".to_owned(),
            (StuckKind::Gap, _) => "gap".to_owned(),
            (StuckKind::SetAside, _) => "set aside".to_owned(),
            (StuckKind::Projection, _) => "projection stopped".to_owned(),
            (StuckKind::Outbox, _) => "outbox stopped".to_owned(),
            (StuckKind::Unattended, _) => "unattended".to_owned(),
            (StuckKind::Orphaned, _) => "orphaned".to_owned(),
            (StuckKind::Breaker, Some(due)) => format!("breaker open, probing {due}"),
            (StuckKind::Breaker, None) => "breaker open".to_owned(),
            _ if is_behind(row, StuckKind::Paused) => "failed, and behind the pause".to_owned(),
            (_, Some(due)) => format!("retrying {due}"),
            (_, None) => "exhausted".to_owned(),
        };
        show_row(&state, row)?;
    }
    if !covered.is_empty() {
        say!(
            "Behind the open breakers, {} wait for them to close, and use up no retries.",
            count(covered.len(), "failed stream")
        )?;
    }
    if let more @ 1.. = list.total - covered.len() - rows.len().min(SHOWN) {
        say!("And {more} more. `onceward retry --destination NAME --all` tries all of them.")?;
    }
    Ok(())
}

fn show_row(state: &str, row: &Stuck) -> io::Result<()> {
    let seq = row.seq.map(|seq| format!(" at seq {seq}")).unwrap_or_default();
    let place = row.stream.as_ref().map(|stream| format!(", {}{seq}", printable(stream)));
    let replay = row.replay.as_ref().map(|id| format!(", in the replay {id}"));
    let attempts = row.attempts.map(|attempts| format!(", {}", count(attempts, "attempt")));
    say!("{BAD}{state}{BAD:#}: {}{}{}", row.name, place.unwrap_or_default(), replay.unwrap_or_default())?;
    let backlog =
        if row.backlog > 0 { format!("{} waiting ", count(row.backlog, "event")) } else { String::new() };
    say!("  {backlog}for {}{}", span_from_now(row.since), attempts.unwrap_or_default())?;
    if let Some(id) = &row.event_id {
        say!("  {FAINT}event{FAINT:#}  {}", printable(id))?;
    }
    say!(
        "  {FAINT}cause{FAINT:#}  {}\n  {FAINT}mend{FAINT:#}   {}\n",
        printable(&row.cause),
        printable(&row.mend)
    )
}
