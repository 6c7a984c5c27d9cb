//! A log, a store and a network in memory, around the real scheduler.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use onceward_core::{
    Content, Event, Filter, Page, RetrySchedule,
    breaker::{self, History},
    scheduler::{
        Action, Limits, OnExhausted, Place, Policy, Reply, Report, Saved, Scheduler, Settled, Valve, Waiting,
    },
};

pub const SECOND: Duration = Duration::from_secs(1);

/// The body of an event whose type ends in `large`.
static LARGE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| vec![0; 17 << 20]);

pub fn policy(concurrency: usize, waits: usize) -> Policy {
    let retry = RetrySchedule(vec![10 * SECOND; waits]);
    Policy { filter: Filter::default(), concurrency, retry, on_exhausted: OnExhausted::Hold }
}

pub fn failed() -> Reply {
    Reply::Failed { cause: "status 500".into(), retry_after: None }
}

pub struct World {
    pub now: Timestamp,
    pub policy: Policy,
    pub scheduler: Scheduler,
    pub valve: Valve,
    limits: Limits,
    pub log: Vec<Arc<Event>>,
    streams: BTreeMap<Arc<str>, Vec<Arc<Event>>>,
    pub place: Place,
    pub rows: BTreeMap<Arc<str>, Waiting>,
    pub dead_letters: Vec<u64>,
    pub in_flight: Vec<(Arc<Event>, u32)>,
    /// Reads that have been made and whose answers are still on their way.
    pub reads: Vec<(Arc<str>, Page)>,
    pub accepted: Vec<Arc<Event>>,
}

impl World {
    /// With a breaker that never opens.
    pub fn new(policy: Policy) -> Self {
        Self::limited(policy, u32::MAX, None)
    }

    /// With a breaker that opens for 10 s after `consecutive` failures.
    pub fn limited(policy: Policy, consecutive: u32, interval: Option<Duration>) -> Self {
        let breaker = breaker::Policy { consecutive, failures: u32::MAX, ..breaker::Policy::default() };
        let limits = Limits { concurrency: policy.concurrency, interval, breaker };
        Self {
            valve: Valve::new(limits, History::default()),
            limits,
            now: Timestamp::UNIX_EPOCH,
            scheduler: Scheduler::restore(policy.clone(), Saved::default(), Vec::new(), 1),
            policy,
            log: Vec::new(),
            streams: BTreeMap::new(),
            place: Place::default(),
            rows: BTreeMap::new(),
            dead_letters: Vec::new(),
            in_flight: Vec::new(),
            reads: Vec::new(),
            accepted: Vec::new(),
        }
    }

    pub fn append(&mut self, stream: &str, kind: &str, count: usize) {
        for _ in 0..count {
            let events = self.streams.entry(stream.into()).or_default();
            let position = self.log.len() as u64 + 1;
            let body = if kind.ends_with("large") { &LARGE[..] } else { b"{}" };
            let (seq, content) = (events.len() as u64 + 1, Content::new(position.to_string(), kind, body));
            let event =
                Event { position, source: "api".into(), stream: stream.into(), seq, time: self.now, content };
            events.push(Arc::new(event));
            self.log.extend(events.last().cloned());
        }
    }

    /// Moves the cursor by up to `limit` events, and says whether it moved.
    pub fn scan(&mut self, limit: usize) -> bool {
        let cursor = self.scheduler.cursor() as usize;
        let next = self.log.len().min(cursor + limit);
        let moves = next > cursor && self.scheduler.wants_events();
        if moves {
            let events = self.log[cursor..next].iter().filter(|event| self.policy.filter.passes(event));
            self.scheduler.handle_events(Page {
                events: events.cloned().collect(),
                next: next as u64,
                more: false,
            });
        }
        moves
    }

    pub fn act(&mut self) {
        while let Some(action) = self.scheduler.poll_action(self.now, &mut self.valve) {
            match action {
                Action::Send { event, attempt } => {
                    assert!(
                        self.in_flight.iter().all(|(other, _)| other.stream != event.stream),
                        "two at once"
                    );
                    self.in_flight.push((event, attempt));
                    assert!(self.in_flight.len() <= self.policy.concurrency);
                }
                Action::Read { stream, after, limit } => {
                    let events: Vec<_> =
                        self.streams[&stream][after as usize..].iter().take(limit).cloned().collect();
                    let page =
                        Page { next: after + events.len() as u64, more: events.len() == limit, events };
                    self.reads.push((stream, page));
                }
            }
        }
    }

    pub fn finish_read(&mut self, index: usize) {
        let (stream, page) = self.reads.remove(index);
        self.scheduler.handle_backlog(self.now, stream, page);
    }

    pub fn reply(&mut self, index: usize, reply: Reply) -> Settled {
        let (event, _) = self.in_flight.remove(index);
        if reply == Reply::Accepted {
            self.accepted.push(event.clone());
        }
        let report = Report { started: self.now, duration: Duration::ZERO, status: None, reply };
        self.scheduler.handle_report(self.now, event.stream.clone(), report, &mut self.valve)
    }

    pub fn save(&mut self) {
        let Some(progress) = self.scheduler.poll_progress() else { return };
        self.place = progress.place;
        self.rows.extend(progress.waiting.into_iter().map(|row| (row.stream.clone(), row)));
        for stream in progress.caught_up {
            self.rows.remove(&stream);
        }
        self.dead_letters.extend(progress.dead_letters.iter().map(|letter| letter.position));
    }

    pub fn crash(&mut self) {
        self.in_flight.clear();
        self.reads.clear();
        self.valve = Valve::new(self.limits, self.valve.breaker.history().clone());
        let pending =
            self.place.pending.iter().map(|&position| self.log[position as usize - 1].clone()).collect();
        let saved = Saved { place: self.place.clone(), waiting: self.rows.values().cloned().collect() };
        self.scheduler = Scheduler::restore(self.policy.clone(), saved, pending, 2);
    }

    /// Runs until nothing more happens at this instant. An event that gets no reply stays in flight.
    pub fn run(&mut self, mut handler: impl FnMut(&Event) -> Option<Reply>) {
        loop {
            let mut moved = self.scan(256);
            self.save();
            self.act();
            while !self.reads.is_empty() {
                self.finish_read(0);
                moved = true;
            }
            for index in (0..self.in_flight.len()).rev() {
                if let Some(reply) = handler(&self.in_flight[index].0) {
                    self.reply(index, reply);
                    moved = true;
                }
            }
            if !moved {
                return;
            }
        }
    }

    pub fn accepted_of(&self, stream: &str) -> Vec<u64> {
        self.accepted.iter().filter(|event| &*event.stream == stream).map(|event| event.seq).collect()
    }
}
