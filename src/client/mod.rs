//! The client: I/Os in, work requests and flushes out, completed I/Os back.
#![forbid(unsafe_code)]

mod connection;
mod journal;
mod ledger;
mod method;
mod paced;
mod queue;
mod ranges;
mod replicas;
mod schedule;
mod settings;
mod staged;
mod stall;
mod striped;
mod trip;

use std::{collections::VecDeque, time::Duration};

pub use journal::{Journal, Lag, Replication};
pub use method::client;
pub use paced::{OpenLoop, Paced};
pub use queue::{Action, Arrival, Done, Farewell, IoId, IoQueue, ServerSummary, Summary};
pub use ranges::Unflushed;
use record::{Counters, TailUpdate};
pub use replicas::ReplicaSet;
pub use schedule::{Arrivals, Process, Schedule};
pub use settings::{Method, Persist, Settings};
pub use striped::Striped;
pub use trip::Trip;

use self::{
    connection::{Connection, Heard},
    ledger::{DueTail, Flush, Ledger, Mark},
    method::Terms,
    trip::{Finish, Stopwatch},
};
use crate::{
    error::Result,
    limits::MAX_UNSYNCED_RANGES,
    polling::{Clock, Wait},
    protocol::{Greeting, Range, TAIL_CONTEXT, Tail, tail_of},
    transport::{
        Transport, Work,
        poll_set::{PollSet, Waitable},
    },
};

/// Making the tail 0 counts as a log's first write.
const RESET: u64 = 1;

/// Keeps the books of a connection on which I/Os go straight to the workspace, and has its method post the flushes.
struct Client<M, T> {
    connection: Connection<T>,
    method: M,
    terms: Terms,
    settings: Settings,
    slice_size: u64,
    /// I/Os that are not posted yet. The first `committed` of them lack only room.
    queued: VecDeque<(IoId, Action)>,
    committed: usize,
    /// Writes so far; how many of them must be flushed; how many a flush has named.
    writes: u64,
    due: u64,
    requested: u64,
    /// The bytes of all ranges that flushes have named, tails included.
    requested_bytes: u64,
    unflushed: Unflushed,
    /// Where the tail is, from [`IoQueue::begin_log`] on.
    log: Option<Range>,
    /// How many writes the last tail covers that was posted after an answer.
    writes_in_tail: u64,
    /// The transfers since the last that was signalled.
    unsignalled: u32,
    ledger: Ledger,
    counters: Counters,
}

impl<M: method::Method, T: Transport + Waitable> Client<M, T> {
    fn new(transport: T, settings: Settings, server: Greeting) -> Self {
        let (depth, method) = (settings.depth as usize, M::new(&server, settings.is_log));
        let mut terms = method.terms();
        terms.credits = terms.credits.min(settings.most_requests() as usize);
        let most_ranges = match settings.persist {
            Persist::Fsync => MAX_UNSYNCED_RANGES,
            Persist::Write | Persist::Never => depth,
        };
        Self {
            connection: Connection::new(transport, &settings, &server),
            method,
            terms,
            settings,
            slice_size: server.region.length,
            queued: VecDeque::with_capacity(depth),
            committed: 0,
            writes: 0,
            due: 0,
            requested: 0,
            requested_bytes: 0,
            unflushed: Unflushed::new(most_ranges, terms.longest_range),
            log: None,
            writes_in_tail: 0,
            unsignalled: 0,
            ledger: Ledger::new(depth, terms.credits),
            counters: Counters::default(),
        }
    }

    fn post_batch(&mut self, now: Duration) -> Result<Wait> {
        let is_batch = self.queued.len() - self.committed > 1;
        self.committed = self.queued.len();
        // A job whose queue is full waits next, so its flush may as well share this doorbell.
        let is_full = self.unpersisted_writes() + 1 == u64::from(self.settings.depth);
        self.post(is_batch || (is_full && self.should_flush_before_waiting(1)))?;
        // A write may be held back behind a flush that has been answered meanwhile.
        if self.requested < self.due && self.collect()? > 0 {
            self.post(false)?;
        }
        let wait = self.connection.wait_after_commit(now);
        if wait == Wait::CheckEvents {
            self.collect()?;
            self.post(false)?;
            self.connection
                .check_deadlines(self.ledger.awaited(), now)?;
        }
        Ok(wait)
    }

