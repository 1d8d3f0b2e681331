//! When a polling loop sleeps, and when it looks up from its completions.

use std::time::Duration;

use crate::counters::Counters;

/// No wait is longer, so that a stop or a dead peer is seen soon.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Reading the clock costs more than an empty poll.
const POLLS_PER_CLOCK_READING: u32 = 32;

/// The time since some fixed moment.
pub trait Clock {
    fn now(&self) -> Duration;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polling {
    Spin,
    Block { spin_time: Duration },
}

impl Polling {
    pub const BLOCK_AT_ONCE: Self = Self::Block {
        spin_time: Duration::ZERO,
    };

    pub fn sleeps(self) -> bool {
        self != Self::Spin
    }
}

pub struct Pacer {
    tick: Duration,
    next_look: Duration,
    idle_since: Option<Duration>,
    polls_since_reading: u32,
    empty_polls: u64,
    sleeps: u64,
}

impl Pacer {
    pub fn new(io_timeout: Duration) -> Self {
        Self {
            tick: (io_timeout / 16).clamp(Duration::from_millis(1), LONGEST_PAUSE),
            next_look: Duration::ZERO,
            idle_since: None,
            polls_since_reading: 0,
            empty_polls: 0,
            sleeps: 0,
        }
    }

    pub fn found_work(&mut self) {
        self.idle_since = None;
        self.polls_since_reading = 0;
    }

    /// Counts an empty poll. Now and then gives the time, for deadlines and for [`Self::pause`].
    pub fn found_nothing(&mut self, polling: Polling, clock: &impl Clock) -> Option<Duration> {
        self.empty_polls += 1;
        self.polls_since_reading += 1;
        if polling != Polling::BLOCK_AT_ONCE && self.polls_since_reading < POLLS_PER_CLOCK_READING {
            return None;
        }
        self.polls_since_reading = 0;
        Some(clock.now())
    }

    /// How long an idle loop should wait in its transport: a sleep, a mere look, or not at all.
    pub fn pause(&mut self, polling: Polling, now: Duration) -> Option<Duration> {
        let idle_for = now.saturating_sub(*self.idle_since.get_or_insert(now));
        match polling {
            Polling::Block { spin_time } if idle_for >= spin_time => {
                self.sleeps += 1;
                self.next_look = now + self.tick;
                Some(self.tick)
            }
            _ => self.look_is_due(now).then_some(Duration::ZERO),
        }
    }

    /// True once a tick. Connection events raise no completion, so even a busy loop must look.
    pub fn look_is_due(&mut self, now: Duration) -> bool {
        let due = now >= self.next_look;
        if due {
            self.next_look = now + self.tick;
        }
        due
    }

    pub fn look_soon(&mut self) {
        self.next_look = Duration::ZERO;
    }

    /// Spares the next look, when the peer has just shown that it is there.
    pub fn put_off_look(&mut self, now: Duration) {
        self.next_look = now + self.tick;
    }

    pub fn sleeps(&self) -> u64 {
        self.sleeps
    }

    pub fn add_to(&self, counters: &mut Counters) {
        counters.empty_polls += self.empty_polls;
        counters.sleeps += self.sleeps;
    }
}
