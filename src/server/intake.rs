//! What a connection's books work with as they take a request.

use std::time::Duration;

use record::Counters;

use crate::{
    error::{Result, ensure},
    polling::Clock,
    protocol::{MAX_RANGES, MAX_TRANSFERS_IN_REQUEST, Range, Tail, Transfer, tail_of},
    storage::{SliceId, Staged},
    transport::ConnectionId,
};

/// Room for a request's contents, so that taking one allocates nothing.
pub struct Scratch {
    pub ranges: Vec<Range>,
    pub transfers: Vec<Transfer>,
    /// Where each of those lies.
    pub staged: Vec<Staged>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self {
            ranges: Vec::with_capacity(MAX_RANGES),
            transfers: Vec::with_capacity(MAX_TRANSFERS_IN_REQUEST),
            staged: Vec::with_capacity(MAX_TRANSFERS_IN_REQUEST),
        }
    }
}

/// For one poll.
pub struct Intake<'a, S> {
    pub storage: &'a mut S,
    pub scratch: &'a mut Scratch,
    pub counters: &'a mut Counters,
    pub clock: &'a dyn Clock,
    pub taken: Option<Duration>,
}

impl<S> Intake<'_, S> {
    /// One reading serves all the requests of a poll.
    pub fn now(&mut self) -> Duration {
        *self.taken.get_or_insert_with(|| self.clock.now())
    }
}

pub enum Taken {
    /// So many have gone to the storage.
    Tasks(usize),
    Goodbye,
}

/// The part of the workspace that a client's requests may name.
#[derive(Clone, Copy)]
pub struct Slice {
    pub id: SliceId,
    pub connection: ConnectionId,
    /// In a log, without the page of its tail.
    range: Range,
    /// Within the workspace, if this server moves the tail of this client's log.
    tail: Option<Range>,
}

impl Slice {
    pub fn new(id: SliceId, connection: ConnectionId, whole: Range, is_log: bool) -> Self {
        let tail = tail_of(whole.length).filter(|_| is_log);
        Self {
            id,
            connection,
            range: Range::new(whole.offset, tail.map_or(whole.length, |tail| tail.offset)),
            tail: tail.map(|tail| tail.inside(whole)),
        }
    }

    /// Where the client's `range` lies in the workspace. `what` it is wanted for goes into the error.
    pub fn locate(&self, what: &str, range: Range) -> Result<Range> {
        ensure!(
            range.fits_in(self.range.length),
            Kind::Protocol,
            "it asked for {what} of {range}, outside its workspace of {} bytes",
            self.range.length
        );
        Ok(Range::new(self.range.offset + range.offset, range.length))
    }

    pub fn is_log(&self) -> bool {
        self.tail.is_some()
    }

    pub fn tail(&self, value: u64) -> Option<Tail> {
        self.tail.map(|place| Tail { place, value })
    }
}
