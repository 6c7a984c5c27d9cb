//! Keeps a log readable: every event shows while they are few, and a flood shows as a count.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;

const LINES_A_SECOND: u64 = 5;

#[derive(Debug, Default)]
pub struct Throttle {
    second: AtomicI64,
    seen: AtomicU64,
}

impl Throttle {
    pub const fn new() -> Self {
        Self { second: AtomicI64::new(0), seen: AtomicU64::new(0) }
    }

    /// Runs `log` if this second has room, telling it how many lines were left out before it, if any.
    pub fn admit(&self, now: Timestamp, log: impl FnOnce(Option<u64>)) {
        let second = now.as_second();
        if self.second.load(Relaxed) != second && self.second.swap(second, Relaxed) != second {
            let omitted = self.seen.swap(1, Relaxed).saturating_sub(LINES_A_SECOND);
            log((omitted > 0).then_some(omitted));
        } else if self.seen.fetch_add(1, Relaxed) < LINES_A_SECOND {
            log(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_becomes_a_count() {
        let throttle = Throttle::new();
        let mut lines = Vec::new();
        for second in [7; 100].into_iter().chain([9]) {
            throttle.admit(Timestamp::constant(second, 0), |omitted| lines.push(omitted));
        }
        assert_eq!(lines, [None, None, None, None, None, Some(95)]);
    }
}
