//! Trials overlap for speed, but kills and mailbox faults only with their own kind.

use std::collections::BTreeMap;

use futures_util::{TryStreamExt, future::try_join_all, stream};

use super::{
    Progress, Run, is_built_in_scenario,
    lockstep::Lockstep,
    player::Player,
    trial::{Miss, Role, Trial},
};
use crate::{
    Inconclusive,
    schedule::{Fault, Manner, Scenario, Sending, Step, Trait},
};

/// In the order in which they run.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// For each kill, whether a message is held at the time.
    stops: Vec<bool>,
    holds: bool,
    fails: bool,
}

impl Class {
    fn stage(&self) -> &'static str {
        match self {
            Self { stops, holds: true, .. } if !stops.is_empty() => "kills while a message is held",
            Self { stops, .. } if !stops.is_empty() => "kills and restarts",
            Self { holds: true, .. } => "held messages",
            Self { fails: true, .. } => "failing messages",
            _ => "duplicates, races, disorder, forgeries",
        }
    }
}

impl Run<'_> {
    fn class(&self, trial: &Trial) -> Class {
        let stops = trial.schedule.0.iter().filter(|step| step.stops_consumer());
        let is_held =
            |sending: &Sending| sending.manner == Manner::Timeout && self.bench.pace.mails(sending.part);
        Class {
            stops: stops.map(|step| matches!(step, Step::Mail { .. })).collect(),
            holds: trial.has(Trait::Hold) || trial.schedule.sendings().any(is_held),
            fails: trial.has(Trait::Fail),
        }
    }

    pub(super) async fn play_all(&mut self, trials: Vec<usize>) -> Result<(), Inconclusive> {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for trial in trials {
            batches.entry(self.class(&self.trials[trial])).or_default().push(trial);
        }
        let (mut played, mut has_killed) = (Vec::new(), false);
        for (class, mut batch) in batches {
            self.tell(class.stage());
            // A kill must not be blamed for what an earlier trial had yet to finish.
            if !class.stops.is_empty() && !std::mem::replace(&mut has_killed, true) {
                self.watch(&self.played(), self.bench.lab.consumer.deadline.min(self.bench.reach() * 2))
                    .await?;
            } else {
                self.watch(&played, self.bench.reach()).await?;
            }
            while !batch.is_empty() {
                if !class.stops.is_empty() && self.bench.survives_kills.get() {
                    batch.iter().for_each(|&trial| self.trials[trial].missed.set(Some(Miss::SurvivedKill)));
                    break;
                }
                self.play(&batch).await?;
                played = batch;
                batch = self.second_chances(&played);
            }
        }
        Ok(())
    }

    /// A consumer that sends one message at a time lets only one trial of a batch hold it. The rest go again.
    fn second_chances(&mut self, batch: &[usize]) -> Vec<usize> {
        let has_missed = |trial: &Trial| trial.missed.get() == Some(Miss::NoMessage);
        let batch = || batch.iter().map(|&trial| &self.trials[trial]);
        if batch().all(has_missed) {
            return Vec::new();
        }
        let again = batch().filter(|trial| has_missed(trial) && self.is_needed(trial));
        let again: Vec<_> = again
            .map(|it| (Scenario { name: it.name.clone(), schedule: it.schedule.clone() }, it.role))
            .collect();
        again.into_iter().map(|(scenario, role)| self.add(scenario, role)).collect()
    }

    /// Whether its fault must come about for the run to be whole. A stall has nothing to show of steady keys.
    pub(super) fn is_needed(&self, trial: &Trial) -> bool {
        let stalls =
            trial.schedule.0.iter().any(|step| matches!(step, Step::Mail { fault: Fault::Stall, .. }));
        trial.role != Role::Mixture
            && !(stalls && is_built_in_scenario(&trial.name) && self.bench.mailbox.keys_are_steady())
    }

    pub(super) async fn play(&self, batch: &[usize]) -> Result<(), Inconclusive> {
        let (bench, trials) = (&self.bench, || batch.iter().map(|&trial| &self.trials[trial]));
        bench.consumer.revive().await?;
        // All setup comes first, so that its writes never meet a handler's.
        stream::iter(trials().map(Ok)).try_for_each(|trial| bench.set_up(&trial.identity)).await?;
        let waits = trials().filter(|trial| trial.has(Trait::Wait)).count();
        let needs_lull = trials().any(|trial| trial.has(Trait::Restart));
        let lockstep = Lockstep::new(bench, batch.len(), bench.pace.overlap() + waits, needs_lull);
        let play = async |trial| {
            Player::new(bench, trial, &lockstep).play().await?;
            trial.is_played.set(true);
            (self.options.progress)(Progress::Played);
            Ok(())
        };
        try_join_all(trials().map(play)).await.map(drop)
    }

    pub(super) fn played(&self) -> Vec<usize> {
        self.trials.iter().filter(|trial| trial.is_played.get()).map(|trial| trial.index).collect()
    }
}
