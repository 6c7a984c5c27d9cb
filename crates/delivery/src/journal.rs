//! What a destination's attempts leave in the log and the metrics.

use std::time::Duration;

use jiff::Timestamp;
use onceward_core::{
    Event, Throttle,
    scheduler::{Reply, Report, Settled},
    wire::Latency,
};

/// The upper bounds of the histogram of attempts, in seconds.
pub const DURATION_BOUNDS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0];

/// Since the server started.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub attempts: u64,
    pub failures: u64,
    pub time: Duration,
    /// How many attempts took no longer than each bound.
    pub within: [u64; DURATION_BOUNDS.len()],
}

impl Tally {
    pub(crate) fn latency(&self) -> Latency {
        let p95 =
            self.within.iter().zip(DURATION_BOUNDS).find(|(count, _)| **count * 100 >= self.attempts * 95);
        let mean_ms = self.time.as_secs_f64() * 1000.0 / self.attempts.max(1) as f64;
        Latency {
            attempts: self.attempts,
            failures: self.failures,
            mean_ms,
            p95_ms: p95.map(|(_, bound)| bound * 1000.0),
        }
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    pub tally: Tally,
    delivered_lines: Throttle,
    failed_lines: Throttle,
}

impl Journal {
    /// Gives the cause, if it failed.
    pub fn count(&mut self, report: &Report) -> Option<String> {
        let cause = match &report.reply {
            Reply::Accepted => None,
            Reply::Failed { cause, .. } | Reply::Gone { cause } => Some(cause.clone()),
        };
        let tally = &mut self.tally;
        tally.attempts += 1;
        tally.failures += u64::from(cause.is_some());
        tally.time += report.duration;
        for (count, bound) in tally.within.iter_mut().zip(DURATION_BOUNDS) {
            *count += u64::from(report.duration.as_secs_f64() <= bound);
        }
        cause
    }

    /// What needs a person is never left out.
    pub fn log(
        &self,
        now: Timestamp,
        destination: &str,
        event: &Event,
        attempt: u32,
        cause: Option<&str>,
        settled: Settled,
    ) {
        let (stream, seq, id) = (&*event.stream, event.seq, &*event.content.id);
        let warn = |next: &str, omitted: Option<u64>| {
            tracing::warn!(destination, stream, seq, id, attempt, cause, omitted, "not delivered: {next}");
        };
        match settled {
            Settled::Delivered => {
                let log = |omitted| tracing::info!(destination, stream, seq, attempt, omitted, "delivered");
                self.delivered_lines.admit(now, log);
            }
            Settled::Outage => {
                self.failed_lines.admit(now, |omitted| warn("it waits for the breaker to close", omitted))
            }
            Settled::RetryAt(time) => {
                self.failed_lines.admit(now, |omitted| warn(&format!("trying again at {time:.0}"), omitted))
            }
            Settled::Held => warn("out of retries, so the stream is held; see `onceward stuck`", None),
            Settled::Skipped => warn("given up as a dead letter, and the stream goes on", None),
            Settled::Paused => warn("the destination is paused; see `onceward stuck`", None),
        }
    }
}
