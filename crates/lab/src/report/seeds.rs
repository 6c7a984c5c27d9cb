//! What several seeds agree on, and what they do not.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Kind, Report};

#[derive(Debug, Serialize)]
pub struct Occurrence {
    pub kind: Kind,
    pub effect: String,
    pub scenario: String,
    /// The seeds that showed it, and how many ran.
    pub seeds: Vec<u64>,
    pub of: usize,
    /// Each value that was observed.
    pub observed: Vec<String>,
    pub varies: bool,
}

pub fn across_seeds(reports: &[Report]) -> Vec<Occurrence> {
    let mut all = BTreeMap::new();
    for (report, finding) in
        reports.iter().flat_map(|report| report.findings.iter().map(move |it| (report, it)))
    {
        // A lab file's finding is the same one, whichever scenario came to prove it.
        let case = report.config.test_data.then_some(&finding.scenario);
        let occurrence = all.entry((finding.kind, &finding.effect, case)).or_insert_with(|| Occurrence {
            kind: finding.kind,
            effect: finding.effect.clone(),
            scenario: finding.scenario.clone(),
            seeds: Vec::new(),
            of: reports.len(),
            observed: Vec::new(),
            varies: false,
        });
        occurrence.seeds.push(report.seed);
        occurrence.seeds.dedup();
        if !occurrence.observed.contains(&finding.observed.to_string()) {
            occurrence.observed.push(finding.observed.to_string());
        }
        occurrence.varies = occurrence.seeds.len() < occurrence.of || occurrence.observed.len() > 1;
    }
    all.into_values().collect()
}
