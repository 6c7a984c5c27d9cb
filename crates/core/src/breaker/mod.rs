//! The circuit breaker that destinations, guards and the SDK's layer share.
//!
//! Ask [`Breaker::admit`] before a call, make the call with no lock held, and give the [`Permit`] back to
//! [`Breaker::settle`].

mod history;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

pub use history::{Change, History};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use window::Window;

use crate::later;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Policy {
    /// It opens after this many failures in a row.
    pub consecutive: u32,
    /// It also opens when this many calls in `window` have failed, and they are at least `ratio` of all calls in it.
    pub failures: u32,
    pub ratio: f64,
    pub window: Duration,
    /// How long it first stays open. Each failed probe doubles that, up to `max_cooldown`.
    pub cooldown: Duration,
    pub max_cooldown: Duration,
    /// A probe that has not ended by then gives its place to another.
    pub probe_timeout: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        let [window, cooldown, max_cooldown, probe_timeout] = [60, 10, 60, 30].map(Duration::from_secs);
        Self { consecutive: 10, failures: 20, ratio: 0.5, window, cooldown, max_cooldown, probe_timeout }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "BreakerState")]
pub enum State {
    /// Calls go through.
    Closed,
    /// Calls are refused at once.
    Open,
    /// One call may go through, as a probe.
    HalfOpen,
}

