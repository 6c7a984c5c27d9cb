//! The clean run: what the story does when nothing goes wrong, and how quickly.

use std::time::Duration;

use super::{CLEAN, Run, bench::Pace, trial::Role};
use crate::{
    Inconclusive,
    file::Source,
    report::Outcome,
    schedule::{Scenario, Schedule, catalogue::Means},
};

/// A handler that takes less is over before a sender could hang up on it.
const SLOW_HANDLER: Duration = Duration::from_millis(40);

impl Run<'_> {
    pub(super) async fn clean_run(&mut self) -> Result<Means, Inconclusive> {
        self.tell("the clean run");
        let (lab, cast) = (self.bench.lab, &self.bench.lab.story.cast);
        // One story alone first: it warms the consumer, and a wrong secret shows at once.
        let first = self.add_reference((0..cast.events).collect());
        self.play(&[first]).await?;
        self.check_acknowledged(first)?;
        self.bench.pace = self.pace();

        let prefixes = (0..=cast.events).flat_map(|length| {
            vec![Vec::from_iter(0..length); if length % cast.events == 0 { 1 } else { 2 }]
        });
        let mut rest: Vec<_> = prefixes.map(|order| self.add_reference(order)).collect();
        let requests = (cast.events..cast.names.len())
            .flat_map(|it| cast.after[it].iter().map(move |&event| Schedule::clean((0..=event).chain([it]))));
        let written = lab.scenarios.iter().filter(|it| self.wants(&it.name)).map(|it| it.schedule.clone());
        let others: Vec<_> = requests.chain(written).collect();
        rest.extend(self.add_missing_references(&others));
        rest.extend(super::objects::probes(cast).into_iter().map(|order| self.add_reference(order)));
        self.play(&rest).await?;
        let prefixes = self.played().into_iter().filter(|&trial| self.is_prefix(trial));
        prefixes.collect::<Vec<_>>().into_iter().try_for_each(|trial| self.check_acknowledged(trial))?;

        let all = self.played();
        let is_done = |run: &Self, idle| idle >= lab.consumer.settle && run.judge().is_clean_run_complete();
        let patience = lab.consumer.deadline.max(lab.consumer.settle);
        self.poll(&all, patience, |run, idle| if is_done(run, idle) { Vec::new() } else { all.clone() })
            .await?;
        self.check_requests()?;
        self.check_effects()?;
        self.bench.pace = self.pace();
        Ok(self.means())
    }

    fn is_prefix(&self, trial: usize) -> bool {
        self.trials[trial].schedule.first_copies().into_iter().enumerate().all(|(at, part)| at == part)
    }

    pub(super) fn add_reference(&mut self, order: Vec<usize>) -> usize {
        self.add(Scenario { name: CLEAN.into(), schedule: Schedule::clean(order) }, Role::Reference)
    }

    pub(super) fn add_missing_references(&mut self, schedules: &[Schedule]) -> Vec<usize> {
        let mut added = Vec::new();
        for order in schedules.iter().flat_map(|schedule| schedule.references(&self.bench.lab.story.cast)) {
            let clean = Schedule::clean(order.clone());
            if !self.trials.iter().any(|trial| trial.role == Role::Reference && trial.schedule == clean) {
                added.push(self.add_reference(order));
            }
        }
        added
    }

    fn check_acknowledged(&self, trial: usize) -> Result<(), Inconclusive> {
        let (trial, cast) = (&self.trials[trial], &self.bench.lab.story.cast);
        let Some(part) = trial.unacknowledged(cast) else { return Ok(()) };
        let records = trial.records.borrow();
        let last = records.iter().rfind(|record| record.part == Some(part)).expect("it was sent");
        let mend = match last.status {
            Some(404 | 405) => "check the path in `url`",
            Some(300..400) => "a sender follows no redirect, so give the final `url`",
            Some(_) if part == 0 => {
                "check that `secret` and `scheme` are the consumer's, that it takes this body, and that it verifies the raw bytes and not JSON that it has written again"
            }
            Some(_) => {
                "check that the consumer takes this body, and that [[setup]] makes the rows that it needs"
            }
            None => "check that it speaks HTTP at `url`, and see its output",
        };
        let cause = last.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        Err(Inconclusive(format!(
            "the clean event {:?} never got a 2xx: {}{cause}; {mend}",
            cast.names[part],
            last.outcome()
        )))
    }

    /// A race with a route that never works would pass for the wrong reason.
    fn check_requests(&self) -> Result<(), Inconclusive> {
        let cast = &self.bench.lab.story.cast;
        let records: Vec<_> = self.trials.iter().flat_map(|trial| trial.records.borrow().clone()).collect();
        for (request, name) in cast.names.iter().enumerate().skip(cast.events) {
            let mut tries = records.iter().filter(|record| record.part == Some(request));
            if let Some(last) = tries
                .clone()
                .next_back()
                .filter(|_| tries.all(|it| it.status.is_none_or(|status| status >= 400)))
            {
                let outcome = last.outcome();
                return Err(Inconclusive(format!(
                    "the request {name:?} never succeeded: {outcome}; check its `http`, `method` and `headers`"
                )));
            }
        }
        Ok(())
    }

    fn check_effects(&self) -> Result<(), Inconclusive> {
        let (judge, effects) = (self.judge(), &self.bench.lab.effects);
        let shown: Vec<_> = (0..effects.len()).filter(|&effect| judge.shows(effect)).collect();
        let is_anonymous = |effect: usize| {
            matches!(effects[effect].source, Source::Mailbox)
                && effects[effect].expect != Some(0.into())
                && !shown.contains(&effect)
        };
        let cause = if self.bench.mailbox.strays() > 0 && (0..effects.len()).any(is_anonymous) {
            "messages reached the mailbox, but none mentions its trial's key; put {{key}} in a field that the consumer \
             copies into them, such as the address, or set expect = 0 in [mailbox] to leave them out"
                .into()
        } else if shown.is_empty() {
            "the clean run showed no effect, though every event got a 2xx; check that `secret` is the consumer's (some answer \
             200 to a bad signature), that the queries match the story, and that `settle` is long enough"
                .into()
        } else if let Some(missing) = (0..effects.len()).find(|&effect| judge.is_missing(effect)) {
            format!(
                "the effect {:?} never showed; check that it matches the story, raise `settle`, or give it `expect` if it should not change",
                effects[missing].name
            )
        } else if !shown.iter().any(|&effect| judge.is_stable(effect)) {
            "two clean runs left different effects, so there is nothing to compare with; read effects that hold no time or \
             serial number, and check that every id in the story differs from trial to trial"
                .into()
        } else {
            return Ok(());
        };
        Err(Inconclusive(cause))
    }

    fn pace(&self) -> Pace {
        let (lab, judge) = (self.bench.lab, self.judge());
        let events = 0..lab.story.cast.events;
        let latency = |part| {
            let of_trial = |trial: &super::Trial| {
                let records = trial.records.borrow();
                records
                    .iter()
                    .find(|it| it.part == Some(part) && it.result == Outcome::Acknowledged)
                    .map(|it| it.took_ms)
            };
            let prefixes = self.trials.iter().filter(|trial| self.is_prefix(trial.index));
            Duration::from_secs_f64(
                prefixes.filter_map(of_trial).min_by(f64::total_cmp).unwrap_or_default() / 1e3,
            )
        };
        let mailbox = lab.effects.iter().position(|effect| matches!(effect.source, Source::Mailbox));
        let sent = |events| {
            mailbox.and_then(|effect| judge.after_prefix(events)?[effect].as_u64()).unwrap_or(0) as usize
        };
        let lag = |trial: &super::Trial| {
            let (last_sent, last_mail) =
                (trial.records.borrow().last()?.clone(), self.bench.mailbox.records(trial.index).pop()?);
            let lag = Duration::try_from(last_mail.time.duration_since(last_sent.time)).ok()?;
            lag.checked_sub(Duration::from_secs_f64(last_sent.took_ms / 1e3))
        };
        Pace {
            latency: events.clone().map(latency).collect(),
            messages: events.map(|part| sent(part + 1).saturating_sub(sent(part))).collect(),
            lag: self.trials.iter().filter_map(lag).max().unwrap_or_default(),
        }
    }

    fn means(&self) -> Means {
        let (lab, pace, judge) = (self.bench.lab, &self.bench.pace, self.judge());
        let each = |test: &dyn Fn(usize) -> bool| (0..lab.story.cast.events).map(test).collect();
        Means {
            shows: each(&|event| {
                !judge.differences(judge.after_prefix(event), judge.after_prefix(event + 1)).is_empty()
            }),
            mails: each(&|event| pace.mails(event)),
            is_slow: each(&|event| pace.latency[event] > SLOW_HANDLER),
            is_json: each(&|event| lab.story.is_json(event)),
            is_signed: lab.consumer.signer.scheme().needs_secret(),
            signs_time: lab.consumer.signer.scheme().signs_time(),
            can_kill: lab.consumer.can_kill(),
            dedupe_wait: lab.consumer.dedupe_wait,
        }
    }
}
