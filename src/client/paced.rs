//! An open loop: says when each I/O is due, whatever the server does, and accounts for every one.

use std::{mem, time::Duration};

use super::{Action, Arrival, Arrivals, Done, Farewell, IoId, IoQueue, Schedule, Summary};
use crate::{
    error::{Error, Result},
    polling::{Clock, LONGEST_PAUSE, Polling, Wait},
    times::{Nanos, Times, nanos},
    transport::poll_set::{PollSet, Waitable},
};

#[derive(Clone, Copy, Debug)]
pub struct OpenLoop {
    pub arrivals: Arrivals,
    pub seed: u64,
    pub ramp: Duration,
    /// What is due within this time after the ramp is issued, if that takes no longer again.
    pub runtime: Option<Duration>,
    /// The job has no more reads and writes than this.
    pub most_ios: Option<u64>,
    pub depth: u32,
    pub polling: Polling,
}

impl OpenLoop {
    pub fn end(&self) -> Option<Duration> {
        self.runtime.map(|runtime| self.ramp + runtime)
    }

    fn ends_by_size(&self) -> bool {
        let in_time = |end: Duration| end.as_secs_f64() * self.arrivals.rate as f64;
        let due = self.end().map_or(f64::MAX, in_time);
        self.most_ios.is_some_and(|ios| (ios as f64) < due)
    }
}

/// Its times count from the first [`IoQueue::next_arrival`].
pub struct Paced<'a> {
    inner: Box<dyn IoQueue + 'a>,
    plan: OpenLoop,
    schedule: Schedule,
    start: Option<Duration>,
    /// The last reading of the clock.
    elapsed: Duration,
    /// No sleep may outlast this.
    alarm: Option<Duration>,
    in_flight: u32,
    /// An I/O has left a full queue, and no other has yet been asked for.
    has_made_room: bool,
    full_until: Duration,
    /// When each I/O was due that is queued and not committed.
    uncommitted: Vec<(IoId, Duration)>,
    /// How long each I/O has waited for room.
    backlogs: Vec<Nanos>,
    /// What was due before this and is not issued never will be.
    cut_at: Option<Duration>,
    lateness: Times,
    issued: u64,
    waited_for_room: u64,
    behind: Duration,
}

impl<'a> Paced<'a> {
    pub fn new(inner: Box<dyn IoQueue + 'a>, plan: OpenLoop) -> Self {
        let mut schedule = Schedule::new(plan.arrivals, plan.seed, plan.ramp);
        // Such a job ends with its last I/O, and must have lasted an interval for each.
        if plan.ends_by_size() {
            schedule.take();
        }
        Self {
            inner,
            plan,
            schedule,
            start: None,
            elapsed: Duration::ZERO,
            alarm: None,
            in_flight: 0,
            has_made_room: false,
            full_until: Duration::ZERO,
            uncommitted: Vec::with_capacity(plan.depth as usize),
            backlogs: vec![0; plan.depth as usize],
            cut_at: None,
            lateness: Times::default(),
            issued: 0,
            waited_for_room: 0,
            behind: Duration::ZERO,
        }
    }

    fn read(&mut self, now: Duration) -> Duration {
        self.elapsed = now.saturating_sub(self.start.unwrap_or(now));
        self.elapsed
    }

    fn count_as_issued(&mut self, now: Duration) {
        let elapsed = self.read(now);
        for (io, due) in self.uncommitted.drain(..) {
            self.backlogs[io as usize] = nanos(self.full_until.saturating_sub(due));
            self.behind = elapsed.saturating_sub(due);
            self.issued += 1;
            match due < self.full_until {
                true => self.waited_for_room += 1,
                false => self.lateness.add(self.behind),
            }
        }
    }

    fn unissued(&self) -> u64 {
        let due = self.cut_at.map_or(0, |cut_at| {
            let until = self.plan.end().map_or(cut_at, |end| end.min(cut_at));
            self.schedule.left_before(until)
        });
        let left = self
            .plan
            .most_ios
            .map(|most| most.saturating_sub(self.issued));
        due.min(left.unwrap_or(u64::MAX))
    }
}

