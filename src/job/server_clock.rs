//! A server's clock, which knows when the thread has waited for a CPU. A flush that the scheduler
//! interrupts would otherwise pass for a slow medium.

use std::{
    cell::{Cell, OnceCell},
    time::Duration,
};

use platform::RunQueue;

use crate::polling::{Clock, Wait};

/// Asking the kernel takes a microsecond or two, so it is asked no more often. As much of a wait can
/// go unnoticed.
const SAMPLING_PERIOD: Duration = Duration::from_millis(1);
/// Nothing shorter is worth asking about.
const SHORTEST_CHECKED: Duration = Duration::from_micros(100);

/// Asking stops so long after the last timed request, and so costs later clients nothing.
const TIME_TO_LAPSE: Duration = Duration::from_secs(1);

/// A spinning server's polls would be slow with a reading of the clock each.
const SPINS_PER_READING: u32 = 64;

/// At that time, the thread had waited so long in all.
#[derive(Clone, Copy, Default)]
struct Sample {
    at: Duration,
    waited: Duration,
}

#[derive(Default)]
pub struct ServerClock {
    /// From the first timed request on, where the kernel keeps such statistics.
    run_queue: OnceCell<Option<RunQueue>>,
    last_timed: Cell<Option<Duration>>,
    spins: u32,
    /// The last two.
    samples: Cell<[Sample; 2]>,
}

impl ServerClock {
    /// Follows every step and its wait.
    pub fn keep_up(&mut self, wait: Wait) {
        let Some(last) = self.last_timed.get() else {
            return;
        };
        self.spins = (self.spins + 1) % SPINS_PER_READING;
        if wait != Wait::Spin || self.spins == 0 {
            let now = self.now();
            self.last_timed
                .set((now < last + TIME_TO_LAPSE).then_some(last));
            self.sample(now);
        }
    }

    fn sample(&self, at: Duration) {
        let [_, last] = self.samples.get();
        let run_queue = self.run_queue.get().and_then(Option::as_ref);
        let due = run_queue.filter(|_| at >= last.at + SAMPLING_PERIOD);
        if let Some(waited) = due.and_then(RunQueue::waited) {
            self.samples.set([last, Sample { at, waited }]);
        }
    }
}

impl Clock for ServerClock {
    fn now(&self) -> Duration {
        fio_abi::now()
    }

    fn net_time(&self, start: Duration, end: Duration) -> Duration {
        self.run_queue.get_or_init(RunQueue::of_this_thread);
        self.last_timed.set(Some(end));
        let time = end.saturating_sub(start);
        if time < SHORTEST_CHECKED {
            return time;
        }
        self.sample(end);
        time.saturating_sub(least_wait_within(start, end, self.samples.get()))
    }
}

/// Of the wait between two samples, what does not fit outside that span must lie in it.
fn least_wait_within(start: Duration, end: Duration, [first, last]: [Sample; 2]) -> Duration {
    let outside = start.saturating_sub(first.at) + last.at.saturating_sub(end);
    last.waited.saturating_sub(first.waited + outside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_that_cannot_lie_elsewhere_is_taken_off() {
        let ms = Duration::from_millis;
        let sample = |at, waited| Sample {
            at: ms(at),
            waited: ms(waited),
        };
        let samples = [sample(100, 40), sample(110, 46)];
        for (start, end, least) in [
            (90, 110, 6),
            (101, 110, 5),
            (101, 108, 3),
            (107, 110, 0),
            (111, 120, 0),
        ] {
            assert_eq!(
                least_wait_within(ms(start), ms(end), samples),
                ms(least),
                "{start}..{end}"
            );
        }
    }
}
