//! Which I/Os wait for what, and which are done.

use std::collections::VecDeque;

use super::log::DueTail;
use crate::error::{Error, Result, ensure, failure};

pub type IoId = u32;

/// What a request covers, together with all before it.
#[derive(Clone, Copy)]
pub struct Covered {
    pub writes: u64,
    /// As the server counts them in its answer.
    pub bytes: u64,
    /// The value that the client must then give the tail, before the writes are done.
    pub tail: Option<u64>,
}

/// Entries that leave in order, as a count reaches their marks.
type Marked<T> = VecDeque<(u64, T)>;

#[inline]
fn release<T>(entries: &mut Marked<T>, count: u64) -> Option<T> {
    let is_due = entries.front()?.0 <= count;
    Some(is_due.then(|| entries.pop_front())??.1)
}

/// Writes are numbered from 1, in the order in which they are posted.
pub struct Ledger {
    /// I/Os that are done when the transport is, by the ticket of their work request.
    transfers: Marked<IoId>,
    /// I/Os that are done when so many writes are persistent.
    waiters: Marked<IoId>,
    /// The requests that are out.
    requests: Marked<Covered>,
    answered: u64,
    persisted: u64,
    pub due_tail: Option<DueTail>,
    done: VecDeque<IoId>,
}

impl Ledger {
    pub fn new(depth: usize, most_requests: usize) -> Self {
        Self {
            transfers: VecDeque::with_capacity(depth),
            waiters: VecDeque::with_capacity(depth),
            requests: VecDeque::with_capacity(most_requests),
            answered: 0,
            persisted: 0,
            due_tail: None,
            done: VecDeque::with_capacity(depth),
        }
    }

    pub fn await_transfer(&mut self, io: IoId, ticket: u64) {
        self.transfers.push_back((ticket, io));
    }

    pub fn await_persistence(&mut self, io: IoId, writes: u64) {
        if writes <= self.persisted {
            self.done.push_back(io);
        } else {
            self.waiters.push_back((writes, io));
        }
    }

    /// `mark` is the request's number or, where the server takes no part, the ticket of its
    /// read-back or FLUSH.
    pub fn request_sent(&mut self, mark: u64, covered: Covered) {
        self.requests.push_back((mark, covered));
    }

    pub fn transfers_finished(&mut self, ticket: u64) {
        while let Some(io) = release(&mut self.transfers, ticket) {
            self.done.push_back(io);
        }
    }

    /// Believes a server's answer only if it is to a request that is out, and for the right bytes.
    /// A card that gave the server too short a length for an immediate would show here.
    #[inline(always)]
    pub fn take_answer(&mut self, number: u64, bytes: Option<u64>) -> Result<()> {
        let requests = &self.requests;
        let place = requests
            .front()
            .and_then(|&(first, _)| number.checked_sub(first));
        let (_, asked) = place
            .and_then(|place| requests.get(place as usize))
            .ok_or_else(unasked_answer)?;
        let flushed = bytes.unwrap_or(asked.bytes);
        ensure!(
            flushed == asked.bytes,
            Kind::Protocol,
            "it has flushed {flushed} bytes where {} were asked for (if its card misreports the \
             length of a write, wire=classic avoids that)",
            asked.bytes
        );
        self.requests_answered(number);
        Ok(())
    }

    #[inline(always)]
    pub fn requests_answered(&mut self, mark: u64) {
        while let Some(Covered { writes, tail, .. }) = release(&mut self.requests, mark) {
            self.answered += 1;
            match tail {
                Some(value) => self.due_tail = Some(DueTail { writes, value }),
                None => self.persisted = writes,
            }
        }
        while let Some(io) = release(&mut self.waiters, self.persisted) {
            self.done.push_back(io);
        }
    }

    pub fn requests_out(&self) -> usize {
        self.requests.len()
    }

    pub fn answered(&self) -> u64 {
        self.answered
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
            .iter()
            .chain(&self.waiters)
            .map(|entry| entry.1)
    }
}

pub fn unasked_answer() -> Error {
    failure!(Kind::Protocol, "an answer came that was never asked for")
}
