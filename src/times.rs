//! A histogram of times that the engine measures beside fio's.

use std::time::Duration;

use hdrhistogram::Histogram;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// A time where many are kept or sent, in half the room of a [`Duration`].
pub type Nanos = u64;

pub fn nanos(time: Duration) -> Nanos {
    time.as_nanos() as Nanos
}

/// Percentiles are right to 1%. Adding a time allocates nothing.
pub struct Times {
    nanoseconds: Histogram<u64>,
    total: Duration,
    longest: Duration,
}

impl Default for Times {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(nanos(LONGEST), 2);
        Self {
            nanoseconds: histogram.expect("the bounds are sound"),
            total: Duration::ZERO,
            longest: Duration::ZERO,
        }
    }
}

impl Times {
    pub fn add(&mut self, time: Duration) {
        self.nanoseconds.saturating_record(nanos(time));
        self.total += time;
        self.longest = self.longest.max(time);
    }

    pub fn summary(&self) -> Option<record::Times> {
        let count = Some(self.nanoseconds.len()).filter(|&count| count > 0)?;
        let max_us = self.longest.as_nanos() as f64 / 1e3;
        let at = |quantile| max_us.min(self.nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
        Some(record::Times {
            count,
            mean_us: (self.total.as_nanos() / u128::from(count)) as f64 / 1e3,
            p50_us: at(0.5),
            p99_us: at(0.99),
            p99_9_us: at(0.999),
            max_us,
        })
    }
}