/// The right to make one call.
#[derive(Debug)]
#[must_use = "settle it, or a probe keeps its place until `probe_timeout`"]
pub struct Permit {
    generation: u64,
    is_probe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refused {
    /// When asking again may help. Absent while a person holds it open.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome<'a> {
    Success,
    /// With its cause.
    Failure(&'a str),
    /// The call was dropped, or says nothing of the service's health.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Closed,
    Open { until: Timestamp },
    HalfOpen { probe_until: Option<Timestamp> },
}

#[derive(Debug, Clone)]
pub struct Breaker {
    policy: Policy,
    phase: Phase,
    /// Rises with each change of state and each probe, which makes older permits worthless.
    generation: u64,
    /// The generation in which the present state began.
    state_began: u64,
    in_a_row: u32,
    window: Window,
    failed_probes: u32,
    history: History,
}

/// Whether an answer says that the service itself is in trouble. Any other shows that it is up.
pub fn is_failure_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

impl State {
    pub const ALL: [Self; 3] = [Self::Closed, Self::Open, Self::HalfOpen];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

impl Permit {
    pub fn is_probe(&self) -> bool {
        self.is_probe
    }
}

impl Breaker {
    pub fn new(policy: Policy) -> Self {
        Self::restore(policy, History::default())
    }

    /// One that was not closed probes at once, unless a person holds it.
    pub fn restore(policy: Policy, history: History) -> Self {
        let phase = match history.changes.back().map(|change| change.state) {
            None | Some(State::Closed) => Phase::Closed,
            Some(State::Open) => Phase::Open { until: Timestamp::UNIX_EPOCH },
            Some(State::HalfOpen) => Phase::HalfOpen { probe_until: None },
        };
        Self {
            policy,
            phase,
            generation: 0,
            state_began: 0,
            in_a_row: 0,
            window: Window::default(),
            failed_probes: 0,
            history,
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if policy.window != self.policy.window {
            self.window = Window::default();
        }
        self.policy = policy;
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether [`admit`](Self::admit) needs no clock.
    pub fn admit_if_closed(&self) -> Option<Permit> {
        (self.phase == Phase::Closed).then_some(Permit { generation: self.generation, is_probe: false })
    }

    pub fn admit(&mut self, now: Timestamp) -> Result<Permit, Refused> {
        if self.wants_probe(now) {
            self.generation += 1;
            self.phase = Phase::HalfOpen { probe_until: Some(later(now, self.policy.probe_timeout)) };
            return Ok(Permit { generation: self.generation, is_probe: true });
        }
        self.admit_if_closed().ok_or(Refused { until: self.wake_at() })
    }

    pub fn wants_probe(&mut self, now: Timestamp) -> bool {
        self.state(now);
        self.phase == Phase::HalfOpen { probe_until: None }
    }

    /// Also lets the time until `now` take effect.
    pub fn state(&mut self, now: Timestamp) -> State {
        // The second test is for a clock that has been set back.
        let is_over = |until, longest| now >= until || until > later(now, longest);
        match self.phase {
            Phase::Open { until } if !self.history.held && is_over(until, self.cooldown()) => {
                self.change(now, Phase::HalfOpen { probe_until: None }, "the cooldown is over".into());
            }
            Phase::HalfOpen { probe_until: Some(until) } if is_over(until, self.policy.probe_timeout) => {
                self.free_probe()
            }
            _ => {}
        }
        self.phase.state()
    }

    /// When time alone will next change something.
    pub fn wake_at(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Open { until } if !self.history.held => Some(until),
            Phase::HalfOpen { probe_until } => probe_until,
            _ => None,
        }
    }

    /// Says whether the outcome counted. One from before the last change of state does not.
    pub fn settle(&mut self, now: Timestamp, permit: Permit, outcome: Outcome) -> bool {
        // A probe that outlasted its place has still found the service up.
        let is_slow_success = outcome == Outcome::Success && permit.generation >= self.state_began;
        if permit.generation != self.generation && !is_slow_success {
            return false;
        }
        match (permit.is_probe, outcome) {
            (true, Outcome::Success) => self.change(now, Phase::Closed, "the probe succeeded".into()),
            (true, Outcome::Failure(cause)) => {
                self.failed_probes += 1;
                self.open(now, format!("the probe failed: {cause}"));
            }
            (true, Outcome::Unknown) => self.free_probe(),
            (false, Outcome::Success) => {
                self.in_a_row = 0;
                self.window.add(now, self.policy.window, false);
            }
            (false, Outcome::Failure(cause)) if !self.history.held => self.count_failure(now, cause),
            (false, _) => {}
        }
        true
    }

    pub fn drop_quotes(&mut self) {
        self.history.drop_quotes();
    }

    fn count_failure(&mut self, now: Timestamp, cause: &str) {
        let Policy { consecutive, failures, ratio, window, .. } = self.policy;
        self.in_a_row += 1;
        self.window.add(now, window, true);
        let (failed, calls) = self.window.totals(now, window);
        if self.in_a_row >= consecutive {
            self.open(now, format!("{} failed in a row; the last: {cause}", self.in_a_row));
        } else if failed >= u64::from(failures) && failed as f64 / calls as f64 >= ratio {
            self.open(now, format!("{failed} of {calls} calls failed within {window:?}; the last: {cause}"));
        }
    }

    /// It stays open until [`force_closed`](Self::force_closed).
    pub fn force_open(&mut self, now: Timestamp) {
        self.history.held = true;
        self.open(now, "opened by an operator".into());
    }

    /// With `hold`, no failure opens it until it is closed again without.
    pub fn force_closed(&mut self, now: Timestamp, hold: bool) {
        self.history.held = hold;
        self.change(
            now,
            Phase::Closed,
            if hold { "held closed by an operator" } else { "closed by an operator" }.into(),
        );
    }

    /// Cuts a cooldown short, when there is reason to think that the service is mended.
    pub fn probe_soon(&mut self, now: Timestamp) {
        if let Phase::Open { until } = &mut self.phase {
            *until = now;
        }
    }

    fn cooldown(&self) -> Duration {
        let Policy { cooldown, max_cooldown, .. } = self.policy;
        cooldown.saturating_mul(1 << self.failed_probes.min(30)).min(max_cooldown.max(cooldown))
    }

    fn open(&mut self, now: Timestamp, cause: String) {
        self.change(now, Phase::Open { until: later(now, self.cooldown()) }, cause);
    }

    fn free_probe(&mut self) {
        self.generation += 1;
        self.phase = Phase::HalfOpen { probe_until: None };
    }

    fn change(&mut self, now: Timestamp, phase: Phase, cause: String) {
        (self.phase, self.in_a_row, self.window) = (phase, 0, Window::default());
        self.generation += 1;
        self.state_began = self.generation;
        if phase == Phase::Closed {
            self.failed_probes = 0;
        }
        self.history.record(now, phase.state(), cause);
    }
}

impl Phase {
    fn state(self) -> State {
        match self {
            Self::Closed => State::Closed,
            Self::Open { .. } => State::Open,
            Self::HalfOpen { .. } => State::HalfOpen,
        }
    }
}
