//! Turns a run's trials into its report.

use humantime::format_duration;

use super::{
    CLEAN, Options, Run,
    diagnosis::{self, Advice},
    judge::{Deviation, Judge, Mismatch},
    objects,
    suspects::{Suspect, Suspects},
    trial::{Role, Trial},
};
use crate::{
    Inconclusive, Lab,
    report::{
        self, Comparison, Config, ConsumerConfig, Finding, Kind, Note, Reading, Report, TrialResult, Verdict,
    },
    schedule::Trait,
    values::redacted,
};

pub fn config(lab: &Lab, options: &Options) -> Config {
    let (consumer, cast) = (&lab.consumer, &lab.story.cast);
    let [timeout, settle, deadline] =
        [consumer.timeout, consumer.settle, consumer.deadline].map(|it| format_duration(it).to_string());
    let url = lab.secrets.redact(&(consumer.url.origin().ascii_serialization() + consumer.url.path()));
    Config {
        file: Some(lab.path.display().to_string()),
        test_data: false,
        consumer: ConsumerConfig {
            url,
            scheme: consumer.signer.scheme().name,
            version: consumer.version.clone(),
            timeout,
            settle,
            deadline,
        },
        events: cast.names[..cast.events].to_vec(),
        effects: lab.effects.iter().map(|effect| effect.name.clone()).collect(),
        only: options.only.to_vec(),
    }
}

