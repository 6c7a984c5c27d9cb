//! One run: steps chosen by the seed, and then an end to the faults.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use onceward_core::{
    Filter, Pattern, Position, RetrySchedule,
    breaker::{self, History},
    rules::{Move, Work},
    scheduler::{Limits, OnExhausted, Policy},
};

use crate::{
    database::{Log, Track},
    delivery::{Driver, Flight},
    senders::{self, NUMBERED},
    story::Story,
};

/// Far more than any run needs.
const MAX_HEALING_STEPS: usize = 20_000;

pub struct World {
    pub rng: Rng,
    pub story: Story,
    pub now: Timestamp,
    pub has_faults: bool,
    pub policy: Policy,
    pub limits: Limits,

    pub plan: Vec<Work>,
    /// These two are indexes into the plan.
    pub unanswered: Vec<usize>,
    pub requests: Vec<usize>,
    /// Each acknowledged id with the position that it was told, which is 0 while it is withheld.
    pub receipts: BTreeSet<(String, Position)>,

    pub log: Log,
    pub track: Track,
    pub breaker_history: History,
    /// The store has, since its last check.
    pub has_changed: bool,

    pub drivers: Vec<Driver>,
    pub flights: Vec<Flight>,
    pub handler_is_down: bool,
    /// The handler refuses positions that are multiples of this.
    pub poison: u64,
    pub accepted: BTreeSet<Position>,
    /// By an operator's word, or by the policy.
    pub may_skip: BTreeSet<Position>,
}

#[derive(Clone, Copy)]
enum Step {
    Send,
    Commit,
    Scan,
    Act,
    FinishRead,
    Carry,
    Save,
    Wait,
    Outage,
    Operator,
    ClockJump,
    Crash,
    Takeover,
}

impl World {
    pub fn new(seed: u64, story: Story) -> Self {
        let mut rng = Rng::with_seed(seed);
        let policy = Policy {
            filter: Filter { types: vec![Pattern::new("wanted")], ..Filter::default() },
            concurrency: rng.usize(1..7),
            retry: RetrySchedule((0..rng.usize(..4)).map(|_| Duration::from_secs(rng.u64(1..30))).collect()),
            on_exhausted: if rng.u8(..4) == 0 { OnExhausted::Skip } else { OnExhausted::Hold },
        };
        let breaker =
            breaker::Policy { consecutive: rng.u32(1..8), failures: rng.u32(3..20), ..Default::default() };
        let interval = (rng.u8(..5) == 0).then(|| Duration::from_millis(rng.u64(1..2000)));
        let plan = senders::plan(&mut rng);
        Self {
            story,
            now: Timestamp::from_second(1_800_000_000).unwrap(),
            has_faults: true,
            limits: Limits { concurrency: policy.concurrency, interval, breaker },
            policy,
            unanswered: (0..plan.len()).collect(),
            plan,
            requests: Vec::new(),
            receipts: BTreeSet::new(),
            log: Log::default(),
            track: Track::default(),
            breaker_history: History::default(),
            has_changed: false,
            drivers: Vec::new(),
            flights: Vec::new(),
            handler_is_down: false,
            poison: rng.u64(5..60),
            accepted: BTreeSet::new(),
            may_skip: BTreeSet::new(),
            rng,
        }
    }

    pub fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    pub fn play(&mut self) {
        use Step::*;
        let work = [
            (Send, 12),
            (Commit, 8),
            (Scan, 12),
            (Act, 50),
            (FinishRead, 20),
            (Carry, 60),
            (Save, 20),
            (Wait, 12),
        ];
        let trouble = [(Outage, 2), (Operator, 4), (ClockJump, 2), (Crash, 2), (Takeover, 2)];
        // Each seed has its own mixture, in which some kinds of trouble are left out so that others go deep.
        let mut steps = Vec::new();
        for (step, most) in work {
            steps.extend(vec![step; self.rng.usize(most / 4..=most)]);
        }
        for (step, most) in trouble {
            steps.extend(vec![step; self.rng.usize(..=most)]);
        }
        for _ in 0..self.rng.usize(100..1500) {
            let step = steps[self.rng.usize(..steps.len())];
            self.take(step);
            self.check();
        }
        self.heal();
        self.check_all_is_delivered();
    }

