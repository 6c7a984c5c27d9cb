//! Compares each trial's effects with those of the same events delivered cleanly. It reads nothing itself.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    Run,
    trial::{Role, Trial},
};
use crate::{
    Lab,
    file::Source,
    schedule::{Schedule, Trait},
};

pub struct Judge<'a> {
    pub lab: &'a Lab,
    /// By the order of their parts. Only those whose every event was acknowledged.
    references: HashMap<Vec<usize>, Vec<&'a Trial>>,
    is_stable: Vec<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deviation {
    More,
    /// A smaller count, or a value from earlier in the story.
    Less,
    Other,
}

#[derive(Debug, Clone)]
pub struct Mismatch {
    pub trial: usize,
    pub effect: usize,
    pub expected: Value,
    pub deviation: Deviation,
}

impl Run<'_> {
    pub(super) fn judge(&self) -> Judge<'_> {
        Judge::new(self.bench.lab, &self.trials)
    }
}

impl<'a> Judge<'a> {
    fn new(lab: &'a Lab, trials: &'a [Trial]) -> Self {
        let mut references = HashMap::<_, Vec<_>>::new();
        let clean = trials.iter().filter(|trial| trial.role == Role::Reference && !trial.observed.is_empty());
        for trial in clean.filter(|trial| trial.unacknowledged(&lab.story.cast).is_none()) {
            references.entry(trial.schedule.first_copies()).or_default().push(trial);
        }
        let is_stable = |effect: usize| {
            // Later copies are there to expose values that hold the time. A count has no such excuse.
            let compared = if lab.effects[effect].is_count { 2 } else { usize::MAX };
            references.values().all(|twins| {
                twins.iter().take(compared).all(|it| it.observed[effect] == twins[0].observed[effect])
            })
        };
        let is_stable = (0..lab.effects.len()).map(is_stable).collect();
        Self { lab, references, is_stable }
    }

    pub fn twins(&self, order: &[usize]) -> &[&'a Trial] {
        self.references.get(order).map_or(&[], Vec::as_slice)
    }

