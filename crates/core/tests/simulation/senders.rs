//! Providers and an application, who send until they are answered, and a network that copies and reorders.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use onceward_core::{
    Content, Outcome, Position, Webhook,
    append::{StreamAppend, judge},
    rules::{Done, Move, Work},
    sequence::Numbering,
};

use crate::world::World;

pub const NUMBERED: [&str; 2] = ["numbered:a", "numbered:b"];

/// More than a lane may hold, and than one commit moves.
static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 17 << 20]);

/// Every request that will ever be sent. An event's `schema_version` is its producer's number.
pub fn plan(rng: &mut Rng) -> Vec<Work> {
    let (mut requests, mut ids) = (Vec::new(), 0..);
    let mut content = |rng: &mut Rng| {
        let (kind, body) = (
            if rng.u8(..6) == 0 { "other" } else { "wanted" },
            if rng.u8(..25) == 0 { &LARGE[..] } else { b"{}" },
        );
        Content::new(format!("e{}", ids.next().unwrap()), kind, body)
    };
    let ingest = |stream: &str, content, numbering| {
        let (source, stream) = (stream.split_once(':').unwrap().0.into(), stream.into());
        Work::Ingest(vec![Webhook { source, stream, content, numbering, arrival: Default::default() }])
    };
    let streams = rng.u8(1..10);
    for _ in 0..rng.usize(5..40) {
        requests.push(ingest(&format!("shop:{}", rng.u8(..streams)), content(rng), Numbering::ByArrival));
    }
    for stream in NUMBERED {
        let terminal = rng.u32(3..14);
        for number in 1..rng.u32(2..12) {
            // Now and then a number is never sent, or is given to two events.
            for _ in 0..*rng.choice(&[0, 1, 1, 1, 1, 1, 1, 1, 1, 2]).unwrap() {
                let content =
                    Content { schema_version: number, terminal: number == terminal, ..content(rng) };
                requests.push(ingest(stream, content, Numbering::Given(number.into())));
            }
        }
    }
    for _ in 0..rng.usize(..4) {
        // Long enough for its stream to fall behind.
        let length = if rng.u8(..4) == 0 { 70 } else { rng.usize(1..4) };
        let events = (0..length).map(|_| content(rng)).collect();
        requests.push(Work::Append(vec![StreamAppend { stream: "job".into(), expected_seq: None, events }]));
    }
    rng.shuffle(&mut requests);
    requests
}

fn ids(work: &Work) -> Vec<String> {
    match work {
        Work::Ingest(webhooks) => webhooks.iter().map(|webhook| webhook.content.id.clone()).collect(),
        Work::Append(appends) => appends[0].events.iter().map(|content| content.id.clone()).collect(),
        _ => Vec::new(),
    }
}

impl World {
    /// Sends something that has no answer yet, or a late copy of something that has.
    pub fn send(&mut self) {
        let index = match self.rng.choice(&self.unanswered) {
            Some(&index) if self.rng.u8(..5) > 0 => index,
            _ => self.rng.usize(..self.plan.len()),
        };
        self.requests.push(index);
    }

    /// Several requests in one transaction, which may be lost, as may each answer.
    pub fn commit(&mut self) {
        self.rng.shuffle(&mut self.requests);
        let (group, mut log) = (
            self.requests.split_off(self.requests.len().saturating_sub(self.rng.usize(1..5))),
            self.log.clone(),
        );
        let done = Vec::from_iter(group.iter().map(|&index| (index, log.perform(self.plan[index].clone()))));
        if group.is_empty() {
            return;
        } else if self.is_unlucky(10) {
            return self.story.note("lost commit", group);
        }
        (self.log, self.has_changed) = (log, true);
        for (index, done) in done {
            if self.is_unlucky(8) {
                self.story.note("lost receipt", index);
            } else {
                self.answer(index, done);
            }
        }
    }

    fn answer(&mut self, index: usize, done: Done) {
        let (outcome, positions): (_, Vec<Position>) = match done {
            Done::Ingested(receipts, unfinished) => {
                unfinished.iter().for_each(|stream| self.release(stream, Move::AdmitHeld));
                (receipts[0].outcome, vec![receipts[0].position])
            }
            Done::Appended(appended) => {
                (Outcome::New, appended.unwrap().events.iter().map(|it| it.position).collect())
            }
            Done::Overlaps(appends, found) => {
                judge(&appends, &found).unwrap();
                (Outcome::Duplicate, found[0].copies.iter().map(|copy| copy.unwrap().position).collect())
            }
            Done::Moved(_) => unreachable!(),
        };
        let turn = match outcome {
            Outcome::New => "new",
            Outcome::Duplicate => "duplicate",
            Outcome::Held => "held",
            Outcome::SetAside => "set aside",
        };
        let ids = ids(&self.plan[index]);
        self.story.note(turn, (&ids, &positions));
        self.receipts.extend(ids.into_iter().zip(positions));
        self.unanswered.retain(|&other| other != index);
    }

    pub fn release(&mut self, stream: &str, mut step: Move) {
        let (stream, gaps) = (Arc::<str>::from(stream), self.log.gaps.len());
        while matches!(self.log.perform(Work::Move(stream.clone(), step)), Done::Moved(moved) if moved.more) {
            step = if let Move::SkipGap = step { Move::AdmitHeld } else { step };
        }
        if let Some(gap) = self.log.gaps.get(gaps) {
            self.story.note("gap skipped", gap);
        }
        self.has_changed = true;
    }
}
