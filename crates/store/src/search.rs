//! Finding the latest events of a type or a source, in a time that does not grow with the log.

use std::ops::Range;

use onceward_core::{Position, trace::TraceEntry};

use crate::{Store, StoreError};

/// The table `kinds` has rows for each whole block of this many positions.
const BLOCK: u64 = 1024;

/// `None` stands for any.
#[derive(Debug, Clone, Default)]
pub struct Kind {
    pub name: Option<String>,
    pub source: Option<String>,
}

/// The positions of the blocks that become whole as the log grows from `before` to `after`.
pub(crate) fn completed(before: Position, after: Position) -> Option<Range<Position>> {
    let [start, end] = [before, after].map(|head| (head + 1) / BLOCK * BLOCK);
    (start < end).then_some(start..end)
}

impl dyn Store {
    /// The first arrivals of up to `limit` events below `before`, the latest first.
    pub async fn latest(
        &self,
        kind: Kind,
        before: Position,
        limit: usize,
    ) -> Result<Vec<TraceEntry>, StoreError> {
        let end = before.min(self.feed().head() + 1);
        if kind.name.is_none() && kind.source.is_none() {
            return self
                .arrivals_at(Vec::from_iter(end.saturating_sub(limit as u64).max(1)..end), kind)
                .await;
        }
        let unlisted = ((self.feed().head() + 1) / BLOCK * BLOCK).min(end);
        let (mut found, mut below) =
            (self.arrivals_at(Vec::from_iter(unlisted..end), kind.clone()).await?, unlisted);
        while found.len() < limit && below > 1 {
            let mut positions = self.positions_of(kind.clone(), (below - 1) / BLOCK).await?;
            let Some(block) = positions.first().map(|position| position / BLOCK) else { break };
            positions.retain(|&position| position < below);
            positions.sort_unstable_by(|one, other| other.cmp(one));
            positions.truncate(limit - found.len());
            found.extend(self.arrivals_at(positions, Kind::default()).await?);
            below = block * BLOCK;
        }
        found.truncate(limit);
        Ok(found)
    }
}
