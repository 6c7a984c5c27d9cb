//! The command line: parse, call, print.

mod client;
mod commands;
mod exit;
mod logging;
mod output;
mod signals;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    breakers, configure, demo, lab, mend, migrate, rebuild, replay, send, serve, status, stored, stuck, tail,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Makes events take effect once and in order, and proves it.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Serve),
    /// Sign a file as a provider would, send it, and print the answer
    Send(send::Send),
    /// Test whether a webhook consumer's effects happen once
    Lab(lab::Lab),
    /// Show everything at work on throwaway data, with a link to the console
    Demo(demo::Demo),
    /// Write a commented configuration
    Init(configure::Init),
    /// Check a configuration and its secrets
    Check(configure::Check),
    /// Show the running gateway's sources and destinations
    Status(client::Remote),
    /// Print the latest events, and follow the log
    Tail(tail::Tail),
    /// Show an event's arrivals and deliveries, or the latest refused requests
    Trace(status::Trace),
    /// List what waits, why, and the command that releases it
    Stuck(client::Remote),
    /// Try failing streams again now, with a fresh retry schedule; or a stopped projection or outbox
    Retry(mend::Streams),
    /// Give up the event that a stream or a projection is stuck at, so that it goes on
    Skip(mend::Skip),
    /// Let a stream go on past a gap, or deal with its set-aside events
    Release(mend::Release),
    /// Stop sending to a destination; its events wait
    Pause(mend::Target),
    /// Send to a paused destination again
    Resume(mend::Target),
    /// List the events that a destination has given up
    DeadLetters(replay::DeadLetters),
    /// Send events to a destination again
    Replay(replay::Start),
    /// List replays, or cancel one
    Replays(replay::List),
    /// Build a projection again from the log, while the old one goes on answering
    Rebuild(rebuild::Rebuild),
    /// Show each circuit breaker and its latest changes
    Breakers(client::Remote),
    /// Open or close a circuit breaker by hand
    #[command(subcommand)]
    Breaker(breakers::Force),
    /// Drop the place of a destination that has left the configuration
    Forget(mend::Forget),
    /// Remove an outbox's replication slot, so that PostgreSQL keeps no WAL for it
    DropSlot(mend::DropSlot),
    /// Blank the bodies, headers and traces of some events, for good
    Erase(stored::Erase),
    /// Copy a SQLite store into a file, while it serves
    Backup(stored::Backup),
    /// Go back to a backup, while no server uses the store
    Restore(stored::Restore),
    /// Copy a SQLite store into PostgreSQL, while no server uses it
    Migrate(migrate::Migrate),
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    // Libraries bring a second provider, and rustls then chooses none.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    exit::report(match Cli::parse().command {
        Command::Serve(serve) => serve.run().await,
        Command::Send(send) => send.run().await,
        Command::Lab(lab) => lab.run().await,
        Command::Demo(demo) => demo.run().await,
        Command::Init(init) => init.run(),
        Command::Check(check) => check.run().await,
        Command::Status(remote) => status::status(&remote).await,
        Command::Tail(tail) => tail.run().await,
        Command::Trace(trace) => trace.run().await,
        Command::Stuck(remote) => stuck::run(&remote).await,
        Command::Retry(streams) => streams.retry().await,
        Command::Skip(skip) => skip.run().await,
        Command::Release(release) => release.run().await,
        Command::Pause(target) => target.pause().await,
        Command::Resume(target) => target.resume().await,
        Command::DeadLetters(list) => list.run().await,
        Command::Replay(start) => start.run().await,
        Command::Replays(list) => list.run().await,
        Command::Rebuild(rebuild) => rebuild.run().await,
        Command::Breakers(remote) => breakers::list(&remote).await,
        Command::Breaker(force) => force.run().await,
        Command::Forget(forget) => forget.run().await,
        Command::DropSlot(slot) => slot.run().await,
        Command::Erase(erase) => erase.run().await,
        Command::Backup(backup) => backup.run().await,
        Command::Restore(restore) => restore.run().await,
        Command::Completions { shell } => completions(shell),
        Command::Migrate(migrate) => migrate.run().await,
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "onceward", &mut script);
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
}