    fn check(&mut self) {
        self.story.note("step", ());
        if std::mem::take(&mut self.has_changed) {
            self.check_store();
        }
    }

    fn take(&mut self, step: Step) {
        let Some(driver) = self.rng.choice(0..self.drivers.len()) else { return self.take_lease() };
        match step {
            Step::Send => self.send(),
            Step::Commit => self.commit(),
            Step::Scan => _ = self.scan(driver),
            Step::Act => _ = self.act(driver),
            Step::FinishRead => _ = self.finish_read(driver),
            Step::Carry => _ = self.carry(),
            Step::Save => _ = self.save(driver),
            Step::Wait => self.now += Duration::from_millis(self.rng.u64(..12_000)),
            Step::Outage => self.handler_is_down = self.rng.u8(..3) == 0,
            Step::Operator => self.operate(driver),
            Step::ClockJump => {
                let jump = *self.rng.choice(&[1, 60, 3600, 86_400 * 30]).unwrap() * self.rng.i64(-3..=3);
                self.story.note("clock jumped", jump);
                self.drivers[driver].skew += SignedDuration::from_secs(jump);
            }
            Step::Crash => {
                self.story.note("crash", self.drivers[driver].lease);
                self.end_driver(driver);
            }
            Step::Takeover if self.drivers.len() < 3 => {
                self.story.note("takeover", self.track.lease);
                self.take_lease();
            }
            Step::Takeover => {}
        }
    }

    fn operate(&mut self, driver: usize) {
        let (now, Driver { scheduler, valve, .. }) = (self.now_at(driver), &mut self.drivers[driver]);
        let (order, stream) = (self.rng.u8(..14), NUMBERED[self.rng.usize(..2)]);
        self.story.note("operator", order);
        match order {
            0..3 => _ = scheduler.retry(now, None),
            3..5 => {
                self.may_skip.extend(scheduler.failing().map(|(_, _, failure)| failure.position));
                scheduler.skip(now, None);
            }
            5 => _ = scheduler.pause(now, "an operator".into()),
            6..9 => _ = scheduler.resume(),
            9 => valve.breaker.force_open(now),
            10..12 => valve.breaker.force_closed(now, false),
            12 => self.release(stream, Move::SkipGap),
            _ => self.release(stream, Move::DeliverAside),
        }
    }

    /// An operator does only what waits for one, and time moves only to when the scheduler asks to be woken.
    fn heal(&mut self) {
        self.story.note("healing", ());
        (self.has_faults, self.handler_is_down) = (false, false);
        while let Some(stale) = self.drivers.iter().position(|driver| driver.lease != self.track.lease) {
            self.end_driver(stale);
        }
        if self.drivers.is_empty() {
            self.take_lease();
        }
        for _ in 0..MAX_HEALING_STEPS {
            if self.requests.is_empty() {
                self.requests.extend(self.unanswered.first());
            }
            if !self.requests.is_empty() {
                self.commit();
            } else if !(self.scan(0) | self.act(0) | self.finish_read(0) | self.carry() | self.save(0)
                || self.mend())
            {
                let (now, Driver { scheduler, valve, .. }) = (self.now_at(0), &self.drivers[0]);
                let Some(time) = scheduler.wake_at().into_iter().chain(valve.wake_at(now)).min() else {
                    return;
                };
                self.now += time.duration_since(now).max(SignedDuration::from_millis(1));
            }
            self.check();
        }
        panic!("no progress: it is never done");
    }

    /// Says whether anything waited for a person.
    fn mend(&mut self) -> bool {
        if let Some((webhook, _)) = self.log.withheld.first().cloned() {
            self.release(&webhook.stream, Move::SkipGap);
            self.release(&webhook.stream, Move::DeliverAside);
            return true;
        }
        let (now, Driver { scheduler, valve, .. }) = (self.now_at(0), &mut self.drivers[0]);
        if valve.breaker.history().held {
            valve.breaker.force_closed(now, false);
            return true;
        }
        let exhausted = scheduler.failing().filter(|(_, _, failure)| failure.retry_at.is_none());
        match exhausted.map(|(stream, ..)| stream.clone()).min() {
            Some(stream) => scheduler.retry(now, Some(&stream)) > 0,
            None => scheduler.resume(),
        }
    }
}