    pub fn after(&self, order: &[usize]) -> Option<&'a [Value]> {
        self.twins(order).first().map(|trial| trial.observed.as_slice())
    }

    pub fn after_prefix(&self, events: usize) -> Option<&'a [Value]> {
        self.after(&Vec::from_iter(0..events))
    }

    pub fn has_reference(&self, schedule: &Schedule) -> bool {
        self.after(&schedule.references(&self.lab.story.cast)[0]).is_some()
    }

    pub fn is_stable(&self, effect: usize) -> bool {
        self.is_stable[effect]
    }

    /// The stable effects on which two readings differ.
    pub fn differences(&self, one: Option<&[Value]>, other: Option<&[Value]>) -> Vec<usize> {
        let differs =
            |&effect: &usize| one.zip(other).is_some_and(|(one, other)| one[effect] != other[effect]);
        (0..self.lab.effects.len()).filter(|&effect| self.is_stable(effect)).filter(differs).collect()
    }

    /// Whether any clean delivery of events changes it.
    pub fn shows(&self, effect: usize) -> bool {
        let Some(untouched) = self.after(&[]) else { return false };
        let mut trials = self.references.values().flatten().filter(|trial| !trial.has(Trait::Request));
        trials.any(|trial| trial.observed[effect] != untouched[effect])
    }

    /// Whether it should have shown, and has not. A mailbox may be there only for its replies.
    pub fn is_missing(&self, effect: usize) -> bool {
        let (settings, untouched) =
            (&self.lab.effects[effect], self.after(&[]).map(|values| &values[effect]));
        let is_due = match &settings.expect {
            Some(expect) => Some(expect) != untouched,
            None => !matches!(settings.source, Source::Mailbox),
        };
        is_due && !self.shows(effect)
    }

    pub fn is_clean_run_complete(&self) -> bool {
        let effects = || 0..self.lab.effects.len();
        let is_half_done = |effect: usize| {
            let twins_differ = |twins: &Vec<&Trial>| {
                twins.iter().any(|it| it.observed[effect].is_null() != twins[0].observed[effect].is_null())
            };
            !self.is_stable(effect)
                && (self.lab.effects[effect].is_count || self.references.values().any(twins_differ))
        };
        effects().any(|effect| self.shows(effect))
            && !effects().any(|effect| self.is_missing(effect) || is_half_done(effect))
            && self.broken_expectations().iter().all(|it| it.deviation == Deviation::More)
    }

    /// Where the clean story itself, with or without the app's requests, misses an `expect`.
    pub fn broken_expectations(&self) -> Vec<Mismatch> {
        let events = Vec::from_iter(0..self.lab.story.cast.events);
        let mut whole: Vec<_> =
            self.references.iter().filter(|(order, _)| order.starts_with(&events)).collect();
        whole.sort_by_key(|(order, _)| *order);
        let broken =
            self.lab.effects.iter().enumerate().filter(|&(effect, _)| self.shows(effect)).filter_map(
                |(effect, it)| {
                    let expect = it.expect.as_ref()?;
                    let trial = whole
                        .iter()
                        .flat_map(|(_, twins)| *twins)
                        .find(|trial| trial.observed[effect] != *expect)?;
                    Some(self.mismatch(trial, effect, expect))
                },
            );
        broken.collect()
    }

    pub fn expected(&self, trial: &Trial) -> Vec<&'a [Value]> {
        trial.schedule.references(&self.lab.story.cast).iter().filter_map(|order| self.after(order)).collect()
    }

    pub fn mismatches(&self, trial: &Trial) -> Vec<Mismatch> {
        if trial.role == Role::Reference || trial.observed.is_empty() || !self.has_reference(&trial.schedule)
        {
            return Vec::new();
        }
        let expected = self.expected(trial);
        let is_whole =
            (0..self.lab.story.cast.events).all(|event| trial.schedule.first_copies().contains(&event));
        let mismatches =
            self.lab.effects.iter().enumerate().filter(|&(effect, _)| self.is_stable(effect)).filter_map(
                |(effect, settings)| {
                    let observed = &trial.observed[effect];
                    let expect = settings.expect.as_ref().filter(|_| is_whole);
                    let is_right = expected
                        .iter()
                        .map(|values| &values[effect])
                        .chain(expect)
                        .any(|value| value == observed);
                    let mismatch = (!is_right).then(|| self.mismatch(trial, effect, &expected[0][effect]))?;
                    (!self.is_excused(trial, &mismatch)).then_some(mismatch)
                },
            );
        mismatches.collect()
    }

    fn is_excused(&self, trial: &Trial, mismatch: &Mismatch) -> bool {
        let settings = &self.lab.effects[mismatch.effect];
        let size = |value: &Value| value.as_f64().filter(|_| settings.is_count);
        let ceiling = settings.expect.as_ref().and_then(size);
        let exceeds_expect = ceiling.is_some() && size(&trial.observed[mismatch.effect]) > ceiling;
        // A consumer that passes over an outdated event rightly sends no message for it.
        let is_fewer_messages =
            matches!(settings.source, Source::Mailbox) && mismatch.deviation == Deviation::Less;
        trial.has(Trait::Disorder) && (is_fewer_messages || (settings.any_order && !exceeds_expect))
    }

    fn mismatch(&self, trial: &Trial, effect: usize, expected: &Value) -> Mismatch {
        let observed = &trial.observed[effect];
        let untouched = self.after(&[]).map_or(&Value::Null, |values| &values[effect]);
        let size = |value: &Value| value.as_f64().or(value.as_array().map(|items| items.len() as f64));
        // Measured from where it began, since an event may as well lower a number.
        let moved = |value| Some((size(value)? - size(untouched).unwrap_or(0.0)).abs());
        let reached = trial.schedule.first_copies().into_iter().max().map_or(0, |last| last + 1);
        let is_earlier = (0..reached)
            .filter_map(|events| self.after_prefix(events))
            .any(|values| values[effect] == *observed);
        let deviation = match moved(observed).zip(moved(expected)) {
            Some((observed, expected))
                if observed > expected && (self.lab.effects[effect].is_count || !is_earlier) =>
            {
                Deviation::More
            }
            Some(_) if self.lab.effects[effect].is_count => Deviation::Less,
            _ if is_earlier => Deviation::Less,
            _ => Deviation::Other,
        };
        Mismatch { trial: trial.index, effect, expected: expected.clone(), deviation }
    }
}
