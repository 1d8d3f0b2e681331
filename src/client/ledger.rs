//! Which I/Os wait for what, and which are done.

use std::collections::VecDeque;

use super::IoId;
use crate::error::{Error, Result, ensure, failure};

/// What a request covers, together with all before it.
#[derive(Clone, Copy)]
pub struct Covered {
    pub writes: u64,
    pub bytes: u64,
}

/// Entries that are released in order, as a count reaches their marks.
struct Gate<T>(VecDeque<(u64, T)>);

impl<T> Gate<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self(VecDeque::with_capacity(capacity))
    }

    fn release(&mut self, count: u64) -> Option<T> {
        self.0
            .pop_front_if(|(mark, _)| *mark <= count)
            .map(|(_, entry)| entry)
    }
}

/// Writes are numbered from 1, in the order in which they are posted.
pub struct Ledger {
    /// I/Os that are done when the transport is, by the ticket of their work request.
    transfers: Gate<IoId>,
    /// I/Os that are done when so many writes are persistent.
    waiters: Gate<IoId>,
    /// The requests that are out.
    requests: Gate<Covered>,
    persisted: u64,
    done: VecDeque<IoId>,
}

impl Ledger {
    pub fn new(depth: usize, most_requests: usize) -> Self {
        Self {
            transfers: Gate::with_capacity(depth),
            waiters: Gate::with_capacity(depth),
            requests: Gate::with_capacity(most_requests),
            persisted: 0,
            done: VecDeque::with_capacity(depth),
        }
    }

    pub fn await_transfer(&mut self, io: IoId, ticket: u64) {
        self.transfers.0.push_back((ticket, io));
    }

    pub fn await_persistence(&mut self, io: IoId, writes: u64) {
        if writes <= self.persisted {
            self.done.push_back(io);
        } else {
            self.waiters.0.push_back((writes, io));
        }
    }

    /// `mark` is the request's number or, for APM, the ticket of its read.
    pub fn request_sent(&mut self, mark: u64, covered: Covered) {
        self.requests.0.push_back((mark, covered));
    }

    pub fn transfers_finished(&mut self, ticket: u64) {
        while let Some(io) = self.transfers.release(ticket) {
            self.done.push_back(io);
        }
    }

    /// Believes a server's answer only if it is to a request that is out, and for the right bytes.
    /// A card that gave the server too short a length for an immediate would show here.
    pub fn take_answer(&mut self, number: u64, bytes: Option<u64>) -> Result<()> {
        let requests = &self.requests.0;
        let place = requests
            .front()
            .and_then(|&(first, _)| number.checked_sub(first));
        let (_, asked) = place
            .and_then(|place| requests.get(place as usize))
            .ok_or_else(unasked_answer)?;
        let flushed = bytes.unwrap_or(asked.bytes);
        ensure!(
            flushed == asked.bytes,
            EPROTO,
            "it has flushed {flushed} bytes where {} were asked for (if its card misreports the \
             length of a write, wire=classic avoids that)",
            asked.bytes
        );
        self.requests_answered(number);
        Ok(())
    }

    pub fn requests_answered(&mut self, mark: u64) {
        while let Some(covered) = self.requests.release(mark) {
            self.persisted = covered.writes;
        }
        while let Some(io) = self.waiters.release(self.persisted) {
            self.done.push_back(io);
        }
    }

    pub fn requests_out(&self) -> usize {
        self.requests.0.len()
    }

    pub fn persisted(&self) -> u64 {
        self.persisted
    }

    pub fn done(&self) -> usize {
        self.done.len()
    }

    pub fn take_done(&mut self) -> Option<IoId> {
        self.done.pop_front()
    }

    /// The I/Os that are not done.
    pub fn unfinished(&self) -> impl Iterator<Item = IoId> {
        self.transfers
            .0
            .iter()
            .chain(&self.waiters.0)
            .map(|&(_, io)| io)
    }
}

pub fn unasked_answer() -> Error {
    failure!(EPROTO, "an answer came that was never asked for")
}
