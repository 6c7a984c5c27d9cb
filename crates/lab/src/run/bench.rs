//! What every trial plays on.

use std::{cell::Cell, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::trial::Trial;
use crate::{
    Inconclusive, Lab,
    consumer::Consumer,
    file::{Effect, Source},
    identity::Identity,
    mailbox::Mailbox,
    probe::{Probe, Purpose},
    sender::Sender,
    shell::Group,
    values::comparable,
};

/// A table may be made on first use, and a database may be locked or restarting.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_millis(50);

pub struct Bench<'a> {
    pub lab: &'a Lab,
    pub sender: &'a Sender,
    commands: &'a Group,
    pub consumer: Consumer<'a>,
    pub mailbox: Mailbox,
    pub pace: Pace,
    pub survives_kills: Cell<bool>,
    /// An event has been refused for as long as the sender would try.
    pub stays_refused: Cell<bool>,
}

/// How the consumer behaved in the clean run.
#[derive(Default)]
pub struct Pace {
    /// For each event, its quickest answer. Empty during the clean run.
    pub latency: Vec<Duration>,
    /// For each event, how many messages it sends.
    pub messages: Vec<usize>,
    /// The longest that a message trailed its trial's last answer.
    pub lag: Duration,
}

impl Pace {
    pub fn slowest(&self) -> Duration {
        self.latency.iter().copied().max().unwrap_or_default()
    }

    /// Few enough for a small listen queue, unless the handler spends its time waiting.
    pub fn overlap(&self) -> usize {
        if self.slowest() > SLOW { 24 } else { 6 }
    }

    pub fn mails(&self, part: usize) -> bool {
        self.messages.get(part).is_some_and(|&count| count > 0)
    }
}

impl<'a> Bench<'a> {
    pub fn new(
        lab: &'a Lab,
        sender: &'a Sender,
        commands: &'a Group,
        consumer: Consumer<'a>,
        mailbox: Mailbox,
    ) -> Self {
        Self {
            lab,
            sender,
            commands,
            consumer,
            mailbox,
            pace: Pace::default(),
            survives_kills: Cell::new(false),
            stays_refused: Cell::new(false),
        }
    }

    /// How long an event's message may take to reach the mailbox.
    pub fn reach(&self) -> Duration {
        self.lab.consumer.settle.max(self.pace.lag * 2) + self.pace.slowest() * 2
    }

    pub async fn set_up(&self, identity: &Identity) -> Result<(), Inconclusive> {
        for (index, step) in self.lab.setup.iter().enumerate() {
            let ran = self.probe(step, Purpose::SetUp, identity).await;
            ran.map_err(|cause| {
                Inconclusive(format!("setup step {} failed: {cause}; it runs before every trial, so mend it or give it {{{{key}}}}", index + 1))
            })?;
        }
        Ok(())
    }

    pub async fn observe(&self, trial: &Trial) -> Result<Vec<Value>, Inconclusive> {
        let mut values = Vec::new();
        for effect in &self.lab.effects {
            let value = self.read(effect, trial).await;
            values.push(value.map_err(|cause| {
                Inconclusive(format!(
                    "the effect {:?} cannot be read: {cause}; mend it under [[effects]]",
                    effect.name
                ))
            })?);
        }
        Ok(values)
    }

    async fn read(&self, effect: &Effect, trial: &Trial) -> Result<Value, String> {
        let Source::Probe(probe) = &effect.source else { return Ok(self.mailbox.count(trial.index).into()) };
        let began = Instant::now();
        let value = loop {
            match self.probe(probe, Purpose::Read, &trial.identity).await {
                Err(_) if began.elapsed() < PROBE_PATIENCE => sleep(PROBE_PATIENCE / 20).await,
                read => break read?,
            }
            self.consumer.revive().await.map_err(|error| error.0)?;
        };
        match (comparable(value, &trial.identity), effect.is_count) {
            (Value::Null, true) => Ok(0.into()),
            (Value::Array(items), true) if matches!(**probe, Probe::Http { .. }) => Ok(items.len().into()),
            (value, true) if !value.is_number() => Err(format!(
                "`count` must give one number, and gave {}; use count(*), or make it a `value`",
                self.lab.secrets.excerpt(value.to_string().as_bytes())
            )),
            (value, _) => Ok(value),
        }
    }

    async fn probe(&self, probe: &Probe, purpose: Purpose, identity: &Identity) -> Result<Value, String> {
        let ran = probe.run(purpose, identity, self.sender, self.commands).await;
        ran.map_err(|cause| self.lab.secrets.excerpt(cause.as_bytes()))
    }
}
