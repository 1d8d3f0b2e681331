//! When a polling loop spins, sleeps, or checks for connection events.

use std::time::Duration;

/// No wait is longer, so that a stop or a dead peer is seen soon.
pub const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Reading the clock costs more than an empty poll.
const POLLS_PER_CLOCK_READING: u32 = 32;

/// The time since some fixed moment.
pub trait Clock {
    fn now(&self) -> Duration;

    /// The time from `start` to `end`, less what this thread is known to have waited for a CPU.
    fn net_time(&self, start: Duration, end: Duration) -> Duration {
        end.saturating_sub(start)
    }
}

/// A clock that stands still.
impl Clock for Duration {
    fn now(&self) -> Duration {
        *self
    }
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

/// What a step asks its caller to wait for. Of several connections' waits, the least one holds.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// Connection events raise no completion, so even a busy loop must check for them.
    CheckEvents,
    Nothing,
    Spin,
    /// Until there may be something to poll, and no longer than this.
    Sleep(Duration),
}

#[derive(Default)]
pub struct PollTimer {
    tick: Duration,
    next_event_check: Duration,
    idle_since: Option<Duration>,
    polls_since_reading: u32,
    /// A sleep was asked for and has not come, since another connection is busy.
    is_kept_awake: bool,
    pub empty_polls: u64,
    pub sleeps: u64,
}

impl PollTimer {
    pub fn new(io_timeout: Duration) -> Self {
        let tick = (io_timeout / 16).clamp(Duration::from_millis(1), LONGEST_PAUSE);
        Self {
            tick,
            ..Self::default()
        }
    }

    pub fn tick(&self) -> Duration {
        self.tick
    }

    pub fn found_work(&mut self) {
        self.idle_since = None;
        self.polls_since_reading = 0;
    }

    /// Counts an empty poll. Now and then gives the time, for deadlines and for [`Self::idle_wait`].
    pub fn found_nothing(&mut self, polling: Polling, clock: &dyn Clock) -> Option<Duration> {
        self.empty_polls += 1;
        self.polls_since_reading += 1;
        // Several connections sleep only if all ask for it after the same round of polls.
        let may_sleep = polling == Polling::BLOCK_AT_ONCE || self.is_kept_awake;
        if !may_sleep && self.polls_since_reading < POLLS_PER_CLOCK_READING {
            return None;
        }
        self.polls_since_reading = 0;
        Some(clock.now())
    }

    pub fn idle_wait(&mut self, polling: Polling, now: Duration) -> Wait {
        let idle_for = now.saturating_sub(*self.idle_since.get_or_insert(now));
        if !matches!(polling, Polling::Block { spin_time } if idle_for >= spin_time) {
            return self.busy_wait(now);
        }
        if !std::mem::replace(&mut self.is_kept_awake, true) {
            self.defer_event_check(now);
        } else if self.busy_wait(now) == Wait::CheckEvents {
            return Wait::CheckEvents;
        }
        Wait::Sleep(self.tick)
    }

    /// Asks for an event check once a tick.
    pub fn busy_wait(&mut self, now: Duration) -> Wait {
        if now < self.next_event_check {
            return Wait::Nothing;
        }
        self.defer_event_check(now);
        Wait::CheckEvents
    }

    pub fn events_checked(&mut self, has_slept: bool) {
        self.is_kept_awake = false;
        self.sleeps += u64::from(has_slept);
    }

    pub fn check_events_soon(&mut self) {
        self.next_event_check = Duration::ZERO;
    }

    pub fn defer_event_check(&mut self, now: Duration) {
        self.next_event_check = now + self.tick;
    }
}
