//! The one bug that a clean run has too: deduplicating on the object, so that its later events do nothing.
//!
//! From outside this looks like two events that rightly stand for one fact. What tells them apart is whether the
//! later event, sent alone, does something that the earlier ones do not.

use serde_json::Value;

use super::{judge::Judge, trial::Trial};
use crate::{file::Source, identity::without_event_ids, mailbox::Mailbox, schedule::Cast};

/// An event that has an effect alone and none in its place.
pub struct Swallowed<'a> {
    pub event: usize,
    pub trial: &'a Trial,
    /// Each effect that it has alone, and what the story should have left. Empty if it may be one fact told twice.
    pub effects: Vec<(usize, Value)>,
}

/// Each later event alone, and then ahead of the rest.
pub fn probes(cast: &Cast) -> Vec<Vec<usize>> {
    let movable = (1..cast.events).filter(|&event| cast.allows(&[event]));
    movable.flat_map(|event| [vec![event], ahead(event)]).collect()
}

fn ahead(event: usize) -> Vec<usize> {
    std::iter::once(event).chain(0..event).collect()
}

pub fn swallowed<'a>(judge: &Judge<'a>, mailbox: &Mailbox) -> Option<Swallowed<'a>> {
    let all = (1..judge.lab.story.cast.events).filter_map(|event| examine(event, judge, mailbox));
    all.min_by_key(|swallowed| swallowed.effects.is_empty())
}

fn examine<'a>(event: usize, judge: &Judge<'a>, mailbox: &Mailbox) -> Option<Swallowed<'a>> {
    let (settings, parts) = (&judge.lab.effects, judge.lab.story.cast.names.len());
    let (untouched, before, alone) = (judge.after(&[])?, judge.after_prefix(event)?, judge.after(&[event])?);
    let differences = |one, other| judge.differences(Some(one), Some(other));
    let first_wins = differences(before, judge.after_prefix(event + 1)?).is_empty()
        && differences(alone, judge.after(&ahead(event))?).is_empty();
    // An `expect` is the user's word on what is right, and is checked by itself.
    let mut own = differences(untouched, alone);
    own.retain(|&effect| settings[effect].expect.is_none() && !settings[effect].any_order);
    if !first_wins || own.is_empty() {
        return None;
    }
    let blurred = |text: String| without_event_ids(&text, parts);
    let mail = |trial: &Trial| mailbox.contents(trial.index).into_iter().map(blurred).collect::<Vec<_>>();
    let earlier = judge.twins(&Vec::from_iter(0..event));
    let has_other_mail = settings.iter().all(|effect| effect.expect.is_none())
        && earlier.iter().all(|twin| mail(twin) == mail(earlier[0]))
        && mail(judge.twins(&[event])[0]) != mail(earlier[0]);
    let is_distinct = |&effect: &usize| {
        blurred(alone[effect].to_string()) != blurred(before[effect].to_string())
            || (matches!(settings[effect].source, Source::Mailbox) && has_other_mail)
    };
    if !own.iter().any(is_distinct) {
        let is_vouched_for = settings.iter().any(|effect| effect.expect.is_some());
        own.clear();
        if is_vouched_for {
            return None;
        }
    }
    let due = |effect: usize| match [before, alone, untouched].map(|values| values[effect].as_i64()) {
        [Some(before), Some(alone), Some(untouched)] if settings[effect].is_count => {
            (before + alone - untouched).into()
        }
        _ => alone[effect].clone(),
    };
    let effects =
        own.into_iter().map(|effect| (effect, due(effect))).filter(|(effect, due)| *due != before[*effect]);
    Some(Swallowed { event, trial: judge.twins(&Vec::from_iter(0..=event))[0], effects: effects.collect() })
}
