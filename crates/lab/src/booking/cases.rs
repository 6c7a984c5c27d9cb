//! What is done to both consumers, and where each case should leave the booking.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::shop::Trouble;
use crate::{
    report::Kind,
    run::diagnosis::{self, Advice},
    schedule::Manner,
};

pub const EXPIRED: &str = "expired";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Event<'a> {
    pub id: &'a str,
    pub r#type: &'a str,
    pub booking: &'a str,
    /// Its place among the booking's events, from 1.
    pub seq: i64,
}

const CONFIRM: Event = Event { id: "evt-21", r#type: "booking.confirmed", booking: super::BOOKING, seq: 1 };
const CANCEL: Event = Event { id: "evt-22", r#type: "booking.cancelled", booking: super::BOOKING, seq: 2 };
pub const EVENTS: [Event; 2] = [CONFIRM, CANCEL];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Old,
    New,
}

#[derive(Debug, Clone, Copy)]
pub enum Act {
    Send(Event<'static>, Manner, Key),
    /// The consumer meets this trouble while it handles the event.
    Troubled(Event<'static>, Trouble),
    /// The handler that outlasted the sender goes on.
    Finish,
    Trust(&'static str, &'static [Key]),
    Prune,
}

pub struct Case {
    pub name: &'static str,
    pub acts: Vec<Act>,
    pub booking: &'static str,
    pub mail: usize,
}

pub fn all(seed: u64) -> Vec<Case> {
    let send = |event, manner| Act::Send(event, manner, Key::Old);
    let [confirm, cancel] = EVENTS.map(|event| send(event, Manner::Plain));
    let case = |name, acts: &[Act], mail: usize| Case {
        name,
        acts: acts.to_vec(),
        booking: ["pending", "confirmed", "cancelled"][mail],
        mail,
    };
    let rotation = [
        Act::Trust("a new key is added", &[Key::Old, Key::New]),
        Act::Send(CONFIRM, Manner::Plain, Key::New),
        Act::Trust("the old key is retired", &[Key::New]),
        send(CANCEL, Manner::Plain),
    ];
    let mut rng = Rng::with_seed(seed);
    let mut mixture = vec![confirm, cancel];
    mixture.extend([Some(confirm), Some(cancel), None][rng.usize(..3)]);
    rng.shuffle(&mut mixture);
    vec![
        case("valid", &[confirm], 1),
        case("duplicate", &[confirm, confirm, cancel], 2),
        case("tampered", &[send(CONFIRM, Manner::Tampered)], 0),
        case("unsigned", &[send(CONFIRM, Manner::Unsigned)], 0),
        case("stale", &[send(CONFIRM, Manner::Stale)], 0),
        case("reorder", &[cancel, confirm], 2),
        case("failure", &[Act::Troubled(CONFIRM, Trouble::FailsBeforeCommit), confirm], 1),
        case("stop", &[Act::Troubled(CONFIRM, Trouble::StopsBeforeReply), confirm], 1),
        case("timeout", &[Act::Troubled(CONFIRM, Trouble::OutlastsSender), confirm, Act::Finish], 1),
        case("rotation", &rotation, 1),
        case(EXPIRED, &[confirm, Act::Prune, confirm], 1),
        case("mixture", &mixture, 2),
    ]
}

impl Case {
    /// Why the effect of this name is off, judged by what the case does.
    pub fn diagnosis(&self, effect: &str) -> (Kind, Advice) {
        match self.acts[0] {
            Act::Send(_, Manner::Stale, _) => (Kind::StaleAccepted, diagnosis::NO_FRESHNESS),
            Act::Send(_, Manner::Tampered | Manner::Unsigned, _) | Act::Trust(..) => {
                (Kind::ForgeryAccepted, diagnosis::NO_VERIFICATION)
            }
            Act::Troubled(_, Trouble::FailsBeforeCommit) => (Kind::Doubled, diagnosis::EFFECT_BEFORE_FAILURE),
            _ if effect == "mail" => (Kind::Doubled, diagnosis::NO_DEDUPE),
            _ => (Kind::WrongOrder, diagnosis::LAST_WRITE_WINS),
        }
    }
}
