//! When each I/O of an open-loop job is due.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Fixed,
    Poisson,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrivals {
    /// I/Os a second.
    pub rate: u64,
    pub process: Process,
}

/// Times from the job's start.
pub struct Schedule {
    arrivals: Arrivals,
    rng: fastrand::Rng,
    /// In mean intervals, so that a fixed schedule gathers no error.
    next: f64,
}

impl Schedule {
    pub fn new(arrivals: Arrivals, seed: u64) -> Self {
        Self {
            arrivals,
            rng: fastrand::Rng::with_seed(seed),
            next: 0.0,
        }
    }

    pub fn peek(&self) -> Duration {
        Duration::from_nanos((self.next * 1e9 / self.arrivals.rate as f64).ceil() as u64)
    }

    pub fn take(&mut self) -> Duration {
        let due = self.peek();
        self.next += match self.arrivals.process {
            Process::Fixed => 1.0,
            Process::Poisson => -(1.0 - self.rng.f64()).ln(),
        };
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(process: Process, seed: u64) -> Vec<f64> {
        let rate = 3000;
        let mut schedule = Schedule::new(Arrivals { rate, process }, seed);
        Vec::from_iter((0..=90_000).map(|_| schedule.take().as_secs_f64()))
    }

    #[test]
    fn a_fixed_schedule_does_not_drift() {
        let times = times(Process::Fixed, 1);
        assert_eq!([times[0], times[3], times[90_000]], [0.0, 0.001, 30.0]);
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
