//! The server's completion processor: take every request, flush, fence once, answer.
#![forbid(unsafe_code)]

mod seating;
mod session;
mod settings;

use std::{collections::VecDeque, time::Duration};

pub use settings::Settings;

use self::session::Session;
use crate::{
    counters::Counters,
    error::{Error, Kind, Result},
    pacer::{Clock, Pacer, Polling},
    protocol::{Encoder, MAX_RANGES, Range},
    transport::Listener,
};

/// How the bytes that clients have written become persistent.
pub trait Medium {
    /// Starts to write `range` back. The range lies within the workspace.
    fn flush(&mut self, range: Range) -> Result<()>;

    /// Returns when everything flushed so far is persistent.
    fn fence(&mut self) -> Result<()>;
}

/// The requests that one fence made persistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub bytes: u64,
    pub taken: Duration,
    pub fenced: Duration,
}

/// What has been flushed and waits for a fence.
struct Unfenced {
    bytes: u64,
    taken: Duration,
}

pub struct Server<L, M> {
    listener: L,
    medium: M,
    settings: Settings,
    seats: Vec<Option<Session>>,
    /// The slices that a client has, or may have written to.
    given_out: Vec<bool>,
    withdrawals: u64,
    /// Why the listener could not take a client, if it has taken none since.
    last_obstacle: Option<Error>,
    /// Why clients failed, until the caller has asked.
    failures: VecDeque<Error>,
    ranges: Vec<Range>,
    encoder: Encoder,
    pacer: Pacer,
    counters: Counters,
}

impl<L: Listener, M: Medium> Server<L, M> {
    /// `listener` has [`Settings::queues`] and [`Settings::slices`].
    pub fn new(listener: L, medium: M, settings: Settings) -> Self {
        Self {
            listener,
            medium,
            settings,
            seats: (0..settings.connections).map(|_| None).collect(),
            given_out: vec![false; settings.connections.into()],
            withdrawals: 0,
            last_obstacle: None,
            failures: VecDeque::new(),
            ranges: Vec::with_capacity(MAX_RANGES),
            encoder: Encoder::default(),
            pacer: Pacer::new(settings.io_timeout),
            counters: Counters::default(),
        }
    }

    /// One turn of the processor. If it sleeps, that is its last act, and brief.
    /// An error is the whole server's; for a client's, see [`Self::take_failure`].
    pub fn step(&mut self, clock: &impl Clock) -> Result<Option<Batch>> {
        let (events, unfenced) = self.flush_requests(clock)?;
        if events == 0 && !self.listener.has_visitor() {
            self.idle(clock)?;
            return Ok(None);
        }
        let batch = unfenced.and_then(|unfenced| self.fence(unfenced, clock));
        for session in self.seats.iter_mut().flatten() {
            session.answer(&mut self.listener, &mut self.encoder, &mut self.counters);
        }

        let now = batch.map_or_else(|| clock.now(), |batch| batch.fenced);
        self.pacer.found_work();
        self.attend(now);
        if self.listener.has_visitor() {
            self.receive_visitor(now);
            self.pacer.look_soon();
        }
        if self.pacer.look_is_due(now) {
            self.wait(Duration::ZERO)?;
        }
        Ok(batch)
    }

    /// Takes every completion that is there and flushes what the requests name. Returns how many
    /// events there were, and what now needs a fence.
    fn flush_requests(&mut self, clock: &impl Clock) -> Result<(usize, Option<Unfenced>)> {
        let mut unfenced = None;
        let events = self.listener.poll(|seat, event| {
            let Some(session) = &mut self.seats[seat] else {
                return;
            };
            if !session.take(event, &mut self.ranges, &mut self.counters) {
                return;
            }
            let batch = unfenced.get_or_insert_with(|| Unfenced {
                bytes: 0,
                taken: clock.now(),
            });
            let ranges = &self.ranges;
            match ranges
                .iter()
                .try_for_each(|&range| self.medium.flush(range))
            {
                Ok(()) => batch.bytes += ranges.iter().map(|range| range.length).sum::<u64>(),
                Err(cause) => session.fail(cause),
            }
        })?;
        Ok((events, unfenced))
    }

    fn fence(&mut self, unfenced: Unfenced, clock: &impl Clock) -> Option<Batch> {
        let Unfenced { bytes, taken } = unfenced;
        if let Err(cause) = self.medium.fence() {
            let sessions = self.seats.iter_mut().flatten();
            sessions
                .filter(|session| session.owes_answers())
                .for_each(|session| session.fail(cause.clone()));
            return None;
        }
        let fenced = clock.now();
        self.counters.fences += 1;
        self.counters.bytes += bytes;
        (bytes > 0).then_some(Batch {
            bytes,
            taken,
            fenced,
        })
    }

    fn idle(&mut self, clock: &impl Clock) -> Result<()> {
        // With nobody to serve, there is nothing to spin for.
        let serving = self.seats.iter().flatten().any(Session::is_serving);
        let polling = if serving {
            self.settings.polling
        } else {
            Polling::BLOCK_AT_ONCE
        };
        if let Some(now) = self.pacer.found_nothing(polling, clock) {
            self.attend(now);
            if let Some(limit) = self
                .pacer
                .pause(polling, now)
                .filter(|_| !self.is_finished())
            {
                self.wait(limit)?;
            }
        } else {
            self.listener.relax();
        }
        Ok(())
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        match self.listener.wait(limit) {
            Err(cause) if cause.kind == Kind::NeverStarted => self.could_not_admit(cause),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Why a client's connection ended badly, once for each. [`Kind::NeverStarted`] means that no
    /// slice was used up, and the server goes on as if that client had not come.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failures.pop_front()
    }

    /// How many clients have come so far, and not withdrawn.
    pub fn clients(&self) -> u64 {
        self.counters.clients - self.withdrawals
    }

    pub fn sleeps(&self) -> u64 {
        self.pacer.sleeps()
    }

    pub fn has_clients(&self) -> bool {
        self.seats.iter().any(Option::is_some)
    }

    /// Whether all the clients that this server is for have come and gone.
    pub fn is_finished(&self) -> bool {
        let all_came = !self.given_out.contains(&false);
        !self.settings.keep_serving && all_came && !self.has_clients()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters;
        self.seats
            .iter()
            .flatten()
            .for_each(|session| session.add_to(&mut counters));
        self.pacer.add_to(&mut counters);
        counters
    }
}
