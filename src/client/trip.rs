//! Where an I/O's time goes once it has left the client, for `breakdown=1`.

use std::time::Duration;

use crate::{
    times::{Nanos, nanos},
    transport::Completes,
};

/// The round trip of one work request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lap {
    pub ticket: u64,
    pub sent: Nanos,
    /// When its completion was seen. [`Nanos::MAX`] until then.
    arrived: Nanos,
}

impl Lap {
    pub fn arrive(&mut self, now: Nanos) {
        self.arrived = self.arrived.min(now);
    }
}

/// How a lap has ended: with an answer, which tells the medium's time, or with its completion.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    pub at: Nanos,
    pub medium: Option<Nanos>,
}

/// An I/O's parts, other than the client's. Only a timed job's reads and writes have them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trip {
    pub link: Nanos,
    pub medium: Nanos,
    pub server_wait: Nanos,
    /// Of the client's part: how long an open loop had no room for it.
    pub backlog: Nanos,
    /// Whether the server's CPU has had a part in it.
    pub is_answered: bool,
    /// Whether some of the link's time is in `server_wait`.
    pub hides_link: bool,
    /// Whether its flush has had to wait for one ahead.
    pub(super) is_held: bool,
    /// The time up to here is accounted for.
    until: Nanos,
}

impl Trip {
    /// Adds what lies ahead of `limit` of a lap that the I/O has waited for. Laps may overlap, and
    /// no time counts twice. A server's word is believed only as far as the lap has room for it.
    pub fn add(&mut self, lap: Lap, finish: Finish, limit: Nanos) {
        let end = finish.at.max(lap.sent);
        let medium_start = end.saturating_sub(finish.medium.unwrap_or(0)).max(lap.sent);
        let arrived = (finish.medium).map_or(end, |_| lap.arrived.clamp(lap.sent, medium_start));
        let limit = limit.max(self.until);
        let [sent, arrived, medium_start, end] =
            [lap.sent, arrived, medium_start, end].map(|it| it.clamp(self.until, limit));
        self.link += arrived - sent;
        self.server_wait += medium_start - arrived;
        self.medium += end - medium_start;
        self.is_answered |= finish.medium.is_some();
        self.until = end;
    }

    pub(super) fn hold(&mut self, now: Nanos) {
        (self.is_held, self.until) = (true, now);
    }

    /// The I/O is done with the completion of its own work request.
    pub(super) fn arrive(&mut self, now: Nanos) {
        self.link += now.saturating_sub(self.until);
    }
}

/// Stamps a connection's work requests.
pub struct Stopwatch {
    clock: fn() -> Duration,
    completes: Completes,
    /// Of the newest work request.
    lap: Lap,
}

impl Stopwatch {
    pub fn new(clock: fn() -> Duration, completes: Completes) -> Self {
        let lap = Lap::default();
        Self {
            clock,
            completes,
            lap,
        }
    }

    pub fn now(&self) -> Nanos {
        nanos((self.clock)())
    }

    pub fn lap(&self) -> Lap {
        self.lap
    }

    /// Whether a request's completion tells how long the link has taken.
    pub fn needs_completions(&self) -> bool {
        self.completes == Completes::OnArrival
    }

    pub fn copies(&self) -> bool {
        self.completes == Completes::OnPosting
    }

    /// Follows the posting of a work request, which began at `sent`.
    pub fn posted(&mut self, ticket: u64, sent: Nanos, moves_data: bool) {
        let arrived = match self.completes {
            Completes::OnArrival => Nanos::MAX,
            Completes::OnPosting if moves_data => self.now(),
            Completes::OnPosting | Completes::OnSending => sent,
        };
        self.lap = Lap {
            ticket,
            sent,
            arrived,
        };
    }

    /// The newest work request has carried data of that I/O.
    pub fn add_data(&self, trip: &mut Trip) {
        trip.hides_link |= self.completes == Completes::OnSending;
        if self.copies() {
            trip.link += self.lap.arrived.saturating_sub(self.lap.sent);
            trip.until = self.lap.arrived;
        } else if trip.until == 0 {
            trip.until = self.lap.sent;
        }
    }
}
