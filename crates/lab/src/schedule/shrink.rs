//! Simpler schedules that may show the same finding.

use super::{Cast, Manner, Schedule, Step};

const MAX_CANDIDATES: usize = 24;

/// Lightest first. Each is lighter than `schedule`, has some of its faults and no others, and keeps to the story's
/// rules of order.
pub fn candidates(schedule: &Schedule, cast: &Cast) -> Vec<Schedule> {
    let mut all: Vec<_> = with_one_fault(schedule, cast)
        .chain(without_a_part(schedule))
        .chain(with_a_step_eased(schedule))
        .collect();
    let faults = schedule.implied_traits(cast);
    all.retain(|candidate| {
        candidate.weight() < schedule.weight()
            && candidate.sendings().next().is_some()
            && !candidate.traits(cast).is_empty()
            && candidate.traits(cast).is_subset(&faults)
            && (cast.allows(&candidate.first_copies()) || !cast.allows(&schedule.first_copies()))
    });
    all.sort_by_cached_key(|candidate| (candidate.weight(), candidate.first_copies(), candidate.text(cast)));
    all.dedup();
    all.truncate(MAX_CANDIDATES);
    all
}

/// The long jumps: all steps but one made plain.
fn with_one_fault(schedule: &Schedule, cast: &Cast) -> impl Iterator<Item = Schedule> {
    let only_disorder = Schedule::clean(schedule.first_copies());
    let single_steps = schedule.0.iter().enumerate().filter_map(|(at, step)| {
        let part = schedule.0[..=at].iter().rev().find_map(|step| step.sendings().first())?.part;
        let lead = step.sendings().is_empty().then(|| Step::plain(part));
        Some(Schedule::reaching(part.min(cast.events), lead.into_iter().chain([step.clone()])))
    });
    single_steps.chain([only_disorder])
}

fn without_a_part(schedule: &Schedule) -> impl Iterator<Item = Schedule> {
    schedule.sendings().map(|dropped| {
        let steps = schedule.0.iter().cloned().filter_map(|mut step| match &mut step {
            Step::Send(sendings) | Step::Mail { sendings, .. } => {
                sendings.retain(|sending| sending.part != dropped.part);
                (!sendings.is_empty()).then_some(step)
            }
            _ => Some(step),
        });
        Schedule(steps.collect())
    })
}

fn with_a_step_eased(schedule: &Schedule) -> impl Iterator<Item = Schedule> {
    schedule.0.iter().enumerate().flat_map(move |(at, step)| {
        easier(step)
            .into_iter()
            .map(move |steps| Schedule([&schedule.0[..at], &steps, &schedule.0[at + 1..]].concat()))
    })
}

/// What may stand in for a step.
fn easier(step: &Step) -> Vec<Vec<Step>> {
    let sendings = step.sendings();
    let mut ways = vec![Vec::new(), sendings.iter().map(|&sending| Step::Send(vec![sending])).collect()];
    match *step {
        Step::Mail { kill: true, .. } => ways.push(vec![Step::Send(sendings.to_vec()), Step::Kill]),
        Step::Send(_) if sendings.len() > 1 => ways.push(vec![Step::Send(sendings[1..].to_vec())]),
        Step::Send(_) => {
            let (part, manner) = (sendings[0].part, sendings[0].manner);
            ways.extend(manner.is_genuine().then(|| vec![Step::plain(part)]));
            ways.extend(
                matches!(manner, Manner::LostReply | Manner::Timeout).then(|| vec![Step::plain(part); 2]),
            );
        }
        _ => {}
    }
    ways
}
