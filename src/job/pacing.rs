//! Holds a job's I/Os until they are due, and keeps fio's latencies true meanwhile.
//!
//! fio fills its queue with I/Os that are due later. They wait here, so that fio goes on to reap.

use std::{collections::VecDeque, time::Duration};

use fio_abi::{IoId, Job};

use crate::{
    client::{Action, Arrivals, Schedule},
    polling::{Polling, Wait},
    times::Times,
};

struct Held {
    id: IoId,
    action: Action,
    /// The engine had it before it was due.
    was_early: bool,
}

/// Its times are on fio's clock.
pub struct Pacing {
    schedule: Schedule,
    start: Duration,
    /// These two count from the start.
    ramp: Duration,
    end: Option<Duration>,
    /// When each unit is due, and when the newest one is.
    due: Vec<Duration>,
    newest: Duration,
    held: VecDeque<Held>,
    /// With the time at which each was seen to be done.
    done: VecDeque<(IoId, Duration)>,
    reaped: Duration,
    in_flight: usize,
    lateness: Times,
    issued: u64,
    waited_for_room: u64,
    behind: Duration,
}

impl Pacing {
    pub fn new(job: &Job, arrivals: Arrivals, depth: u32) -> Self {
        let time = |name| Duration::from_micros(job.option(name).get());
        let (ramp, runtime) = (time(c"ramp_time"), time(c"runtime"));
        let seed = (job.option(c"randseed").get()).wrapping_add(job.number().into());
        Self {
            schedule: Schedule::new(arrivals, seed),
            start: Duration::ZERO,
            ramp,
            end: (!runtime.is_zero()).then(|| ramp + runtime),
            due: vec![Duration::ZERO; depth as usize],
            newest: Duration::ZERO,
            held: VecDeque::with_capacity(depth as usize),
            done: VecDeque::with_capacity(depth as usize),
            reaped: Duration::ZERO,
            in_flight: 0,
            lateness: Times::default(),
            issued: 0,
            waited_for_room: 0,
            behind: Duration::ZERO,
        }
    }

    /// The first I/O is due now.
    pub fn start(&mut self, now: Duration) {
        // Linux would otherwise end a sleep up to 50 µs late. If this fails, the lateness shows it.
        _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        self.start = now;
    }

    /// Whether the next arrival lies within `runtime`.
    pub fn has_more(&self) -> bool {
        self.end.is_none_or(|end| self.schedule.peek() < end)
    }

    /// False if fio is to offer the I/O again. A sync is no arrival, and follows the I/O before it.
    pub fn hold(&mut self, id: IoId, action: Action, now: Duration) -> bool {
        if action != Action::Sync {
            // fio counts an I/O as it is taken, and forgets the count at the end of the ramp.
            let is_beyond_ramp = now < self.start + self.ramp && self.schedule.peek() >= self.ramp;
            if is_beyond_ramp && self.in_flight > 0 {
                return false;
            }
            self.newest = self.start + self.schedule.take();
        }
        let due = match action {
            Action::Sync => self.newest.max(now),
            _ => self.newest,
        };
        self.due[id as usize] = due;
        self.in_flight += 1;
        let was_early = now <= due || self.issued == 0;
        self.held.push_back(Held {
            id,
            action,
            was_early,
        });
        true
    }

    /// The next I/O that must be issued now. Its `lat` then runs from when it was due.
    pub fn take_due(&mut self, job: &Job, now: Duration) -> Option<(IoId, Action)> {
        let due = self.next_due().filter(|&due| due <= now)?;
        let Held {
            id,
            action,
            was_early,
        } = self.held.pop_front()?;
        job.io(id).set_start_time(due);
        if action != Action::Sync {
            self.behind = now - due;
            self.issued += 1;
            match was_early {
                true => self.lateness.add(self.behind),
                false => self.waited_for_room += 1,
            }
        }
        Some((id, action))
    }

    fn next_due(&self) -> Option<Duration> {
        Some(self.due[self.held.front()?.id as usize])
    }

    /// Ends a sleep in time for the next arrival, `spin_time` early.
    pub fn shorten(&self, wait: Wait, polling: Polling, job: &Job) -> Wait {
        let (Wait::Sleep(limit), Polling::Block { spin_time }, Some(due)) =
            (wait, polling, self.next_due())
        else {
            return wait;
        };
        match due.saturating_sub(job.now() + spin_time) {
            Duration::ZERO => Wait::Spin,
            left => Wait::Sleep(limit.min(left)),
        }
    }

    /// Gives up the I/Os that are not issued, which fio then does not count as done.
    pub fn cancel(&mut self, job: &Job) {
        for Held { id, .. } in self.held.drain(..) {
            job.io(id).void();
            self.done.push_back((id, self.reaped));
        }
    }

    pub fn note_done(&mut self, id: IoId, now: Duration) {
        self.done.push_back((id, now));
    }

    pub fn done(&self) -> usize {
        self.done.len()
    }

    /// fio ends the latencies of all that it is about to take at this moment.
    pub fn note_reaped(&mut self, now: Duration) {
        self.reaped = now;
    }

    /// An I/O may have been done long before that, while fio waited for others that were not due.
    /// Its start is moved by as much, and so must its issue time be, by the time returned.
    pub fn take_done(&mut self, job: &Job) -> Option<(IoId, Duration)> {
        let (id, done) = self.done.pop_front()?;
        let delay = self.reaped.saturating_sub(done);
        job.io(id).set_start_time(self.due[id as usize] + delay);
        self.in_flight -= 1;
        Some((id, delay))
    }

    /// If the last I/O had to wait for room, says how far the job has ended behind its schedule.
    pub fn shortfall(&self, rate: u64) -> Option<String> {
        let arrivals = (self.behind.as_secs_f64() * rate as f64) as u64;
        let is_behind = self.waited_for_room > 0 && arrivals > self.due.len() as u64;
        is_behind.then(|| {
            format!(
                "arrival_rate={rate} was not kept up: the job ended {:.3?} behind its schedule, \
                 which is about {arrivals} I/Os",
                self.behind
            )
        })
    }

    pub fn summary(&self) -> record::Arrivals {
        record::Arrivals {
            issued: self.issued,
            waited_for_room: self.waited_for_room,
            lateness: self.lateness.summary(),
            unissued: 0,
            behind_us: self.behind.as_nanos() as f64 / 1e3,
        }
    }
}
