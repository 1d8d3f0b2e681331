//! The server, one poll group: takes requests, starts their storage, and answers those that are
//! done. A step costs what is ready, never what is connected.
#![forbid(unsafe_code)]

mod admission;
mod flushes;
mod intake;
mod session;
mod settings;
mod transfers;

use std::time::Duration;

pub use admission::Notice;
use record::{Connection, Counters};
pub use settings::{Settings, StagingTerms};

use self::{
    admission::Roll,
    intake::{Intake, Scratch},
};
use crate::{
    error::Result,
    polling::{Clock, PollTimer, Polling, Wait},
    protocol::{Encoder, Wire},
    storage::Storage,
    transport::{ConnectionId, Listener, Ready},
};

/// A step looks at the deadlines of so many connections.
const WATCHED_IN_A_STEP: usize = 32;

/// The requests that were reported persistent together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub bytes: u64,
    pub taken: Duration,
    pub fenced: Duration,
}

pub struct Server<L, S> {
    listener: L,
    storage: S,
    settings: Settings,
    roll: Roll,
    /// The sessions that have had an event, or a task done, in this step.
    ready: Ready,
    /// The sessions whose deadlines are yet to be looked at in this tick, and when the next starts.
    unwatched: std::ops::Range<ConnectionId>,
    next_watch: Duration,
    counters: Counters,
    scratch: Scratch,
    encoder: Encoder,
    timer: PollTimer,
}

impl<L: Listener, S: Storage> Server<L, S> {
    /// `listener` has [`Settings::queues`] and [`Settings::slices`].
    pub fn new(listener: L, storage: S, settings: Settings) -> Self {
        Self {
            listener,
            storage,
            settings,
            roll: Roll::new(settings),
            ready: Ready::new(settings.connections.into()),
            unwatched: 0..0,
            next_watch: Duration::ZERO,
            counters: Counters::default(),
            scratch: Scratch::default(),
            encoder: Encoder::default(),
            timer: PollTimer::new(settings.io_timeout),
        }
    }

    /// Serves the requests that are there, and says what to wait for before the next step.
    /// An error is the whole server's; for a client's, see [`Self::take_notice`].
    pub fn step(&mut self, clock: &impl Clock) -> Result<(Option<Batch>, Wait)> {
        let events = self.take_requests(clock)?;
        if events == 0 && !self.storage.has_work() && !self.listener.has_request() {
            return Ok((None, self.idle(clock)));
        }
        let (bytes, taken) = self.take_done(clock)?;
        if self.storage.has_work() {
            self.listener.expect_long_steps();
        }
        let now = clock.now();
        self.ready.retain(|id| {
            if let Some(session) = &mut self.roll.sessions[id] {
                session.answer(
                    &mut self.listener,
                    &mut self.encoder,
                    &mut self.counters,
                    now,
                );
            }
            self.roll.follow(id, &mut self.listener, &mut self.storage);
            false
        });
        self.timer.found_work();
        self.watch(now);
        if self.listener.has_request() {
            self.roll.admit(&mut self.listener, &mut self.storage, now);
            self.ready.make_room(self.roll.sessions.len());
            self.timer.check_events_soon();
        }
        self.counters.bytes += bytes;
        let batch = (bytes > 0).then_some(Batch {
            bytes,
            taken,
            fenced: now,
        });
        Ok((batch, self.timer.busy_wait(now)))
    }

    /// Takes every event that is there, and returns how many there were.
    fn take_requests(&mut self, clock: &impl Clock) -> Result<usize> {
        let mut intake = Intake {
            storage: &mut self.storage,
            scratch: &mut self.scratch,
            counters: &mut self.counters,
            clock,
            taken: None,
        };
        self.listener.poll(|id, event| {
            if let Some(session) = &mut self.roll.sessions[id] {
                self.ready.add(id);
                session.take(event, &mut intake);
            }
        })
    }

    /// Returns the bytes that have become persistent, and when the first of them were asked for.
    fn take_done(&mut self, clock: &impl Clock) -> Result<(u64, Duration)> {
        let (mut bytes, mut taken) = (0, Duration::MAX);
        self.storage.progress(clock, |task, outcome| {
            if outcome.is_ok() && task.bytes > 0 {
                (bytes, taken) = (bytes + task.bytes, taken.min(task.taken));
            }
            let session = self.roll.sessions[task.connection].as_mut();
            (session.expect("a session outlasts its tasks")).settle(task, outcome);
            self.ready.add(task.connection);
        })?;
        Ok((bytes, taken))
    }

    /// Probes quiet clients, and closes the connections of those that have gone.
    fn watch(&mut self, now: Duration) {
        if self.unwatched.is_empty() && now >= self.next_watch {
            (self.unwatched, self.next_watch) =
                (0..self.roll.sessions.len(), now + self.timer.tick());
        }
        for id in self.unwatched.by_ref().take(WATCHED_IN_A_STEP) {
            if let Some(session) = &mut self.roll.sessions[id] {
                session.watch(&mut self.listener, self.settings.io_timeout, now);
                self.roll.follow(id, &mut self.listener, &mut self.storage);
            }
        }
    }

    fn idle(&mut self, clock: &impl Clock) -> Wait {
        // With nobody to serve, there is nothing to spin for.
        let polling = match self.roll.serving {
            0 => Polling::BLOCK_AT_ONCE,
            _ => self.settings.polling,
        };
        let Some(now) = self.timer.found_nothing(polling, clock) else {
            return Wait::Spin;
        };
        self.watch(now);
        if self.is_finished() || !self.unwatched.is_empty() {
            return Wait::Nothing;
        }
        match self.timer.idle_wait(polling, now) {
            Wait::Sleep(_) => Wait::Sleep(self.next_watch.saturating_sub(now)),
            wait => wait,
        }
    }

    /// Waits as a step has asked.
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        let sleep = match wait {
            Wait::Nothing => return Ok(()),
            Wait::Spin => {
                self.listener.relax();
                self.storage.relax();
                return Ok(());
            }
            Wait::CheckEvents => Duration::ZERO,
            Wait::Sleep(limit) => limit,
        };
        self.timer.events_checked(!sleep.is_zero());
        self.listener.wait(sleep)
    }

    /// What has become of a client that did not just leave, once for each.
    pub fn take_notice(&mut self) -> Option<Notice> {
        self.roll.notices.pop_front()
    }

    /// How many clients have come so far, and not withdrawn.
    pub fn clients(&self) -> u64 {
        self.roll.clients()
    }

    /// Those that the clients so far have used.
    pub fn wires(&self) -> Vec<Wire> {
        self.roll.wires.iter().copied().collect()
    }

    pub fn sleeps(&self) -> u64 {
        self.timer.sleeps
    }

    pub fn connections(&self) -> usize {
        self.roll.connected
    }

    pub fn has_clients(&self) -> bool {
        self.connections() > 0
    }

    /// Whether all the clients that this server is for have come and gone.
    pub fn is_finished(&self) -> bool {
        !self.settings.keep_serving && self.roll.is_full() && !self.has_clients()
    }

    /// What each slice's clients have had, of those that have had one.
    pub fn served(&self) -> Vec<Connection> {
        self.roll.served()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters;
        (counters.empty_polls, counters.sleeps) = (self.timer.empty_polls, self.timer.sleeps);
        self.roll.add_to(&mut counters);
        self.storage.add_to(&mut counters);
        counters
    }
}
