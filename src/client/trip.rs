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
    /// When its completion was seen.
    arrived: Option<Moment>,
}

impl Lap {
    pub fn arrive(&mut self, now: Moment) {
        self.arrived.get_or_insert(now);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub time: Nanos,
    /// For how long the server's memory has worked for this connection, by the answers so far.
    busy: Nanos,
}

/// How a lap has ended: with an answer, which tells the medium's time, or with its completion.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    pub at: Moment,
    pub medium: Option<Nanos>,
}

/// An I/O's parts, other than the client's. Only a timed job's reads and writes have them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trip {
    pub link: Nanos,
    pub medium: Nanos,
    pub server_wait: Nanos,
    /// Of the client's part: its wait for room in an open loop, and for a replica that lags.
    pub backlog: Nanos,
    /// When the first of it was posted.
    pub left: Nanos,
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
        let (end, arrival) = (
            finish.at.time.max(lap.sent),
            lap.arrived.unwrap_or(finish.at),
        );
        let own_start = end.saturating_sub(finish.medium.unwrap_or(0)).max(lap.sent);
        let arrived = (finish.medium).map_or(end, |_| arrival.time.clamp(lap.sent, own_start));
        // To wait behind the fence of an earlier request is to wait for the medium.
        let served = own_start.min(arrived + (finish.at.busy - arrival.busy));
        let limit = limit.max(self.until);
        let [sent, arrived, served, own_start, end] =
            [lap.sent, arrived, served, own_start, end].map(|it| it.clamp(self.until, limit));
        self.link += arrived - sent;
        self.server_wait += own_start - served;
        self.medium += (served - arrived) + (end - own_start);
        self.is_answered |= finish.medium.is_some();
        self.until = end;
        self.leave(lap);
    }

    fn leave(&mut self, lap: Lap) {
        if self.left == 0 {
            self.left = lap.sent;
        }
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
    /// The end of a copy, for as long as nothing but further posting has followed it.
    copied: Option<Nanos>,
    /// Whether an answer's time leaves out that of the requests ahead, as on memory. On iWARP the wait
    /// for those cannot be told from the link.
    adds_up_answers: bool,
    /// See [`Moment::busy`], and the time of the last answer.
    busy: Nanos,
    answered: Nanos,
}

impl Stopwatch {
    pub fn new(clock: fn() -> Duration, completes: Completes, is_on_disk: bool) -> Self {
        let lap = Lap::default();
        Self {
            clock,
            completes,
            lap,
            copied: None,
            adds_up_answers: !is_on_disk && completes != Completes::OnSending,
            busy: 0,
            answered: 0,
        }
    }

    pub fn now(&self) -> Nanos {
        nanos((self.clock)())
    }

    pub fn at(&self, time: Nanos) -> Moment {
        let busy = self.busy;
        Moment { time, busy }
    }

    /// Follows each answer.
    pub fn add_answer(&mut self, now: Nanos, medium: Nanos) {
        let since_last = now.saturating_sub(self.answered);
        self.busy += medium.min(since_last) * Nanos::from(self.adds_up_answers);
        self.answered = self.answered.max(now);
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

    /// Comes before the posting of a work request.
    pub fn start(&mut self) -> Nanos {
        self.copied.take().unwrap_or_else(|| self.now())
    }

    /// No further work request follows at once.
    pub fn pause(&mut self) {
        self.copied = None;
    }

    /// Follows the posting of a work request, which began at `sent`.
    pub fn posted(&mut self, ticket: u64, sent: Nanos, moves_data: bool) {
        let arrived = match self.completes {
            Completes::OnArrival => None,
            Completes::OnPosting if moves_data => Some(*self.copied.insert(self.now())),
            Completes::OnPosting | Completes::OnSending => Some(sent),
        };
        let arrived = arrived.map(|time| self.at(time));
        self.lap = Lap {
            ticket,
            sent,
            arrived,
        };
    }

    /// The newest work request has carried data of that I/O.
    pub fn add_data(&self, trip: &mut Trip) {
        trip.hides_link |= self.completes == Completes::OnSending;
        trip.leave(self.lap);
        trip.until = trip.until.max(trip.left);
        if let Some(end) = self.lap.arrived.filter(|_| self.copies()) {
            trip.link += end.time.saturating_sub(self.lap.sent);
            trip.until = end.time;
        }
    }
}
