//! What kind of fault a trial shows, where it went wrong, and what usually mends that.

use super::{
    judge::{Deviation, Judge, Mismatch},
    trial::Trial,
};
use crate::{
    report::{Actor, Kind, Novelty, Outcome, Record, Signature},
    schedule::Trait,
};

pub struct Advice {
    pub cause: &'static str,
    pub mend: &'static str,
}

const fn advice(cause: &'static str, mend: &'static str) -> Advice {
    Advice { cause, mend }
}

const INBOX: &str = "Insert the event's id into a table with a unique key, in the same transaction as the effect. If it is there already, do nothing and answer 200.";
const OUTBOX: &str = "Commit the id and the effect together. Write messages to an outbox in that transaction, or send them with an idempotency key before it commits.";
const ONE_FACT: &str = "Give the effect a unique key of its own, such as the payment's id, so that whichever comes second changes nothing.";

pub const NO_DEDUPE: Advice = advice("Nothing stops a second copy of the event from being applied.", INBOX);
pub const EFFECT_BEFORE_FAILURE: Advice =
    advice("Part of the work is done before the handler fails or dies, and the retry does it again.", OUTBOX);
pub const NO_VERIFICATION: Advice = advice(
    "The signature is not checked, or the handler goes on when the check fails or the header is absent.",
    "Verify the raw body with the provider's SDK before anything else, and stop on any failure.",
);
pub const NO_FRESHNESS: Advice = advice(
    "The signed time is not checked, so a captured request can be replayed at any time.",
    "Refuse a signed time more than five minutes from now. The providers' SDKs do, unless their tolerance is turned off.",
);
pub const LAST_WRITE_WINS: Advice = advice(
    "The outcome depends on the order of arrival, which providers do not promise.",
    "Apply an event only if it is newer than what is stored, keep an early one until its turn, or fetch the object's current state. If the effect may rightly differ, give it order = \"any\".",
);
pub const OBJECT_DEDUPE: Advice = advice(
    "The last event has an effect when it comes alone, and none in its place. The consumer deduplicates on the object's id, or takes the event for outdated, as when two have the same time.",
    "Deduplicate on the event's id, and break a tie of times by fetching the object. If both events rightly stand for one fact, say so with `expect`.",
);

pub fn kind(trial: &Trial, mismatch: &Mismatch, judge: &Judge) -> Kind {
    let (is_less, is_more) = (mismatch.deviation == Deviation::Less, mismatch.deviation == Deviation::More);
    let genuine = trial.schedule.first_copies();
    // A forgery whose genuine twin is sent too can show only by adding to it.
    let stands_alone =
        trial.schedule.sendings().any(|it| !it.manner.is_genuine() && !genuine.contains(&it.part));
    let is_untouched =
        judge.after(&[]).is_some_and(|values| values[mismatch.effect] == trial.observed[mismatch.effect]);
    let is_interrupted = trial.has(Trait::Fail) || trial.stops_consumer();
    match () {
        () if trial.has(Trait::Forged) && (stands_alone || !is_less) => Kind::ForgeryAccepted,
        () if trial.has(Trait::Stale) && (stands_alone || !is_less) => Kind::StaleAccepted,
        () if trial.has(Trait::Respaced) && is_less => Kind::ValidRefused,
        () if trial.has(Trait::Fail) && is_less && !was_retried(trial) => Kind::HiddenFailure,
        () if trial.has(Trait::Disorder) && !is_interrupted && !(is_more && trial.has(Trait::Race)) => {
            Kind::WrongOrder
        }
        () if !is_less && (!trial.has(Trait::Kill) || is_more || was_retried(trial)) => Kind::Doubled,
        // A late copy has put its own value back.
        () if trial.has(Trait::Repeat)
            && !is_interrupted
            && !is_untouched
            && !judge.lab.effects[mismatch.effect].is_count =>
        {
            Kind::Doubled
        }
        () => Kind::Lost,
    }
}

fn was_retried(trial: &Trial) -> bool {
    trial.records.borrow().iter().any(|it| it.novelty.is_some() && it.result != Outcome::Acknowledged)
}