    /// Whether a job that waits should stop holding back its writes, with `more` still to post.
    /// No further write comes meanwhile. Even so, a flush for each one would break the stream
    /// into single writes; two groups of like size keep both ends busy.
    fn should_flush_before_waiting(&self, more: u64) -> bool {
        self.writes + more - self.requested >= self.requested - self.ledger.persisted()
    }

    /// Posts the committed I/Os, as far as room and credits allow. Unless `urgent`, writes that
    /// follow a flush that is still out wait to share the next one.
    fn post(&mut self, urgent: bool) -> Result<()> {
        if let Some(place) = self.log {
            self.post_due_tail(place)?;
            // Until its reset is persistent, an earlier job's tail would cover this job's records.
            if self.ledger.persisted() < RESET {
                return Ok(());
            }
        }
        while self.committed > 0 && self.post_io(self.queued[0])? {
            self.queued.pop_front();
            self.committed -= 1;
        }
        let is_closing = !self.connection.is_running();
        if is_closing {
            self.due = self.writes;
        }
        let has_lists = self.terms.ranges_per_flush > 1 && self.settings.persist == Persist::Write;
        let can_share = has_lists || self.log.is_some();
        if urgent || is_closing || !can_share || self.ledger.flushes_out() == 0 {
            while self.requested < self.due && self.post_flush()? {}
        }
        if let Some(stopwatch) = self
            .connection
            .stopwatch()
            .filter(|_| self.requested < self.due)
        {
            self.ledger.hold_back(self.requested, stopwatch.now());
        }
        match is_closing && self.is_drained() {
            true => self.connection.take_leave(),
            false => Ok(()),
        }
    }

    /// False if the I/O has to wait for room.
    fn post_io(&mut self, (io, action): (IoId, Action)) -> Result<bool> {
        match action {
            Action::Write { buffer, range } => match self.settings.persist {
                Persist::Write => self.post_persistent_write(io, buffer, range),
                Persist::Fsync => self.post_write_for_sync(io, buffer, range),
                Persist::Never => self.post_transfer(io, write(buffer, range, None)),
            },
            Action::Read { buffer, range } => self.post_transfer(io, Work::Read { buffer, range }),
            Action::Sync => {
                self.due = self.writes;
                self.ledger.await_persistence(io.into(), self.writes);
                Ok(true)
            }
        }
    }

    /// Posts a write that is done when it is persistent.
    fn post_persistent_write(&mut self, io: IoId, buffer: usize, range: Range) -> Result<bool> {
        // A flush that is full need not wait for the rest of the batch.
        if self
            .unflushed
            .is_full_for(range, self.terms.ranges_per_flush)
        {
            self.post_flush()?;
        }
        if !self.connection.has_room_for(1) {
            return Ok(false);
        }
        let is_lone = self.committed == 1 && self.unpersisted_writes() == 0;
        // A copy can be timed only apart from the request that wakes the server.
        let may_ask = is_lone && !self.connection.stopwatch().is_some_and(Stopwatch::copies);
        let immediate = may_ask
            .then(|| self.method.immediate_for_lone(range))
            .flatten();
        self.connection.post(write(buffer, range, immediate))?;
        self.record_write(range);
        self.due = self.writes;
        // Ahead of the ledger, since an I/O that fails here stays queued.
        if is_lone && immediate.is_none() {
            self.connection.submit()?;
        }
        self.ledger
            .await_persistence(self.just_posted(io), self.writes);
        if immediate.is_some() {
            self.counters.immediates += 1;
            self.data_requested(Mark::Answer(self.next_flush()), 1);
        }
        Ok(true)
    }

