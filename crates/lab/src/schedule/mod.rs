//! What a trial does, as data. Nothing here does I/O, and all of it follows from the story and the seed.

pub mod catalogue;
pub mod mixtures;
pub mod shrink;
#[cfg(test)]
mod tests;
mod text;

use std::{collections::BTreeSet, time::Duration};

pub use text::check_name;

/// The parts of a story, by index: its events in their true order, then the app's own requests.
#[derive(Debug, Clone, Default)]
pub struct Cast {
    pub names: Vec<String>,
    pub events: usize,
    /// For each event, those that it may never overtake. For each request, those that it races.
    pub after: Vec<Vec<usize>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    Plain,
    /// The sender never hears the reply, and so tries again.
    LostReply,
    /// The sender hangs up while the handler runs, and tries again.
    Timeout,
    Respaced,
    Unsigned,
    WrongKey,
    Tampered,
    Stale,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sending {
    pub part: usize,
    pub manner: Manner,
}

/// What the mailbox does with a trial's messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    Fail,
    /// It neither accepts nor answers yet.
    Hold,
    /// It accepts, and does not answer yet.
    Stall,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Step {
    /// Several are released together.
    Send(Vec<Sending>),
    /// With `kill`, the consumer dies while the fault lasts.
    Mail {
        fault: Fault,
        sendings: Vec<Sending>,
        kill: bool,
    },
    /// At once after the step before.
    Kill,
    /// Once the consumer is idle.
    Restart,
    Wait(Duration),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Schedule(pub Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scenario {
    pub name: String,
    pub schedule: Schedule,
}

/// A way in which a schedule departs from the clean story.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trait {
    Repeat,
    Race,
    Disorder,
    Request,
    Timeout,
    Respaced,
    Forged,
    Stale,
    Wait,
    Fail,
    Hold,
    Restart,
    Kill,
}

impl Cast {
    pub fn is_event(&self, part: usize) -> bool {
        part < self.events
    }

    /// Whether no event in `order` comes without, or ahead of, one that must precede it.
    pub fn allows(&self, order: &[usize]) -> bool {
        let is_in_place = |(at, &part): (usize, &usize)| {
            !self.is_event(part) || self.after[part].iter().all(|earlier| order[..at].contains(earlier))
        };
        order.iter().enumerate().all(is_in_place)
    }
}

impl Manner {
    /// Whether a right consumer acts on it.
    pub fn is_genuine(self) -> bool {
        matches!(self, Self::Plain | Self::LostReply | Self::Timeout | Self::Respaced)
    }

    pub fn of(self, part: usize) -> Sending {
        Sending { part, manner: self }
    }
}

impl Step {
    pub fn plain(part: usize) -> Self {
        Self::one(Manner::Plain, part)
    }

    pub fn one(manner: Manner, part: usize) -> Self {
        Self::Send(vec![manner.of(part)])
    }

    pub fn race(parts: &[usize]) -> Self {
        Self::Send(parts.iter().map(|&part| Manner::Plain.of(part)).collect())
    }

    pub fn mail(fault: Fault, parts: &[usize], kill: bool) -> Self {
        Self::Mail { fault, sendings: parts.iter().map(|&part| Manner::Plain.of(part)).collect(), kill }
    }

    pub fn sendings(&self) -> &[Sending] {
        match self {
            Self::Send(sendings) | Self::Mail { sendings, .. } => sendings,
            _ => &[],
        }
    }

    pub fn stops_consumer(&self) -> bool {
        matches!(self, Self::Kill | Self::Restart | Self::Mail { kill: true, .. })
    }
}

impl Schedule {
    pub fn clean(order: impl IntoIterator<Item = usize>) -> Self {
        Self(order.into_iter().map(Step::plain).collect())
    }

    /// The story up to `part`, cleanly, and then `steps`.
    pub fn reaching(part: usize, steps: impl IntoIterator<Item = Step>) -> Self {
        Self((0..part).map(Step::plain).chain(steps).collect())
    }

    pub fn sendings(&self) -> impl Iterator<Item = &Sending> {
        self.0.iter().flat_map(Step::sendings)
    }

    /// The parts that are truly sent, in the order of their first copies.
    pub fn first_copies(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let genuine = self.sendings().filter(|sending| sending.manner.is_genuine());
        genuine.map(|sending| sending.part).filter(|&part| seen.insert(part)).collect()
    }

    /// The clean deliveries whose effects this schedule may end with. The first is the story's own order; a
    /// request of the app's may as rightly come just before any event that it races.
    pub fn references(&self, cast: &Cast) -> Vec<Vec<usize>> {
        let mut usual = self.first_copies();
        usual.sort_unstable();
        let mut orders = vec![usual.clone()];
        for &request in usual.iter().filter(|&&part| !cast.is_event(part)) {
            for rival in
                cast.after[request].iter().filter_map(|rival| usual.iter().position(|part| part == rival))
            {
                let mut order: Vec<_> = usual.iter().copied().filter(|&part| part != request).collect();
                order.insert(rival, request);
                orders.push(order);
            }
        }
        orders
    }

    pub fn traits(&self, cast: &Cast) -> BTreeSet<Trait> {
        let (mut traits, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for step in &self.0 {
            traits.extend(match step {
                Step::Send(_) => None,
                Step::Mail { fault: Fault::Fail, .. } => Some(Trait::Fail),
                Step::Mail { .. } => Some(Trait::Hold),
                Step::Kill => Some(Trait::Kill),
                Step::Restart => Some(Trait::Restart),
                Step::Wait(_) => Some(Trait::Wait),
            });
            traits.extend(matches!(step, Step::Mail { kill: true, .. }).then_some(Trait::Kill));
            traits.extend((step.sendings().len() > 1).then_some(Trait::Race));
            let mut new_events = 0;
            for &Sending { part, manner } in step.sendings() {
                traits.extend(match manner {
                    Manner::Plain => &[][..],
                    Manner::LostReply => &[Trait::Repeat],
                    Manner::Timeout => &[Trait::Repeat, Trait::Race, Trait::Timeout],
                    Manner::Respaced => &[Trait::Respaced],
                    Manner::Stale => &[Trait::Stale],
                    Manner::Unsigned | Manner::WrongKey | Manner::Tampered => &[Trait::Forged],
                });
                if !cast.is_event(part) {
                    traits.insert(Trait::Request);
                } else if manner.is_genuine() && !seen.insert(part) {
                    traits.insert(Trait::Repeat);
                } else if manner.is_genuine() {
                    new_events += 1;
                    traits.extend((new_events > 1 || seen.last() != Some(&part)).then_some(Trait::Disorder));
                }
            }
        }
        traits
    }

    /// Its traits, and those that they bring with them.
    pub fn implied_traits(&self, cast: &Cast) -> BTreeSet<Trait> {
        let implied = self.traits(cast).into_iter().flat_map(|fault| match fault {
            Trait::Kill => vec![fault, Trait::Restart, Trait::Repeat],
            Trait::Fail => vec![fault, Trait::Repeat],
            _ => vec![fault],
        });
        implied.collect()
    }

    /// Less is easier to read.
    pub fn weight(&self) -> usize {
        let of_sending = |sending: &Sending| match sending.manner {
            Manner::Plain => 2,
            Manner::Timeout => 6,
            Manner::LostReply => 5,
            _ => 3,
        };
        let of_step = |step: &Step| match step {
            Step::Send(sendings) => usize::from(sendings.len() > 1),
            Step::Mail { kill: true, .. } => 4,
            _ => 2,
        };
        self.sendings().map(of_sending).chain(self.0.iter().map(of_step)).sum()
    }
}