pub fn advise(kind: Kind, trial: &Trial, judge: &Judge) -> Advice {
    let has = |fault| trial.has(fault);
    let is_refused = trial.unacknowledged(&judge.lab.story.cast).is_some();
    match kind {
        Kind::ForgeryAccepted => NO_VERIFICATION,
        Kind::StaleAccepted => NO_FRESHNESS,
        Kind::WrongOrder => LAST_WRITE_WINS,
        Kind::ValidRefused => advice(
            "The signature is checked against JSON that was parsed and written again, not against the bytes that arrived.",
            "Verify the raw request body, before any JSON middleware reads it.",
        ),
        Kind::HiddenFailure => advice(
            "The handler answered 2xx though its message failed, so the sender will never try again, and the consumer did not while the lab waited.",
            "Answer 5xx when any part fails, or write the message to an outbox that is retried. If it is retried, but only after more than DEADLINE, this is no bug: set `deadline` above that wait.",
        ),
        Kind::Doubled if has(Trait::Request) => {
            advice("The webhook and the app's own route each do the work.", ONE_FACT)
        }
        Kind::Doubled if has(Trait::Disorder) || trial.traits.is_empty() => {
            advice("Two events tell of one fact, and each brings the effect about.", ONE_FACT)
        }
        Kind::Doubled if has(Trait::Wait) => advice(
            "The record of the event expires while a copy may still come.",
            "This needs a retention policy: keep ids for as long as the provider may retry or an operator may resend.",
        ),
        Kind::Doubled if has(Trait::Fail) || (has(Trait::Kill) && !has(Trait::Repeat)) => {
            EFFECT_BEFORE_FAILURE
        }
        Kind::Doubled if trial.stops_consumer() => {
            advice("The ids of handled events are kept in memory, and a restart forgets them.", INBOX)
        }
        Kind::Doubled if has(Trait::Race) => advice(
            "The handler looks for the id, does the work, and records the id last. A copy that comes meanwhile finds nothing.",
            INBOX,
        ),
        Kind::Doubled => NO_DEDUPE,
        Kind::Lost if is_refused => advice(
            "The consumer went on refusing a valid event until the sender gave up. It may still count the first attempt as running.",
            "Release the claim on an event when its attempt fails or dies. If it is a lease of more than a minute, this is no bug: set `deadline` above it.",
        ),
        Kind::Lost if has(Trait::Forged) || has(Trait::Stale) => advice(
            "A refused request used up the event's id, so the genuine event was taken for a copy.",
            "Verify the signature before anything is recorded.",
        ),
        Kind::Lost if (has(Trait::Fail) || has(Trait::Kill)) && was_retried(trial) => advice(
            "The event is marked as handled before its work is done, so the retry is taken for a copy.",
            OUTBOX,
        ),
        Kind::Lost if trial.stops_consumer() => advice(
            "The handler answers 2xx and then works from memory, so a crash loses what it has acknowledged.",
            "Store the event before answering, and have a worker take it from there. If a worker does resume, but only after more than DEADLINE, this is no bug: set `deadline` above that wait.",
        ),
        Kind::Lost if trial.traits.is_empty() => advice(
            "The story, delivered cleanly, does not leave what `expect` says. A later event may be taken for a copy of an earlier one.",
            "Deduplicate on the event's id and not the object's, or correct `expect`.",
        ),
        Kind::Lost => advice("Each copy left the work to the other, or one undid it.", INBOX),
    }
}

/// The index in a trial's timeline.
pub fn wrong_step(kind: Kind, timeline: &[Record]) -> Option<usize> {
    let first = |test: &dyn Fn(&Record) -> bool| timeline.iter().position(test);
    let last_sent = timeline.iter().rposition(|it| it.actor == Actor::Sender);
    let last_copy = timeline.iter().rposition(|it| it.novelty == Some(Novelty::Duplicate));
    let found = match kind {
        Kind::ForgeryAccepted | Kind::StaleAccepted => {
            first(&|it| it.signature.is_some_and(|state| state != Signature::Valid))
        }
        Kind::ValidRefused => first(&|it| it.step.starts_with("respaced ")),
        Kind::Doubled => {
            first(&|it| it.novelty == Some(Novelty::Duplicate) && it.result != Outcome::NoConnection)
        }
        Kind::Lost => last_copy.or_else(|| first(&|it| it.result == Outcome::Killed)),
        Kind::HiddenFailure | Kind::WrongOrder => None,
    };
    found.or(last_sent)
}