    /// Posts a write that a later sync is to persist.
    fn post_write_for_sync(&mut self, io: IoId, buffer: usize, range: Range) -> Result<bool> {
        // Flushing early keeps the record bounded when no sync comes.
        if self.unflushed.is_full_for(range, MAX_UNSYNCED_RANGES) {
            self.due = self.writes;
            if !self.post_flush()? {
                return Ok(false);
            }
        }
        let posted = self.post_transfer(io, write(buffer, range, None))?;
        if posted {
            self.record_write(range);
        }
        Ok(posted)
    }

    /// Posts an I/O that is done when the transport is.
    fn post_transfer(&mut self, io: IoId, work: Work<'_>) -> Result<bool> {
        if !self.connection.has_room_for(1) {
            return Ok(false);
        }
        self.unsignalled += 1;
        let is_awaited =
            self.unsignalled >= self.settings.reaped_together || !self.is_transfer_next();
        let ticket = self.connection.post_counted(work, is_awaited)?;
        if is_awaited {
            self.unsignalled = 0;
        }
        self.ledger.await_transfer(self.just_posted(io), ticket);
        Ok(true)
    }

    /// Whether the I/O at hand is followed at once by one whose completion will cover it.
    fn is_transfer_next(&self) -> bool {
        let is_transfer = |&(_, action): &(IoId, Action)| match (action, self.settings.persist) {
            (Action::Sync, _) | (Action::Write { .. }, Persist::Write) => false,
            (Action::Write { .. }, Persist::Fsync) => {
                self.unflushed.len() + 1 < MAX_UNSYNCED_RANGES
            }
            _ => true,
        };
        self.committed > 1 && is_transfer(&self.queued[1]) && self.connection.has_room_for(2)
    }

    fn just_posted(&self, io: IoId) -> Done {
        let mut io = Done::from(io);
        self.connection.add_data(&mut io.trip);
        io
    }

    fn record_write(&mut self, range: Range) {
        self.writes += 1;
        self.unflushed.add(range, self.writes);
    }

    fn can_flush(&self, work_requests: u64) -> bool {
        self.ledger.flushes_out() < self.terms.credits
            && self.connection.has_room_for(work_requests)
    }

    /// Flushes the oldest ranges. False if there is no credit or room.
    fn post_flush(&mut self) -> Result<bool> {
        if !self.can_flush(self.terms.work_per_flush) {
            return Ok(false);
        }
        let count = self.unflushed.len().min(self.terms.ranges_per_flush);
        let (number, ranges) = (self.next_flush(), || self.unflushed.oldest(count));
        let tail = self.log.map(|place| Tail {
            place,
            value: ranges().fold(self.counters.bytes, |sum, range| sum + range.length),
        });
        let mark = (self.method).flush(&mut self.connection, number, ranges(), tail)?;
        self.data_requested(mark, count);
        Ok(true)
    }

    /// One tail is out at a time, so that none is overwritten while the server saves it.
    fn post_due_tail(&mut self, place: Range) -> Result<()> {
        let is_ready = self.writes_in_tail <= self.ledger.persisted() && self.can_flush(2);
        if let Some(DueTail { writes, value }) = self.ledger.due_tail.take_if(|_| is_ready) {
            let (number, tail) = (self.next_flush(), Tail { place, value });
            let (mark, bytes) = self.method.move_tail(&mut self.connection, number, tail)?;
            self.writes_in_tail = writes;
            self.flush_sent(mark, (1, bytes), writes, None);
        }
        Ok(())
    }

    fn next_flush(&self) -> u64 {
        self.counters.requests + 1
    }

    fn data_requested(&mut self, mark: Mark, ranges: usize) {
        let bytes;
        (bytes, self.requested) = self.unflushed.remove(ranges);
        self.counters.bytes += bytes;
        let owes_tail = self.log.is_some() && self.terms.tail_update == TailUpdate::AfterAnswer;
        let owed_tail = owes_tail.then_some(self.counters.bytes);
        self.flush_sent(mark, (ranges, bytes), self.requested, owed_tail);
    }

