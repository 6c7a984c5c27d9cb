//! A stand-in for what cannot be undone. It counts each trial's messages, and fails or holds them when told to.

mod http;
mod smtp;

use std::{collections::HashSet, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::Instant};

pub use self::http::{Reply, ReplyBody};
use crate::{
    Inconclusive,
    file::MailboxSettings,
    identity::Identity,
    report::{Actor, Outcome, Record},
    schedule::Fault,
};

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    trials: Vec<Slot>,
    idempotency_keys: HashSet<String>,
    /// Those of messages that were made to fail.
    offered_keys: HashSet<String>,
    has_seen_a_key_again: bool,
    has_seen_no_key: bool,
    last_activity: Option<Instant>,
    /// Messages that mention no trial.
    strays: usize,
}

struct Slot {
    identity: Identity,
    gate: Option<Gate>,
    /// The text of each message that counts, normalised.
    accepted: Vec<String>,
    records: Vec<Record>,
}

struct Message {
    /// All that may mention a key, decoded.
    text: String,
    /// What it says, without what differs from one sending to the next.
    content: String,
    idempotency_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Accepted,
    Failed,
    /// Its sender has been killed.
    Cut,
}

/// A fault on one trial's messages.
#[derive(Clone)]
pub struct Gate {
    fault: Fault,
    hits: watch::Sender<usize>,
    end: watch::Sender<Option<Answer>>,
}

impl Mailbox {
    /// It listens until the tasks are dropped.
    pub async fn listen(&self, settings: &MailboxSettings) -> Result<JoinSet<()>, Inconclusive> {
        let bind = async |address: SocketAddr| {
            TcpListener::bind(address).await.map_err(|error| {
                Inconclusive(format!("the mailbox cannot listen on {address}: {error}; stop what uses that port, or choose another in [mailbox]"))
            })
        };
        let mut tasks = JoinSet::new();
        if let Some(address) = settings.http {
            tasks.spawn(http::serve(bind(address).await?, self.clone(), settings.replies.clone()));
        }
        if let Some(address) = settings.smtp {
            tasks.spawn(smtp::serve(bind(address).await?, self.clone()));
        }
        Ok(tasks)
    }

    /// Trials are known by the order in which they are added.
    pub fn add_trial(&self, identity: Identity) {
        self.0.lock().trials.push(Slot { identity, gate: None, accepted: Vec::new(), records: Vec::new() });
    }

    pub fn count(&self, trial: usize) -> usize {
        self.0.lock().trials[trial].accepted.len()
    }

    pub fn contents(&self, trial: usize) -> Vec<String> {
        self.0.lock().trials[trial].accepted.clone()
    }

    pub fn records(&self, trial: usize) -> Vec<Record> {
        self.0.lock().trials[trial].records.clone()
    }

    pub fn strays(&self) -> usize {
        self.0.lock().strays
    }

    /// Whether messages carry idempotency keys that stay the same when they are sent again.
    pub fn keys_are_steady(&self) -> bool {
        let state = self.0.lock();
        state.has_seen_a_key_again && !state.has_seen_no_key
    }

    pub fn idle_for(&self) -> Duration {
        self.0.lock().last_activity.map_or(Duration::MAX, |then| then.elapsed())
    }

    pub fn arm(&self, trial: usize, fault: Fault) -> Gate {
        let gate = Gate { fault, hits: watch::Sender::new(0), end: watch::Sender::new(None) };
        self.0.lock().trials[trial].gate.insert(gate).clone()
    }

    /// Ends a trial's fault, and lets through what it held.
    pub fn heal(&self, trial: usize) {
        self.0.lock().trials[trial].end_fault(Answer::Accepted);
    }

    /// Ends every fault. What was held dies with its sender.
    pub fn cut_all(&self) {
        self.0.lock().trials.iter_mut().for_each(|slot| slot.end_fault(Answer::Cut));
    }

    fn mentioned_in(&self, text: &str) -> Vec<(usize, Identity)> {
        let (text, state) = (text.to_lowercase(), self.0.lock());
        let slots = state.trials.iter().enumerate().filter(|(_, slot)| slot.identity.is_mentioned_in(&text));
        slots.map(|(trial, slot)| (trial, slot.identity.clone())).collect()
    }

    async fn offer(&self, message: Message) -> Answer {
        let trials: Vec<_> = self.mentioned_in(&message.text).into_iter().map(|(trial, _)| trial).collect();
        let Some(gate) = trials.iter().find_map(|&trial| self.0.lock().trials[trial].gate.clone()) else {
            return self.accept(&trials, &message);
        };
        match gate.fault {
            Fault::Fail => self.0.lock().note(&trials, Outcome::Failed, None),
            Fault::Hold => self.0.lock().note(&trials, Outcome::Held, None),
            Fault::Stall => {
                self.accept(&trials, &message);
                self.0.lock().note(&trials, Outcome::Held, Some("accepted, and not answered yet"));
            }
        }
        self.0
            .lock()
            .offered_keys
            .extend(message.idempotency_key.clone().filter(|_| gate.fault == Fault::Fail));
        gate.hits.send_modify(|hits| *hits += 1);
        if gate.fault == Fault::Fail {
            return Answer::Failed;
        }
        let end = gate.end.subscribe().wait_for(Option::is_some).await.ok().and_then(|end| *end);
        match (end.unwrap_or(Answer::Cut), gate.fault) {
            (Answer::Accepted, Fault::Hold) => self.accept(&trials, &message),
            (end, _) => end,
        }
    }

    fn accept(&self, trials: &[usize], message: &Message) -> Answer {
        let mut state = self.0.lock();
        if message.idempotency_key.clone().is_some_and(|key| !state.idempotency_keys.insert(key)) {
            state.note(trials, Outcome::Absorbed, Some("its idempotency key is known"));
            return Answer::Accepted;
        }
        state.has_seen_no_key |= message.idempotency_key.is_none();
        state.has_seen_a_key_again |=
            message.idempotency_key.as_ref().is_some_and(|key| state.offered_keys.contains(key));
        state.strays += usize::from(trials.is_empty());
        state.note(
            trials,
            Outcome::Accepted,
            message.idempotency_key.is_none().then_some("no idempotency key"),
        );
        for &trial in trials {
            let slot = &mut state.trials[trial];
            slot.accepted.push(slot.identity.normalise(&message.content));
        }
        Answer::Accepted
    }
}

impl State {
    fn note(&mut self, trials: &[usize], outcome: Outcome, cause: Option<&str>) {
        for &trial in trials {
            self.last_activity = Some(Instant::now());
            let record =
                Record { cause: cause.map(Into::into), ..Record::now(Actor::Mailbox, "message", outcome) };
            self.trials[trial].records.push(record);
        }
    }
}

impl Slot {
    fn end_fault(&mut self, answer: Answer) {
        if let Some(gate) = self.gate.take() {
            gate.end.send_replace(Some(answer));
        }
    }
}

impl Gate {
    pub fn was_hit(&self) -> bool {
        *self.hits.borrow() > 0
    }

    pub async fn hit(&self, times: usize) {
        _ = self.hits.subscribe().wait_for(|hits| *hits >= times).await;
    }
}
