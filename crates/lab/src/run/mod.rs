//! A whole run against a user's consumer: the clean story, the faults, the shrinking, the report.

mod batches;
mod bench;
mod clean;
mod conclusion;
pub(crate) mod diagnosis;
mod judge;
mod lockstep;
mod mail_faults;
mod objects;
mod player;
mod suspects;
mod trial;
mod watch;

use std::time::Instant;

use bench::Bench;
use onceward_config::closest;
use trial::{Role, Trial};

use crate::{
    Inconclusive, Lab,
    consumer::Consumer,
    mailbox::Mailbox,
    report::{Note, Report},
    schedule::{
        Scenario, Trait,
        catalogue::{self, CATALOGUE, Means},
        mixtures,
    },
    sender::Sender,
    shell::{Group, Sweeper},
};

const CLEAN: &str = "clean";
const MIXTURES: &str = "mixtures";

pub struct Options<'a> {
    pub seed: u64,
    /// Only these scenarios, if any are named.
    pub only: &'a [String],
    pub progress: &'a dyn Fn(Progress),
}

pub enum Progress {
    /// So many more trials are to come.
    Planned(usize),
    Stage(String),
    Played,
}

/// The trials so far, and what plays more.
struct Run<'a> {
    bench: Bench<'a>,
    options: &'a Options<'a>,
    trials: Vec<Trial>,
    untested: Vec<Note>,
}

fn built_in_scenarios() -> impl Iterator<Item = String> {
    let named = [CLEAN, MIXTURES].into_iter().chain(CATALOGUE.map(|(name, _)| name));
    named.map(str::to_owned).chain((1..=mixtures::COUNT).map(mixtures::name))
}

pub(crate) fn is_built_in_scenario(name: &str) -> bool {
    built_in_scenarios().any(|known| known == name)
}

/// Dropping the future ends every process that it started.
pub async fn run(lab: &Lab, options: &Options<'_>) -> Report {
    let (began, mut report) = (Instant::now(), Report::new(options.seed, conclusion::config(lab, options)));
    if let Err(Inconclusive(cause)) = run_into(&mut report, lab, options).await {
        report.cause = Some(cause);
    }
    report.seconds = (began.elapsed().as_secs_f64() * 100.0).round() / 100.0;
    report
}

async fn run_into(report: &mut Report, lab: &Lab, options: &Options<'_>) -> Result<(), Inconclusive> {
    check_only(lab, options.only)?;
    let sweeper = Sweeper::new();
    let sender = Sender::new(lab.secrets.clone(), lab.needs_tls)?;
    let commands =
        Group::new(&lab.folder).map_err(|error| Inconclusive(format!("the shell cannot be run: {error}")))?;
    let mailbox = Mailbox::default();
    let mut listeners = match &lab.mailbox {
        Some(settings) => mailbox.listen(settings).await?,
        None => Default::default(),
    };
    let consumer = Consumer::new(lab, &sender, &commands);
    let bench = Bench::new(lab, &sender, &commands, consumer, mailbox);
    let mut run = Run { bench, options, trials: Vec::new(), untested: Vec::new() };
    let ended = run.stages().await;
    run.conclude(report, ended);
    run.bench.consumer.stop(sweeper).await;
    listeners.shutdown().await;
    Ok(())
}

fn check_only(lab: &Lab, only: &[String]) -> Result<(), Inconclusive> {
    let known: Vec<_> = built_in_scenarios().chain(lab.scenarios.iter().map(|it| it.name.clone())).collect();
    let Some(unknown) = only.iter().find(|name| !known.contains(name)) else { return Ok(()) };
    let known: Vec<_> =
        known.iter().map(String::as_str).filter(|name| !name.starts_with("mixture-")).collect();
    Err(Inconclusive(match closest(unknown, known.iter().copied()) {
        Some(meant) => format!("there is no scenario {unknown:?}; did you mean {meant:?}?"),
        None => format!("there is no scenario {unknown:?}; use one of: {}", known.join(", ")),
    }))
}

impl Run<'_> {
    async fn stages(&mut self) -> Result<(), Inconclusive> {
        self.tell(&format!("waiting for the consumer at {}", self.bench.lab.consumer.address()));
        self.bench.consumer.first_start().await?;
        let means = self.clean_run().await?;
        let scenarios = self.plan(&means);
        let planned = scenarios.into_iter().map(|(scenario, role)| self.add(scenario, role)).collect();
        self.play_all(planned).await?;
        self.settle(self.bench.lab.consumer.deadline).await?;
        self.shrink().await
    }

    fn tell(&self, stage: &str) {
        (self.options.progress)(Progress::Stage(stage.to_owned()));
    }

    fn wants(&self, name: &str) -> bool {
        let only = self.options.only;
        only.is_empty()
            || only
                .iter()
                .any(|wanted| wanted == name || (wanted == MIXTURES && name.starts_with("mixture-")))
    }

    fn plan(&mut self, means: &Means) -> Vec<(Scenario, Role)> {
        let (lab, cast) = (self.bench.lab, &self.bench.lab.story.cast);
        let (catalogue, untested) = catalogue::plan(cast, means);
        let mut untested: Vec<_> =
            untested.into_iter().map(|(name, reason)| Note::new(name, reason)).collect();
        let mut planned: Vec<_> = catalogue.into_iter().map(|scenario| (scenario, Role::Planned)).collect();
        for scenario in &lab.scenarios {
            let traits = scenario.schedule.traits(cast);
            if !means.can_kill && (traits.contains(&Trait::Kill) || traits.contains(&Trait::Restart)) {
                untested.push(Note::new(&scenario.name, catalogue::NO_KILLS));
            } else if !self.judge().has_reference(&scenario.schedule) {
                untested.push(Note::new(&scenario.name, "the consumer does not acknowledge these events without the rest of the story, so there is nothing to compare with"));
            } else {
                planned.push((scenario.clone(), Role::Planned));
            }
        }
        planned
            .extend(mixtures::plan(cast, means, self.options.seed).into_iter().map(|it| (it, Role::Mixture)));
        planned.retain(|(scenario, _)| self.wants(&scenario.name));
        untested.retain(|note| self.wants(&note.scenario));
        self.untested = untested;
        planned
    }

    /// Gives the new trial's index.
    fn add(&mut self, scenario: Scenario, role: Role) -> usize {
        let identity = self.bench.lab.story.fresh_identity();
        self.bench.mailbox.add_trial(identity.clone());
        self.trials.push(Trial::new(self.trials.len(), scenario, role, identity, &self.bench.lab.story.cast));
        (self.options.progress)(Progress::Planned(1));
        self.trials.len() - 1
    }
}
