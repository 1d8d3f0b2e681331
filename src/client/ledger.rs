//! Which I/Os wait for what, and which are done.

use std::collections::VecDeque;

use super::IoId;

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
    /// For each request that is out, the last write that it covers.
    requests: Gate<u64>,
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
    pub fn request_sent(&mut self, mark: u64, through: u64) {
        self.requests.0.push_back((mark, through));
    }

    pub fn transfers_finished(&mut self, ticket: u64) {
        while let Some(io) = self.transfers.release(ticket) {
            self.done.push_back(io);
        }
    }

    pub fn requests_answered(&mut self, mark: u64) {
        while let Some(through) = self.requests.release(mark) {
            self.persisted = through;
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
