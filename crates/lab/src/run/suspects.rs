//! From many failing trials to a few findings, each with the shortest proof that can be had.

use std::collections::BTreeSet;

use super::{
    Run,
    diagnosis::kind,
    judge::{Deviation, Mismatch},
    trial::{Role, Trial},
};
use crate::{
    Inconclusive,
    file::Source,
    report::Kind,
    schedule::{Scenario, Schedule, Trait, shrink},
};

const MAX_ROUNDS: usize = 6;
/// How often a proof's steps are tried in all; more for a race.
const TRIES: usize = 3;
const RACE_TRIES: usize = 6;

pub struct Suspect {
    pub kind: Kind,
    pub proof: Mismatch,
    /// Other trials that show it.
    pub also: Vec<usize>,
}

#[derive(Default)]
pub struct Suspects {
    pub findings: Vec<Suspect>,
    /// Messages sent again because the consumer died before it could know that they had gone out.
    pub unavoidable: Vec<Mismatch>,
}

impl Run<'_> {
    pub(super) fn suspects(&self) -> Suspects {
        let judge = self.judge();
        let all: Vec<_> = self.trials.iter().flat_map(|trial| judge.mismatches(trial)).collect();
        let fails = |trial: usize, effect| all.iter().any(|it| (it.trial, it.effect) == (trial, effect));
        // A rerun had less time. If the trial that it repeats has come right since, the consumer is slow, not wrong.
        let stands = |it: &&Mismatch| fails(self.root(it.trial).index, it.effect);
        let (unavoidable, mut rest): (Vec<_>, Vec<_>) =
            all.iter().filter(stands).cloned().partition(|it| self.is_unavoidable(it, &all));
        // A restart that shows it only at times may owe that to the time that it took.
        let is_fluke = |it: &Mismatch| {
            let (trial, tries) = (&self.trials[it.trial], || self.tries(&self.trials[it.trial].schedule));
            trial.has(Trait::Restart)
                && tries().count() >= TRIES
                && tries().any(|other| !fails(other.index, it.effect))
        };
        rest.sort_by_cached_key(|it| {
            (
                is_fluke(it),
                self.trials[it.trial].schedule.weight(),
                self.root(it.trial).role == Role::Mixture,
                it.trial,
            )
        });

        let mut findings: Vec<Suspect> = Vec::new();
        for mismatch in rest {
            let (trial, is_mixed) =
                (&self.trials[mismatch.trial], self.root(mismatch.trial).role == Role::Mixture);
            let kind = kind(trial, &mismatch, &judge);
            let mut faults = trial.schedule.implied_traits(&judge.lab.story.cast);
            // A mixture takes time, so what a wait is known to bring about may show in it too.
            faults.insert(Trait::Wait);
            let explains = |known: &&mut Suspect| {
                let mut shown_in = known.also.iter().chain([&known.proof.trial]);
                known.proof.effect == mismatch.effect
                    && (known.kind == kind
                        || (is_mixed && shown_in.any(|&it| self.trials[it].traits.is_subset(&faults))))
            };
            match findings.iter_mut().find(explains) {
                Some(known) => known.also.push(mismatch.trial),
                None => findings.push(Suspect { kind, proof: mismatch, also: Vec::new() }),
            }
        }
        Suspects { findings, unavoidable }
    }

    pub(super) fn root(&self, trial: usize) -> &Trial {
        match self.trials[trial].role {
            Role::RerunOf(root) => &self.trials[root],
            _ => &self.trials[trial],
        }
    }

    /// The trials with the same steps whose fault came about.
    pub(super) fn tries<'t>(&'t self, schedule: &'t Schedule) -> impl Iterator<Item = &'t Trial> {
        self.trials
            .iter()
            .filter(move |it| it.schedule == *schedule && it.is_played.get() && it.missed.get().is_none())
    }

    fn is_unavoidable(&self, mismatch: &Mismatch, all: &[Mismatch]) -> bool {
        let trial = &self.trials[mismatch.trial];
        let is_extra_message = |it: &Mismatch| {
            matches!(self.bench.lab.effects[it.effect].source, Source::Mailbox)
                && it.deviation == Deviation::More
        };
        // A restart comes when the consumer seems idle, which now and then it is not.
        let is_chance = || {
            let restarts = self
                .trials
                .iter()
                .filter(|it| it.has(Trait::Restart) && it.has(Trait::Repeat) && it.is_played.get());
            let shows = |trial: &&Trial| all.iter().any(|it| it.trial == trial.index && is_extra_message(it));
            let same: Vec<_> = restarts.filter(|it| it.schedule == trial.schedule).collect();
            same.is_empty() || (same.len() >= TRIES && same.into_iter().filter(shows).count() < 2)
        };
        is_extra_message(mismatch) && (trial.has(Trait::Kill) || (trial.has(Trait::Restart) && is_chance()))
    }

    /// Tries each proof again, and simpler schedules beside it, until none is simpler.
    pub(super) async fn shrink(&mut self) -> Result<(), Inconclusive> {
        for round in 0..MAX_ROUNDS {
            let suspects = self.suspects().findings;
            let reruns = self.reruns(&suspects);
            let schedules: Vec<_> = reruns.iter().map(|(_, schedule)| schedule.clone()).collect();
            let mut trials = self.add_missing_references(&schedules);
            if round == 0 {
                trials.extend(self.add_controls(&suspects));
            }
            for (root, schedule) in reruns {
                trials.push(
                    self.add(
                        Scenario { name: self.trials[root].name.clone(), schedule },
                        Role::RerunOf(root),
                    ),
                );
            }
            if trials.is_empty() {
                break;
            }
            self.play_all(trials).await?;
            self.settle(self.bench.reach()).await?;
        }
        Ok(())
    }

    fn reruns(&self, suspects: &[Suspect]) -> Vec<(usize, Schedule)> {
        let mut reruns: Vec<(usize, Schedule)> = Vec::new();
        for trial in suspects.iter().map(|suspect| &self.trials[suspect.proof.trial]) {
            let tries = |schedule: &Schedule| {
                if schedule.traits(&self.bench.lab.story.cast).contains(&Trait::Race) {
                    RACE_TRIES
                } else {
                    TRIES
                }
            };
            let simpler = shrink::candidates(&trial.schedule, &self.bench.lab.story.cast);
            // A long proof is shortened before it is confirmed.
            let wanted = simpler
                .into_iter()
                .map(|it| (tries(&it) / TRIES, it))
                .chain([(tries(&trial.schedule), trial.schedule.clone())]);
            for (wanted, schedule) in wanted {
                let planned = self
                    .trials
                    .iter()
                    .filter(|it| it.role != Role::Reference)
                    .map(|it| &it.schedule)
                    .chain(reruns.iter().map(|(_, it)| it));
                let missing = wanted.saturating_sub(planned.filter(|it| **it == schedule).count());
                reruns.extend(vec![(self.root(trial.index).index, schedule); missing]);
            }
        }
        reruns
    }

    /// A value that holds the time is alike in two clean runs side by side, and differs in a later one.
    fn add_controls(&mut self, suspects: &[Suspect]) -> Vec<usize> {
        let values = suspects.iter().filter(|it| !self.bench.lab.effects[it.proof.effect].is_count);
        let orders = values.map(|it| {
            self.trials[it.proof.trial].schedule.references(&self.bench.lab.story.cast).swap_remove(0)
        });
        orders.collect::<BTreeSet<_>>().into_iter().map(|order| self.add_reference(order)).collect()
    }
}
