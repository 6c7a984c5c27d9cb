//! Erasing what events say.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Exactly one of `stream` and `containing` must be given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct EraseOrder {
    pub stream: Option<String>,
    pub containing: Option<String>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Erasure {
    pub events: u64,
    /// Those whose tables may still hold what was erased, until they are rebuilt.
    pub projections: BTreeSet<String>,
    /// Up to 20 ids, types and stream names that hold the text. These are kept.
    pub names: BTreeSet<String>,
    /// What is left to do, to get the old bytes out of the database's files.
    pub last_step: Option<String>,
}
