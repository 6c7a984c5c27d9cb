//! Work that one node does at a time, and which node that is.

use std::{collections::BTreeMap, fmt};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Duty<'a> {
    Destination(&'a str),
    Projection(&'a str),
    Outbox(&'a str),
    /// What concerns the store as a whole, such as its alerts.
    Housekeeping,
}

impl<'a> Duty<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Destination(name) | Self::Projection(name) | Self::Outbox(name) => name,
            Self::Housekeeping => "store",
        }
    }
}

impl fmt::Display for Duty<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Destination(name) => write!(formatter, "destination {name}"),
            Self::Projection(name) => write!(formatter, "projection {name}"),
            Self::Outbox(name) => write!(formatter, "outbox {name}"),
            Self::Housekeeping => formatter.write_str("housekeeping"),
        }
    }
}

/// Gives each duty to one of the nodes that offer to do it: evenly, and where it is now if that is fair.
/// Every node works it out from the same rows, and so needs no leader.
pub fn assign<'a>(
    offers: &'a BTreeMap<String, Vec<String>>,
    holders: &BTreeMap<String, String>,
) -> BTreeMap<&'a str, &'a str> {
    let mut willing = BTreeMap::<&str, Vec<&str>>::new();
    for (node, duties) in offers {
        duties.iter().for_each(|duty| willing.entry(duty).or_default().push(node));
    }
    let (mut assigned, mut loads) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
    for (&duty, nodes) in &willing {
        if let Some(&holder) =
            nodes.iter().find(|&&node| holders.get(duty).is_some_and(|holder| holder == node))
        {
            assigned.insert(duty, holder);
            *loads.entry(holder).or_default() += 1;
        }
    }
    // Free duties first, since they may even things out with no move at all.
    let (held, free): (Vec<_>, Vec<_>) = willing.iter().partition(|(duty, _)| assigned.contains_key(**duty));
    for (&duty, nodes) in free.into_iter().chain(held) {
        let load = |node: &str| loads.get(node).copied().unwrap_or(0);
        let idlest = nodes.iter().copied().min_by_key(|node| load(node)).expect("someone offered");
        if assigned.get(duty).is_none_or(|holder| load(holder) > load(idlest) + 1) {
            *loads.entry(idlest).or_default() += 1;
            assigned
                .insert(duty, idlest)
                .into_iter()
                .for_each(|holder| *loads.entry(holder).or_default() -= 1);
        }
    }
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_any_start_the_shares_become_even_and_then_nothing_moves() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (nodes, duties) =
                (rng.usize(1..6), Vec::from_iter((0..rng.usize(1..12)).map(|n| n.to_string())));
            let offers = BTreeMap::from_iter((0..nodes).map(|node| (node.to_string(), duties.clone())));
            // Some holders are dead.
            let mut holders = BTreeMap::from_iter(
                duties.iter().map(|duty| (duty.clone(), rng.usize(..=nodes).to_string())),
            );
            let next = |holders: &_| {
                BTreeMap::from_iter(
                    assign(&offers, holders)
                        .into_iter()
                        .map(|(duty, node)| (duty.to_owned(), node.to_owned())),
                )
            };
            for _ in 0..3 {
                holders = next(&holders);
            }
            let loads = offers.keys().map(|node| holders.values().filter(|holder| *holder == node).count());
            assert!(loads.clone().max() <= loads.min().map(|least| least + 1));
            assert_eq!((next(&holders), holders.len()), (holders, duties.len()));
        }
    }
}
