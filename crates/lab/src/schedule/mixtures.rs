//! The whole story under several faults at once, as the seed has it.

use fastrand::Rng;

use super::{Cast, Fault, Manner, Scenario, Schedule, Step, catalogue::Means};

pub const COUNT: usize = 16;

pub fn name(number: usize) -> String {
    format!("mixture-{number}")
}

pub fn plan(cast: &Cast, means: &Means, seed: u64) -> Vec<Scenario> {
    let mut parent = Rng::with_seed(seed);
    (1..=COUNT)
        .map(|number| Scenario { name: name(number), schedule: mixture(cast, means, &mut parent.fork()) })
        .collect()
}

fn mixture(cast: &Cast, means: &Means, rng: &mut Rng) -> Schedule {
    let mut order: Vec<_> = (0..cast.events).collect();
    for _ in 0..rng.usize(..3) {
        let mut swapped = order.clone();
        swapped.swap(rng.usize(..cast.events), rng.usize(..cast.events));
        if cast.allows(&swapped) {
            order = swapped;
        }
    }
    // One heavy fault at most, so that a mixture can share its kill or its outage with the catalogue's trials.
    let heavy_at = rng.usize(..order.len());
    let mut steps = Vec::new();
    for (at, &event) in order.iter().enumerate() {
        if rng.u8(..5) == 0 && means.is_signed {
            let forgeries = [Manner::Unsigned, Manner::WrongKey, Manner::Tampered, Manner::Stale];
            steps.push(Step::one(forgeries[rng.usize(..3 + usize::from(means.signs_time))], event));
        }
        let heavy = if at == heavy_at { heavy(event, means, rng) } else { None };
        steps.extend(heavy.unwrap_or_else(|| vec![light(event, means, rng)]));
        if rng.u8(..3) == 0 {
            steps.push(Step::plain(order[rng.usize(..=at)]));
        }
    }
    Schedule(steps)
}

fn light(event: usize, means: &Means, rng: &mut Rng) -> Step {
    match rng.u8(..6) {
        0 => Step::one(Manner::LostReply, event),
        1 | 2 => Step::race(&vec![event; rng.usize(2..=3)]),
        3 if means.is_json[event] => Step::one(Manner::Respaced, event),
        _ => Step::plain(event),
    }
}

fn heavy(event: usize, means: &Means, rng: &mut Rng) -> Option<Vec<Step>> {
    let (mails, kills) = (means.mails[event], means.can_kill);
    Some(match rng.u8(..9) {
        0 if mails => vec![Step::mail(Fault::Fail, &[event], false)],
        1 if mails => vec![Step::mail(Fault::Hold, &[event, event], false)],
        2 if mails && kills => vec![Step::mail(Fault::Hold, &[event], true)],
        3 if kills => vec![light(event, means, rng), Step::Kill],
        4 if kills => vec![light(event, means, rng), Step::Restart],
        _ => return None,
    })
}
