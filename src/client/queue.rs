//! What a client, a replica set and an open loop have in common, by which they wrap each other.

use std::time::Duration;

use record::{Arrivals, Counters, TailUpdate, Times};

use super::Trip;
use crate::{
    error::{Error, Result},
    polling::{Clock, Wait},
    protocol::Range,
    transport::poll_set::Waitable,
};

pub type IoId = u32;

/// `buffer` is an offset into the memory that the transport has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Write {
        buffer: usize,
        range: Range,
    },
    Read {
        buffer: usize,
        range: Range,
    },
    /// Done when every earlier write is persistent.
    Sync,
}

/// An I/O that is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    pub io: IoId,
    pub trip: Trip,
}

impl From<IoId> for Done {
    fn from(io: IoId) -> Self {
        let trip = Trip::default();
        Self { io, trip }
    }
}

/// When the next read or write may be queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It has been due since then.
    Due(Duration),
    /// Step, and ask again.
    Later,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    Goodbye,
    /// Of a job that has done no I/O, which gives its slice back.
    Withdrawal,
}

/// Takes I/Os and finishes them. No call sleeps. After an error it is of no further use, except
/// that I/Os already done stay done.
pub trait IoQueue: Waitable {
    /// Starts to make a log's tail 0, ahead of any I/O.
    fn begin_log(&mut self);

    fn next_arrival(&mut self, now: Duration) -> Arrival {
        Arrival::Due(now)
    }

    /// Refuses what [`Self::queue`] would.
    fn check(&self, action: Action) -> Result<()>;

    /// Holds an I/O until the next commit. It may have as many as its depth.
    fn queue(&mut self, io: IoId, action: Action) -> Result<()>;

    /// Issues the queued I/Os. It never asks for a sleep.
    fn commit(&mut self, now: Duration) -> Result<Wait>;

    /// Acts on the completions that are there, and says what to wait for before the next step.
    fn step(&mut self, clock: &dyn Clock) -> Result<Wait>;

    /// How many I/Os [`Self::take_done`] has to give.
    fn done(&self) -> usize;

    fn take_done(&mut self) -> Option<Done>;

    /// Why a server was lost that the job can do without, once for each.
    fn take_loss(&mut self) -> Option<Error> {
        None
    }

    /// Whether every I/O is done, and every write as persistent as it is meant to be.
    fn is_drained(&self) -> bool;

    /// The job ends before its work does, so whatever is due by now is missed.
    fn cut_short(&mut self, _now: Duration) {}

    /// Starts to issue what is queued, committed or not, to flush whatever no sync has covered,
    /// and to take leave. Step until closed.
    fn close(&mut self, farewell: Farewell, now: Duration);

    fn is_closed(&self) -> bool;

    /// For a job that waits no longer: says in `cause` which servers it has waited for.
    fn blame_the_silent(&mut self, cause: Error) -> Error {
        cause
    }

    /// Disconnects at once, so that the card lets go of the buffers.
    fn abandon(&mut self);

    fn summary(&self) -> Summary;
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub servers: Vec<ServerSummary>,
    pub arrivals: Option<Arrivals>,
}

#[derive(Clone, Debug, Default)]
pub struct ServerSummary {
    pub counters: Counters,
    pub tail_update: Option<TailUpdate>,
    /// The I/Os that it has not finished.
    pub unfinished: Vec<IoId>,
    /// The writes that are not known to be persistent there, though they were meant to be.
    pub unpersisted_writes: u64,
    // These tell the servers of a replica set apart.
    pub failure: Option<Error>,
    pub answer_times: Option<Times>,
    pub greatest_lag: u64,
    pub last_of_quorum: u64,
}
