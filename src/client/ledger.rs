//! Which I/Os wait for what, and which are done.

use std::collections::VecDeque;

use super::{
    Done, IoId,
    connection::{Awaited, unasked},
    trip::{Finish, Lap, Moment},
};
use crate::{
    error::{Result, ensure},
    times::Nanos,
};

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
    pub lap: Lap,
}

/// A tail that the client has yet to write. The data that it covers is persistent.
#[derive(Clone, Copy)]
pub struct DueTail {
    pub writes: u64,
    pub value: u64,
}

/// I/Os that leave in order, as a count reaches their marks.
type Waiting = VecDeque<(u64, Done)>;

fn release(waiting: &mut Waiting, count: u64, mut on_done: impl FnMut(Done)) {
    while let Some(&(_, done)) = waiting.front().filter(|&&(mark, _)| mark <= count) {
        waiting.pop_front();
        on_done(done);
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
    /// The last write whose flush has had to wait for one ahead, if the job is timed.
    last_held: u64,
    pub due_tail: Option<DueTail>,
    done: VecDeque<Done>,
}

impl Ledger {
    pub fn new(depth: usize, most_flushes: usize) -> Self {
        Self {
            transfers: VecDeque::with_capacity(depth),
            waiters: VecDeque::with_capacity(depth),
            flushes: VecDeque::with_capacity(most_flushes),
            answered: 0,
            persisted: 0,
            last_held: 0,
            due_tail: None,
            done: VecDeque::with_capacity(depth),
        }
    }

    pub fn await_transfer(&mut self, io: Done, ticket: u64) {
        self.transfers.push_back((ticket, io));
    }

    pub fn await_persistence(&mut self, io: Done, writes: u64) {
        if writes <= self.persisted {
            self.done.push_back(io);
        } else {
            self.waiters.push_back((writes, io));
        }
    }

    pub fn flush_sent(&mut self, flush: Flush) {
        self.flushes.push_back(flush);
    }

    /// The writes after the first `requested` wait for their flush from now on.
    pub fn hold_back(&mut self, requested: u64, now: Nanos) {
        let known = requested.max(self.last_held);
        for (writes, io) in self.waiters.iter_mut().rev().take_while(|it| it.0 > known) {
            self.last_held = self.last_held.max(*writes);
            io.trip.hold(now);
        }
    }

    pub fn take_completion(&mut self, ticket: u64, now: Option<Moment>) {
        release(&mut self.transfers, ticket, |mut io| {
            now.inspect(|now| io.trip.arrive(now.time));
            self.done.push_back(io)
        });
        if let Some(now) = now {
            let laps = self.flushes.iter_mut().map(|flush| &mut flush.lap);
            (laps.take_while(|lap| lap.ticket <= ticket)).for_each(|lap| lap.arrive(now));
        }
        let is_finished =
            |flush: &&Flush| matches!(flush.mark, Mark::Completion(own) if own <= ticket);
        let count = self.flushes.iter().take_while(is_finished).count();
        self.settle(count, now.map(|at| Finish { at, medium: None }));
    }

    /// Believes a server's answer only if it is to a request that is out, and for the right bytes.
    /// A card that gave the server too short a length for an immediate would show here.
    pub fn take_answer(
        &mut self,
        number: u64,
        bytes: Option<u64>,
        finish: Option<Finish>,
    ) -> Result<()> {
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
        self.settle(count, finish);
        Ok(())
    }

    /// So many of the oldest flushes are done.
    fn settle(&mut self, count: usize, finish: Option<Finish>) {
        for _ in 0..count {
            let flush @ Flush { writes, .. } = self.flushes.pop_front().expect("it is out");
            finish.inspect(|&finish| self.add_to_trips(flush, finish));
            match flush.owed_tail {
                Some(value) => self.due_tail = Some(DueTail { writes, value }),
                None => self.persisted = writes,
            }
        }
        self.answered += count as u64;
        release(&mut self.waiters, self.persisted, |io| {
            self.done.push_back(io)
        });
    }

    /// A write that was held back has waited for this flush too, until its own was sent. Counting
    /// that as the client's time would blame the client for a stall of the server.
    fn add_to_trips(&mut self, flush: Flush, finish: Finish) {
        if flush.owed_tail.is_some() {
            self.last_held = self.last_held.max(flush.writes);
        }
        let (mut later, last) = (
            self.flushes.iter().peekable(),
            flush.writes.max(self.last_held),
        );
        for (writes, io) in self.waiters.iter_mut().take_while(|it| it.0 <= last) {
            if *writes <= flush.writes {
                io.trip.add(flush.lap, finish, Nanos::MAX);
                // Its tail may have to wait for an earlier one.
                io.trip.is_held |= flush.owed_tail.is_some();
            } else if io.trip.is_held {
                while later.next_if(|it| it.writes < *writes).is_some() {}
                let own_sent = later.peek().map_or(Nanos::MAX, |own| own.lap.sent);
                io.trip.add(flush.lap, finish, own_sent);
            }
        }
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

    pub fn take_done(&mut self) -> Option<Done> {
        self.done.pop_front()
    }

    /// The I/Os that are not done.
    pub fn unfinished(&self) -> impl Iterator<Item = IoId> {
        (self.transfers.iter().chain(&self.waiters)).map(|(_, it)| it.io)
    }
}
