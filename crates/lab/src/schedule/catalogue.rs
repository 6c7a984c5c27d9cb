//! The bugs that consumers are known to have, each with the smallest schedules that show it.

use std::time::Duration;

use super::{Cast, Fault, Manner, Scenario, Schedule, Step};

/// What the clean run and the lab file allow.
#[derive(Debug, Clone, Default)]
pub struct Means {
    /// For each event, whether it changes an effect, and whether it sends a message.
    pub shows: Vec<bool>,
    pub mails: Vec<bool>,
    /// For each event, whether its handler runs long enough to hang up on.
    pub is_slow: Vec<bool>,
    pub is_json: Vec<bool>,
    pub is_signed: bool,
    pub signs_time: bool,
    pub can_kill: bool,
    pub dedupe_wait: Option<Duration>,
}

type Schedules = Result<Vec<Schedule>, &'static str>;
type Entry = (&'static str, fn(&Cast, &Means) -> Schedules);

/// A race is a matter of luck, so each is tried this often.
const RACES: usize = 3;
const NO_MAIL: &str = "no event sends a message to the lab; if the consumer sends mail or calls an API, point it at a [mailbox]";
pub const NO_KILLS: &str = "the lab cannot stop the consumer; set `start` in [consumer]";
const ONE_EVENT: &str = "the story has no two events that may change places; add another event";

pub const CATALOGUE: [Entry; 16] = [
    ("duplicate", |cast, _| {
        let at_once = each(cast, |event| vec![Step::plain(event); 2]);
        let late = (1..cast.events).map(|event| Schedule::reaching(cast.events, [Step::plain(event - 1)]));
        Ok(at_once.into_iter().chain(late).collect())
    }),
    ("lost-reply", |cast, _| Ok(each(cast, |event| vec![Step::one(Manner::LostReply, event)]))),
    ("race", |cast, _| {
        Ok([2, 2, 4]
            .into_iter()
            .flat_map(|copies| each(cast, |event| vec![Step::race(&vec![event; copies])]))
            .collect())
    }),
    ("reorder", |cast, _| {
        let swaps = neighbours(cast)
            .map(|event| Schedule::reaching(event, [Step::plain(event + 1), Step::plain(event)]));
        let backwards = Schedule::clean((0..cast.events).rev());
        let backwards = (cast.events > 2 && cast.allows(&backwards.first_copies())).then_some(backwards);
        some(swaps.chain(backwards), ONE_EVENT)
    }),
    ("race-events", |cast, _| {
        let races =
            neighbours(cast).map(|event| Schedule::reaching(event, [Step::race(&[event, event + 1])]));
        some(races.flat_map(|race| vec![race; RACES]), ONE_EVENT)
    }),
    ("race-request", |cast, means| {
        let rivals = (cast.events..cast.names.len())
            .flat_map(|request| cast.after[request].iter().map(move |&event| (event, request)));
        let races = rivals.flat_map(|(event, request)| {
            let held =
                [[event, request], [request, event]].map(|parts| Step::mail(Fault::Hold, &parts, false));
            let steps = [[event, request], [request, event]]
                .into_iter()
                .flat_map(|parts| vec![Step::race(&parts); RACES]);
            steps
                .chain(held.into_iter().filter(move |_| means.mails[event]))
                .map(move |step| Schedule::reaching(event, [step]))
        });
        some(races, "the lab file names no route of the app's own; add one under [[requests]]")
    }),
    ("respaced", |cast, means| {
        let events = (0..cast.events).filter(|&event| means.shows[event] && means.is_json[event]);
        some(events.map(|event| alone(Manner::Respaced, event)), "no event with an effect has a JSON body")
    }),
    ("forgery", |_, means| {
        let forgeries = marked(&means.shows).flat_map(|event| {
            // A forgery must not use up the id of the genuine event either.
            let ahead = Schedule::reaching(event, [Step::one(Manner::WrongKey, event), Step::plain(event)]);
            [Manner::Unsigned, Manner::WrongKey, Manner::Tampered]
                .map(|manner| alone(manner, event))
                .into_iter()
                .chain([ahead])
        });
        if means.is_signed {
            Ok(forgeries.collect())
        } else {
            Err("the scheme none has no signature to forge")
        }
    }),
    ("stale", |_, means| {
        let events = marked(&means.shows).filter(|_| means.signs_time);
        some(
            events.map(|event| alone(Manner::Stale, event)),
            "the scheme signs no time, so only a lasting inbox stops a replay",
        )
    }),
    ("expiry", |cast, means| {
        let wait = means.dedupe_wait.ok_or(
            "dedupe records that expire need a retention policy: keep them for as long as the provider may resend; \
             to test it, set `dedupe_wait` in [consumer] to more than their life",
        )?;
        Ok(vec![Schedule::reaching(
            cast.events,
            std::iter::once(Step::Wait(wait)).chain((0..cast.events).map(Step::plain)),
        )])
    }),
    ("timeout", |cast, means| {
        let events = (0..cast.events).filter(|&event| means.mails[event] || means.is_slow[event]);
        some(
            events.map(|event| alone(Manner::Timeout, event)),
            "the handler answers too quickly to hang up on, and sends no message that the mailbox could hold",
        )
    }),
    ("mail-fails", |_, means| mailing(means, |event| Step::mail(Fault::Fail, &[event], false))),
    ("held-race", |_, means| mailing(means, |event| Step::mail(Fault::Hold, &[event, event], false))),
    ("restart", |cast, means| {
        means
            .can_kill
            .then(|| each(cast, |event| vec![Step::plain(event), Step::Restart, Step::plain(event)]))
            .ok_or(NO_KILLS)
    }),
    ("kill", |cast, means| {
        means.can_kill.then(|| each(cast, |event| vec![Step::plain(event), Step::Kill])).ok_or(NO_KILLS)
    }),
    ("held-kill", |_, means| {
        let held = mailing(means, |event| Step::mail(Fault::Hold, &[event], true))?;
        let stalled = mailing(means, |event| Step::mail(Fault::Stall, &[event], true))?;
        means.can_kill.then(|| held.into_iter().chain(stalled.into_iter().take(1)).collect()).ok_or(NO_KILLS)
    }),
];

/// The scenarios that can run, and the name of each that cannot, with the reason.
pub fn plan(cast: &Cast, means: &Means) -> (Vec<Scenario>, Vec<(&'static str, &'static str)>) {
    let (mut scenarios, mut untested) = (Vec::new(), Vec::new());
    for (name, schedules) in CATALOGUE {
        match schedules(cast, means) {
            Ok(all) => {
                scenarios.extend(all.into_iter().map(|schedule| Scenario { name: name.into(), schedule }))
            }
            Err(reason) => untested.push((name, reason)),
        }
    }
    (scenarios, untested)
}

/// A trial ends with the event under test, so that no later one can cover for it.
fn each(cast: &Cast, steps: impl Fn(usize) -> Vec<Step>) -> Vec<Schedule> {
    (0..cast.events).map(|event| Schedule::reaching(event, steps(event))).collect()
}

fn alone(manner: Manner, event: usize) -> Schedule {
    Schedule::reaching(event, [Step::one(manner, event)])
}

fn mailing(means: &Means, step: impl Fn(usize) -> Step) -> Schedules {
    some(marked(&means.mails).map(|event| Schedule::reaching(event, [step(event)])), NO_MAIL)
}

fn marked(marks: &[bool]) -> impl Iterator<Item = usize> {
    (0..marks.len()).filter(|&event| marks[event])
}

/// Each event that the next one may overtake.
fn neighbours(cast: &Cast) -> impl Iterator<Item = usize> {
    (1..cast.events).filter(|&next| !cast.after[next].contains(&(next - 1))).map(|next| next - 1)
}

fn some(schedules: impl Iterator<Item = Schedule>, otherwise: &'static str) -> Schedules {
    Some(schedules.collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or(otherwise)
}
