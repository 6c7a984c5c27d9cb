//! Counts the calls of the recent past, in constant space.

use std::time::Duration;

use jiff::Timestamp;

/// A call is forgotten up to a twentieth of the window early, and never late.
const SLICES: i64 = 20;

#[derive(Debug, Clone, Default)]
pub(super) struct Window([Slice; SLICES as usize]);

#[derive(Debug, Clone, Copy, Default)]
struct Slice {
    number: i64,
    calls: u64,
    failed: u64,
}

fn slice_number(now: Timestamp, window: Duration) -> i64 {
    now.as_microsecond() / (i64::try_from(window.as_micros()).unwrap_or(i64::MAX) / SLICES).max(1)
}

impl Window {
    pub fn add(&mut self, now: Timestamp, window: Duration, has_failed: bool) {
        let number = slice_number(now, window);
        let slice = &mut self.0[number.rem_euclid(SLICES) as usize];
        if slice.number != number {
            *slice = Slice { number, ..Slice::default() };
        }
        slice.calls += 1;
        slice.failed += u64::from(has_failed);
    }

    /// The failures, and all calls.
    pub fn totals(&self, now: Timestamp, window: Duration) -> (u64, u64) {
        let latest = slice_number(now, window);
        let recent = self.0.iter().filter(|slice| (0..SLICES).contains(&(latest - slice.number)));
        recent.fold((0, 0), |(failed, calls), slice| (failed + slice.failed, calls + slice.calls))
    }
}
