//! When each I/O of an open-loop job is due.

use std::time::Duration;

pub use record::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrivals {
    /// I/Os a second.
    pub rate: u64,
    pub process: Process,
}

/// Beyond so many, arrivals are counted by their rate, and not drawn one by one.
const MOST_DRAWN: f64 = 1e6;

/// Times from the job's start.
#[derive(Clone)]
pub struct Schedule {
    arrivals: Arrivals,
    rng: fastrand::Rng,
    /// These are in mean intervals, so that a fixed schedule gathers no error.
    next: f64,
    ramp: f64,
}

impl Schedule {
    /// One I/O is due at the start, and one as the `ramp` ends, where the measurement starts.
    pub fn new(arrivals: Arrivals, seed: u64, ramp: Duration) -> Self {
        Self {
            arrivals,
            rng: fastrand::Rng::with_seed(seed),
            next: 0.0,
            ramp: intervals_in(ramp, arrivals),
        }
    }

    pub fn peek(&self) -> Duration {
        Duration::from_nanos((self.next * 1e9 / self.arrivals.rate as f64).ceil() as u64)
    }

    pub fn take(&mut self) -> Duration {
        let due = self.peek();
        let limit = if self.next < self.ramp {
            self.ramp
        } else {
            f64::MAX
        };
        let interval = match self.arrivals.process {
            Process::Fixed => 1.0,
            Process::Poisson => -(1.0 - self.rng.f64()).ln(),
        };
        self.next = limit.min(self.next + interval);
        due
    }

    /// How many more are due before `time`.
    pub fn left_before(&self, time: Duration) -> u64 {
        let expected = intervals_in(time, self.arrivals) - self.next;
        if expected > MOST_DRAWN {
            return expected.ceil() as u64;
        }
        let mut rest = self.clone();
        (0u64..).take_while(|_| rest.take() < time).count() as u64
    }
}

fn intervals_in(time: Duration, arrivals: Arrivals) -> f64 {
    (time.as_nanos() * u128::from(arrivals.rate)) as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(process: Process, seed: u64) -> Vec<f64> {
        let rate = 3000;
        let mut schedule = Schedule::new(Arrivals { rate, process }, seed, Duration::ZERO);
        Vec::from_iter((0..=90_000).map(|_| schedule.take().as_secs_f64()))
    }

    #[test]
    fn a_fixed_schedule_does_not_drift() {
        let times = times(Process::Fixed, 1);
        assert_eq!([times[0], times[3], times[90_000]], [0.0, 0.001, 30.0]);
    }

    #[test]
    fn what_is_left_is_counted_alike_whether_it_is_drawn_or_not() {
        let arrivals = Arrivals {
            rate: 1000,
            process: Process::Fixed,
        };
        let mut schedule = Schedule::new(arrivals, 1, Duration::ZERO);
        schedule.take();
        let left = [0, 1, 1000, 1_000_000].map(|it| schedule.left_before(Duration::from_secs(it)));
        assert_eq!(left, [0, 999, 999_999, 999_999_999]);
    }

    #[test]
    fn poisson_intervals_are_exponential_and_follow_the_seed() {
        let first = times(Process::Poisson, 1);
        assert!(first == times(Process::Poisson, 1) && first != times(Process::Poisson, 2));
        assert!((first[90_000] / 30.0 - 1.0).abs() < 0.01);
        for means in [0.1f64, 1.0, 3.0] {
            let longer = first.windows(2).filter(|it| it[1] - it[0] > means / 3000.0);
            assert!((longer.count() as f64 / 90_000.0 - (-means).exp()).abs() < 0.005);
        }
    }
}
