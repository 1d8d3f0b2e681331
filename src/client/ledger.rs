//! Which I/Os wait for what, and which are done.

use std::collections::VecDeque;

use super::{
    IoId,
    connection::{Awaited, unasked},
};
use crate::error::{Result, ensure};

/// What shows that a flush is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// The server's answer to the request of this number, or to a later one.
    Answer(u64),
    /// The completion of the work request with this ticket, or of a later one.
    Completion(u64),
}

/// A flush that is out, and what it covers together with all before it.
#[derive(Clone, Copy)]
pub struct Flush {
    pub mark: Mark,
    pub writes: u64,
    /// As the server counts them in its answer.
    pub bytes: u64,
    /// The value that the client must then give the tail, before the writes are done.
    pub owed_tail: Option<u64>,
}

/// A tail that the client has yet to write. The data that it covers is persistent.
#[derive(Clone, Copy)]
pub struct DueTail {
    pub writes: u64,
    pub value: u64,
}

/// I/Os that leave in order, as a count reaches their marks.
type Waiting = VecDeque<(u64, IoId)>;

fn release(waiting: &mut Waiting, count: u64, done: &mut VecDeque<IoId>) {
    while let Some(&(_, io)) = waiting.front().filter(|&&(mark, _)| mark <= count) {
        waiting.pop_front();
        done.push_back(io);
    }
}

/// Writes are numbered from 1, in the order in which they are posted.
pub struct Ledger {
    /// I/Os that are done when the transport is, by the ticket of their work request.
    transfers: Waiting,
    /// I/Os that are done when so many writes are persistent.
    waiters: Waiting,
    flushes: VecDeque<Flush>,
    answered: u64,
    persisted: u64,
    pub due_tail: Option<DueTail>,
    done: VecDeque<IoId>,
}

impl Ledger {
    pub fn new(depth: usize, most_flushes: usize) -> Self {
        Self {
            transfers: VecDeque::with_capacity(depth),
            waiters: VecDeque::with_capacity(depth),
            flushes: VecDeque::with_capacity(most_flushes),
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

    pub fn flush_sent(&mut self, flush: Flush) {
        self.flushes.push_back(flush);
    }

    pub fn take_completion(&mut self, ticket: u64) {
        release(&mut self.transfers, ticket, &mut self.done);
        let is_finished =
            |flush: &&Flush| matches!(flush.mark, Mark::Completion(own) if own <= ticket);
        self.settle(self.flushes.iter().take_while(is_finished).count());
    }

    /// Believes a server's answer only if it is to a request that is out, and for the right bytes.
    /// A card that gave the server too short a length for an immediate would show here.
    pub fn take_answer(&mut self, number: u64, bytes: Option<u64>) -> Result<()> {
        let count = number.wrapping_sub(self.answered) as usize;
        let asked = self.flushes.get(count.wrapping_sub(1));
        let Some(asked) = asked.filter(|flush| flush.mark == Mark::Answer(number)) else {
            return Err(unasked());
        };
        let flushed = bytes.unwrap_or(asked.bytes);
        ensure!(
            flushed == asked.bytes,
            Kind::Protocol,
            "it has flushed {flushed} bytes where {} were asked for (if its card misreports the \
             length of a write, wire=classic avoids that)",
            asked.bytes
        );
        self.settle(count);
        Ok(())
    }

    /// So many of the oldest flushes are done.
    fn settle(&mut self, count: usize) {
        for Flush {
            writes, owed_tail, ..
        } in (0..count).map_while(|_| self.flushes.pop_front())
        {
            match owed_tail {
                Some(value) => self.due_tail = Some(DueTail { writes, value }),
                None => self.persisted = writes,
            }
        }
        self.answered += count as u64;
        release(&mut self.waiters, self.persisted, &mut self.done);
    }

    pub fn flushes_out(&self) -> usize {
        self.flushes.len()
    }

    pub fn awaited(&self) -> Awaited {
        Awaited {
            answered: self.answered,
            is_owed: !self.flushes.is_empty(),
        }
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
        (self.transfers.iter().chain(&self.waiters)).map(|&(_, io)| io)
    }
}