impl Run<'_> {
    pub(super) fn conclude(&self, report: &mut Report, ended: Result<(), Inconclusive>) {
        let (judge, consumer) = (self.judge(), &self.bench.consumer);
        // A run that broke off has not waited for late effects, so its trials prove nothing.
        let mut suspects = if ended.is_ok() { self.suspects() } else { Suspects::default() };
        report.trials = self
            .trials
            .iter()
            .map(|trial| self.trial_report(trial, &judge, &suspects, ended.is_ok()))
            .collect();
        let whole = judge.after_prefix(judge.lab.story.cast.events).unwrap_or_default();
        let readings = judge.lab.effects.iter().zip(whole);
        report.reference = readings
            .map(|(effect, value)| Reading {
                effect: effect.name.clone(),
                value: redacted(value, &judge.lab.secrets),
            })
            .collect();
        if ended.is_ok() {
            self.add_clean_findings(report, &judge, &mut suspects.findings);
            for suspect in &suspects.findings {
                let advice = diagnosis::advise(suspect.kind, &self.trials[suspect.proof.trial], &judge);
                report.findings.push(self.finding(report, suspect, advice));
            }
            report.findings.sort_by_key(|finding| (finding.kind, finding.trial));
            report
                .findings
                .iter()
                .for_each(|finding| report.trials[finding.trial].result = TrialResult::Fail);
            self.add_notes(report, &judge, &suspects);
        }
        report.cause = ended.err().map(|error| error.0).or_else(|| self.doubt(&judge));
        report.verdict = match (report.findings.is_empty(), &report.cause) {
            (false, _) => Verdict::Fail,
            (true, Some(_)) => Verdict::Inconclusive,
            (true, None) => Verdict::Pass,
        };
        report.consumer_output =
            if report.cause.is_some() { consumer.last_output() } else { consumer.first_crash.take() };
    }

    /// Why a run without findings is still no pass.
    fn doubt(&self, judge: &Judge) -> Option<String> {
        let effects = &judge.lab.effects;
        if !(0..effects.len()).any(|effect| judge.shows(effect) && judge.is_stable(effect)) {
            return Some(
                "every effect differs between clean runs; read one that holds no time or serial number"
                    .into(),
            );
        }
        let has_run =
            |it: &Trial| it.role != Role::Reference && it.is_played.get() && it.missed.get().is_none();
        let is_enough = self.trials.iter().any(has_run) || self.options.only.iter().any(|name| name == CLEAN);
        (!is_enough).then(|| "none of the chosen scenarios could be tested; see why under Untested".into())
    }

    fn add_clean_findings(&self, report: &mut Report, judge: &Judge, suspects: &mut Vec<Suspect>) {
        let swallowed = objects::swallowed(judge, &self.bench.mailbox);
        let mut found = Vec::new();
        for proof in judge.broken_expectations() {
            let kind = if proof.deviation == Deviation::More { Kind::Doubled } else { Kind::Lost };
            let advice = diagnosis::advise(kind, &self.trials[proof.trial], judge);
            found.push((Suspect { kind, proof, also: Vec::new() }, advice));
        }
        if let Some(swallowed) = swallowed {
            if swallowed.effects.is_empty() {
                let event = &judge.lab.story.cast.names[swallowed.event];
                report.warnings.push(Note::new(CLEAN, format!(
                    "{event:?} has an effect alone and none in its place. That is right if it tells of the same fact as an earlier event, \
                     and a loss if the consumer deduplicates on the object's id. Give the effect an `expect` to settle it."
                )));
            }
            for (effect, expected) in swallowed.effects {
                let proof =
                    Mismatch { trial: swallowed.trial.index, effect, expected, deviation: Deviation::Less };
                // Where the first event wins, order matters for the same reason.
                let same = suspects.extract_if(.., |it| self.trials[it.proof.trial].has(Trait::Disorder));
                let also = same.flat_map(|it| [vec![it.proof.trial], it.also].concat()).collect();
                found.push((Suspect { kind: Kind::Lost, proof, also }, diagnosis::OBJECT_DEDUPE));
            }
        }
        for (suspect, advice) in found {
            report.findings.push(self.finding(report, &suspect, advice));
        }
    }

    fn finding(&self, report: &Report, Suspect { kind, proof, also }: &Suspect, advice: Advice) -> Finding {
        let (lab, trial) = (self.bench.lab, &self.trials[proof.trial]);
        let observed = &trial.observed[proof.effect];
        let shows = |it: &&Trial| match trial.role {
            Role::Reference => it.observed[proof.effect] == *observed,
            _ => also.contains(&it.index),
        };
        let is_alike = |it: &&Trial| {
            it.index != trial.index && (it.role == Role::Reference) == (trial.role == Role::Reference)
        };
        let others = || self.tries(&trial.schedule).filter(is_alike);
        let mut names: Vec<String> = Vec::new();
        for name in also.iter().map(|&it| &self.trials[it].name) {
            if *name != trial.name && !names.contains(name) {
                names.push(name.clone());
            }
        }
        let (path, seed) = (lab.path.to_string_lossy(), self.options.seed.to_string());
        let words = ["onceward", "lab", &path, "--seed", &seed, "--only", &trial.name].into_iter();
        Finding {
            kind: *kind,
            scenario: trial.name.clone(),
            effect: lab.effects[proof.effect].name.clone(),
            expected: redacted(&proof.expected, &lab.secrets),
            observed: redacted(observed, &lab.secrets),
            steps: trial.schedule.text(&lab.story.cast),
            trial: trial.index,
            wrong_step: diagnosis::wrong_step(*kind, &report.trials[trial.index].steps),
            shown: 1 + others().filter(shows).count(),
            tried: 1 + others().count(),
            cause: advice.cause.into(),
            mend: advice.mend.replace("DEADLINE", &report.config.consumer.deadline),
            also: names,
            reproduce: shlex::try_join(words.chain(lab.allow_remote.then_some("--allow-remote")))
                .unwrap_or_default(),
        }
    }

    fn add_notes(&self, report: &mut Report, judge: &Judge, suspects: &Suspects) {
        if let Some(first) = suspects.unavoidable.first() {
            report.warnings.push(Note::new(
                &self.trials[first.trial].name,
                "A message went out twice, because the consumer was killed before it could know of the first. No consumer avoids both \
                 that and a loss by itself: send an Idempotency-Key or Message-ID that is made from the event's id.",
            ));
        }
        if let crashes @ 1.. = self.bench.consumer.crashes.get() {
            report.warnings.push(Note::new("consumer", format!("It died unasked, and the lab started it again ({crashes} in all). Its output before the first time is below.")));
        }
        for (index, effect) in judge.lab.effects.iter().enumerate() {
            if !judge.is_stable(index) {
                report.untested.push(Note::new(&effect.name, "this effect differs between clean runs, so it is left out; it may hold a time or a serial number"));
            }
        }
        report.untested.extend(self.untested.iter().cloned());
        let planned = self.trials.iter().filter(|it| {
            it.role == Role::Planned && self.is_needed(it) && self.tries(&it.schedule).next().is_none()
        });
        for note in planned.filter_map(|trial| Some(Note::new(&trial.name, trial.missed.get()?.reason()))) {
            if !report.untested.contains(&note) {
                report.untested.push(note);
            }
        }
    }

    fn trial_report(
        &self,
        trial: &Trial,
        judge: &Judge,
        suspects: &Suspects,
        is_judged: bool,
    ) -> report::Trial {
        let mut steps = [trial.records.borrow().clone(), self.bench.mailbox.records(trial.index)].concat();
        steps.sort_by_key(|record| record.time);
        let expected = judge.expected(trial).first().copied().filter(|_| trial.role != Role::Reference);
        let compared = judge.lab.effects.iter().zip(expected.unwrap_or(&trial.observed)).zip(&trial.observed);
        let result = match trial.role {
            Role::Reference => TrialResult::Reference,
            _ if suspects
                .findings
                .iter()
                .any(|it| it.proof.trial == trial.index || it.also.contains(&trial.index)) =>
            {
                TrialResult::Fail
            }
            _ if suspects.unavoidable.iter().any(|it| it.trial == trial.index) => TrialResult::Warning,
            _ if !is_judged
                || trial.missed.get().is_some()
                || expected.is_none()
                || !judge.mismatches(trial).is_empty() =>
            {
                TrialResult::Untested
            }
            _ => TrialResult::Pass,
        };
        report::Trial {
            scenario: trial.name.clone(),
            consumer: None,
            key: trial.identity.key.clone(),
            schedule: trial.schedule.text(&judge.lab.story.cast),
            result,
            effects: compared
                .map(|((effect, expected), observed)| Comparison {
                    effect: effect.name.clone(),
                    expected: redacted(expected, &judge.lab.secrets),
                    observed: redacted(observed, &judge.lab.secrets),
                })
                .collect(),
            steps,
        }
    }
}