    fn flush_sent(
        &mut self,
        mark: Mark,
        (ranges, bytes): (usize, u64),
        writes: u64,
        owed_tail: Option<u64>,
    ) {
        self.counters.requests += 1;
        self.counters.ranges += ranges as u64;
        self.requested_bytes += bytes;
        self.ledger.flush_sent(Flush {
            mark,
            writes,
            bytes: self.requested_bytes,
            owed_tail,
            lap: self.connection.lap(),
        });
    }

    fn collect(&mut self) -> Result<usize> {
        self.connection.collect(|heard, now| match heard {
            Heard::Completion(ticket) => {
                self.ledger.take_completion(ticket, now);
                Ok(())
            }
            Heard::Transferred(_) => Err(connection::unasked()),
            Heard::Answer {
                context,
                bytes,
                medium,
            } => {
                let number = self.log.map_or(context, |_| context & !TAIL_CONTEXT);
                let finish = now.map(|at| Finish { at, medium });
                self.ledger.take_answer(number, bytes, finish)
            }
        })
    }

    fn unpersisted_writes(&self) -> u64 {
        self.writes - self.ledger.persisted()
    }

    fn unfinished(&self) -> impl Iterator<Item = IoId> {
        (self.ledger.unfinished()).chain(self.queued.iter().map(|&(io, _)| io))
    }
}

impl<M: method::Method, T: Transport + Waitable> IoQueue for Client<M, T> {
    fn begin_log(&mut self) {
        assert!(self.settings.is_log && self.writes == 0);
        self.log = tail_of(self.slice_size);
        (self.writes, self.due, self.requested) = (RESET, RESET, RESET);
        let (writes, value) = (RESET, 0);
        self.ledger.due_tail = Some(DueTail { writes, value });
    }

    fn check(&self, action: Action) -> Result<()> {
        let size = self.log.map_or(self.slice_size, |tail| tail.offset);
        self.settings.check_action(action, size)
    }

    fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.check(action)?;
        if let Action::Write { range, .. } = action {
            self.connection.transport().expect_write(range);
        }
        self.queued.push_back((io, action));
        Ok(())
    }

    fn commit(&mut self, now: Duration) -> Result<Wait> {
        let posted = self.post_batch(now);
        let wait = self.connection.submit_after(posted)?;
        if self.connection.polls_after_commit() {
            self.collect()?;
        }
        Ok(wait)
    }

    fn step(&mut self, clock: &dyn Clock) -> Result<Wait> {
        let done = self.done();
        let found = self.collect()? > 0;
        let posted = self.post(!found && self.should_flush_before_waiting(0));
        self.connection.submit_after(posted)?;
        let found_work = found || self.done() > done;
        (self.connection).wait_after_step(found_work, self.ledger.awaited(), clock)
    }

    fn done(&self) -> usize {
        self.ledger.done()
    }

    fn take_done(&mut self) -> Option<Done> {
        self.ledger.take_done()
    }

    fn is_drained(&self) -> bool {
        self.unpersisted_writes() == 0 && self.unfinished().next().is_none()
    }

    fn close(&mut self, farewell: Farewell, _: Duration) {
        self.committed = self.queued.len();
        self.connection.close(farewell);
    }

    fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    fn abandon(&mut self) {
        self.connection.disconnect();
    }

    fn summary(&self) -> Summary {
        let mut server = ServerSummary {
            counters: self.counters,
            tail_update: self.settings.is_log.then_some(self.terms.tail_update),
            unfinished: self.unfinished().collect(),
            unpersisted_writes: self.unpersisted_writes(),
            ..ServerSummary::default()
        };
        self.connection.add_to(&mut server.counters);
        Summary {
            servers: vec![server],
            arrivals: None,
        }
    }
}

impl<M, T: Waitable> Waitable for Client<M, T> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.connection.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.connection.take_events(set, sleep)
    }

    fn relax(&self) {
        self.connection.relax();
    }
}

fn write(buffer: usize, range: Range, immediate: Option<u32>) -> Work<'static> {
    Work::Write {
        buffer,
        range,
        immediate,
    }
}
