//! How long a failed delivery waits.

use std::time::Duration;

/// The longest `Retry-After` that is honoured, so that one bad header cannot shelve a stream for good.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

/// The waits between attempts. An event gets one attempt more than there are waits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RetrySchedule(pub Vec<Duration>);

impl Default for RetrySchedule {
    fn default() -> Self {
        let seconds = [1, 5, 30, 120, 600, 1800];
        let hours = [1, 2, 4, 8, 12, 12, 12, 12, 12].map(|hours| hours * 3600);
        Self(seconds.into_iter().chain(hours).map(Duration::from_secs).collect())
    }
}

impl RetrySchedule {
    /// The wait once `spent` waits have been used, or `None` when there are no more.
    ///
    /// Jitter only lengthens a wait, by up to a fifth: neither the schedule nor `Retry-After` is ever undercut.
    pub fn wait(
        &self,
        spent: u32,
        retry_after: Option<Duration>,
        rng: &mut fastrand::Rng,
    ) -> Option<Duration> {
        let planned = *self.0.get(spent as usize)?;
        let asked = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        Some(planned.max(asked).mul_f64(1.0 + rng.f64() / 5.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_default_spans_three_days() {
        let total: Duration = RetrySchedule::default().0.iter().sum();
        assert_eq!(total.as_secs() / 86_400, 3);
    }

    #[test]
    fn waits_are_spread_and_never_shortened() {
        let mut rng = fastrand::Rng::with_seed(1);
        let schedule = RetrySchedule(vec![10 * SECOND]);
        let waits: Vec<_> = (0..200).map(|_| schedule.wait(0, None, &mut rng).unwrap()).collect();
        assert!(waits.iter().all(|wait| (10 * SECOND..=12 * SECOND).contains(wait)));
        assert!(*waits.iter().max().unwrap() - *waits.iter().min().unwrap() > SECOND);
        assert_eq!(schedule.wait(1, None, &mut rng), None);
    }

    #[test]
    fn retry_after_lengthens_a_wait_up_to_a_day() {
        let mut rng = fastrand::Rng::with_seed(1);
        let schedule = RetrySchedule(vec![10 * SECOND]);
        assert!(schedule.wait(0, Some(SECOND), &mut rng).unwrap() >= 10 * SECOND);
        assert!(schedule.wait(0, Some(60 * SECOND), &mut rng).unwrap() >= 60 * SECOND);
        assert!(schedule.wait(0, Some(Duration::MAX), &mut rng).unwrap() < 2 * MAX_RETRY_AFTER);
    }
}
