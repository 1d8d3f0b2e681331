//! The server's completion processor: take every request, flush, fence once, answer.
#![forbid(unsafe_code)]

mod connections;
mod session;
mod settings;

use std::time::Duration;

pub use settings::Settings;

use self::{connections::Connections, session::Session};
use crate::{
    counters::Counters,
    error::{Error, Kind, Result},
    polling::{Clock, PollTimer, Polling, Wait},
    protocol::{Encoder, MAX_RANGES, Range},
    transport::{
        Listener,
        poll_set::{PollSet, Waitable},
    },
    workspace::Storage,
};

/// The requests that one fence made persistent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub bytes: u64,
    pub taken: Duration,
    pub fenced: Duration,
}

pub struct Server<L, M> {
    connections: Connections<L>,
    storage: M,
    ranges: Vec<Range>,
    encoder: Encoder,
    timer: PollTimer,
}

impl<L: Listener, M: Storage> Server<L, M> {
    /// `listener` has [`Settings::queues`] and [`Settings::slices`].
    pub fn new(listener: L, storage: M, settings: Settings) -> Self {
        Self {
            connections: Connections::new(listener, settings),
            storage,
            ranges: Vec::with_capacity(MAX_RANGES),
            encoder: Encoder::default(),
            timer: PollTimer::new(settings.io_timeout),
        }
    }

    /// Serves the requests that are there, and says what to wait for before the next step.
    /// An error is the whole server's; for a client's, see [`Self::take_failure`].
    pub fn step(&mut self, clock: &impl Clock) -> Result<(Option<Batch>, Wait)> {
        let (events, flushed) = self.flush_requests(clock)?;
        if events == 0 && !self.connections.listener.has_request() {
            return Ok((None, self.idle(clock)));
        }
        let batch = flushed.and_then(|batch| self.fence(batch, clock));
        let all = &mut self.connections;
        for session in all.sessions.iter_mut().flatten() {
            session.answer(&mut all.listener, &mut self.encoder, &mut all.counters);
        }

        let now = batch.map_or_else(|| clock.now(), |batch| batch.fenced);
        self.timer.found_work();
        all.check_liveness(now);
        if all.listener.has_request() {
            all.accept_or_reject(now);
            self.timer.check_events_soon();
        }
        Ok((batch, self.timer.busy_wait(now)))
    }

    /// Takes every completion that is there and flushes what the requests name. Returns how many
    /// events there were, and what now needs a fence.
    fn flush_requests(&mut self, clock: &impl Clock) -> Result<(usize, Option<Batch>)> {
        let (all, ranges, mut flushed) = (&mut self.connections, &mut self.ranges, None);
        let events = all.listener.poll(|id, event| {
            if let Some(session) = &mut all.sessions[id]
                && session.take(event, ranges, &mut all.counters)
            {
                let batch = flushed.get_or_insert_with(|| Batch {
                    taken: clock.now(),
                    ..Batch::default()
                });
                match ranges.iter().try_for_each(|&it| self.storage.flush(it)) {
                    Ok(()) => batch.bytes += ranges.iter().map(|range| range.length).sum::<u64>(),
                    Err(cause) => session.fail(cause),
                }
            }
        })?;
        Ok((events, flushed))
    }

    fn fence(&mut self, mut batch: Batch, clock: &impl Clock) -> Option<Batch> {
        if let Err(cause) = self.storage.fence() {
            let sessions = self.connections.sessions.iter_mut().flatten();
            sessions
                .filter(|session| session.owes_answers())
                .for_each(|session| session.fail(cause.clone()));
            return None;
        }
        batch.fenced = clock.now();
        self.connections.counters.fences += 1;
        self.connections.counters.bytes += batch.bytes;
        (batch.bytes > 0).then_some(batch)
    }

    fn idle(&mut self, clock: &impl Clock) -> Wait {
        // With nobody to serve, there is nothing to spin for.
        let polling = match self.sessions().any(Session::is_serving) {
            true => self.connections.settings.polling,
            false => Polling::BLOCK_AT_ONCE,
        };
        let Some(now) = self.timer.found_nothing(polling, clock) else {
            return Wait::Spin;
        };
        self.connections.check_liveness(now);
        match self.is_finished() {
            true => Wait::Nothing,
            false => self.timer.idle_wait(polling, now),
        }
    }

    fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.connections.sessions.iter().flatten()
    }

    /// Why a client's connection ended badly, once for each. [`Kind::NeverStarted`] means that no
    /// slice was used up, and the server goes on as if that client had not come.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.connections.failures.pop_front()
    }

    /// How many clients have come so far, and not withdrawn.
    pub fn clients(&self) -> u64 {
        self.connections.counters.clients - self.connections.withdrawals
    }

    pub fn sleeps(&self) -> u64 {
        self.timer.sleeps
    }

    pub fn has_clients(&self) -> bool {
        self.sessions().next().is_some()
    }

    /// Whether all the clients that this server is for have come and gone.
    pub fn is_finished(&self) -> bool {
        let all_came = !self.connections.given_out.contains(&false);
        !self.connections.settings.keep_serving && all_came && !self.has_clients()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.connections.counters;
        self.sessions().for_each(|it| it.add_to(&mut counters));
        (counters.empty_polls, counters.sleeps) = (self.timer.empty_polls, self.timer.sleeps);
        counters
    }
}

impl<L: Listener, M> Waitable for Server<L, M> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.connections.listener.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.timer.events_checked(!sleep.is_zero());
        match self.connections.listener.take_events(set, sleep) {
            Err(cause) if cause.kind == Kind::NeverStarted => {
                self.connections.could_not_accept(cause)
            }
            outcome => outcome?,
        }
        Ok(())
    }

    fn relax(&self) {
        self.connections.listener.relax();
    }
}