impl IoQueue for Paced<'_> {
    fn begin_log(&mut self) {
        self.inner.begin_log();
    }

    fn next_arrival(&mut self, now: Duration) -> Arrival {
        let start = *self.start.get_or_insert(now);
        let (elapsed, next) = (self.read(now), self.schedule.peek());
        if mem::take(&mut self.has_made_room) {
            self.full_until = elapsed;
        }
        let (time, arrival) = match self.plan.end().zip(self.plan.runtime) {
            // The job lasts its run time, whenever its last I/O was due.
            Some((end, _)) if next >= end => (end, Arrival::Never),
            Some((end, runtime)) if elapsed >= end + runtime => {
                self.cut_at.get_or_insert(end);
                (end, Arrival::Never)
            }
            _ => (next, Arrival::Due(start + next)),
        };
        self.alarm = (elapsed < time).then_some(time);
        self.alarm.map_or(arrival, |_| Arrival::Later)
    }

    fn check(&self, action: Action) -> Result<()> {
        self.inner.check(action)
    }

    /// `io` is below the depth. A read or a write must be due. A sync is no arrival.
    fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.inner.queue(io, action)?;
        self.in_flight += 1;
        if action != Action::Sync {
            let due = self.schedule.take();
            assert!(due <= self.elapsed, "an I/O came before it was due");
            self.uncommitted.push((io, due));
        }
        Ok(())
    }

    fn commit(&mut self, now: Duration) -> Result<Wait> {
        self.count_as_issued(now);
        self.inner.commit(now)
    }

    /// Ends a sleep in time for the next arrival, `spin_time` early.
    fn step(&mut self, clock: &dyn Clock) -> Result<Wait> {
        let wait = self.inner.step(clock)?;
        let (Wait::Sleep(limit), Polling::Block { spin_time }) = (wait, self.plan.polling) else {
            return Ok(wait);
        };
        let Some(alarm) = self.alarm else {
            return Ok(wait);
        };
        let left = alarm.saturating_sub(self.read(clock.now()));
        self.alarm.take_if(|_| left.is_zero());
        Ok(match left.saturating_sub(spin_time) {
            Duration::ZERO => Wait::Spin,
            left => Wait::Sleep(limit.min(left)),
        })
    }

    fn done(&self) -> usize {
        self.inner.done()
    }

    fn take_done(&mut self) -> Option<Done> {
        let mut done = self.inner.take_done()?;
        done.trip.backlog += self.backlogs[done.io as usize];
        self.has_made_room |= self.in_flight == self.plan.depth;
        self.in_flight -= 1;
        Some(done)
    }

    fn take_loss(&mut self) -> Option<Error> {
        self.inner.take_loss()
    }

    fn is_drained(&self) -> bool {
        self.inner.is_drained()
    }

    fn cut_short(&mut self, now: Duration) {
        // A job that has slept up to an arrival may have been stopped at any time in that sleep.
        let (seen, elapsed) = (self.elapsed, self.read(now));
        let has_slept = self.alarm.take().is_some() && self.in_flight < self.plan.depth;
        self.cut_at.get_or_insert(match has_slept {
            true => seen.max(elapsed.saturating_sub(LONGEST_PAUSE)),
            false => elapsed,
        });
    }

    fn close(&mut self, farewell: Farewell, now: Duration) {
        self.count_as_issued(now);
        self.alarm = None;
        self.inner.close(farewell, now);
    }

    fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }

    fn blame_the_silent(&mut self, cause: Error) -> Error {
        self.inner.blame_the_silent(cause)
    }

    fn abandon(&mut self) {
        self.inner.abandon();
    }

    fn summary(&self) -> Summary {
        let arrivals = Some(record::Arrivals {
            issued: self.issued,
            waited_for_room: self.waited_for_room,
            lateness: self.lateness.summary(),
            behind_us: self.behind.as_nanos() as f64 / 1e3,
            unissued: self.unissued(),
        });
        Summary {
            arrivals,
            ..self.inner.summary()
        }
    }
}

impl Waitable for Paced<'_> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.inner.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.inner.take_events(set, sleep)
    }

    fn relax(&self) {
        self.inner.relax();
    }
}
