//! Turns the client's committed I/Os into work requests, as far as room and credits allow.

use record::TailUpdate;

use super::{
    ledger::{Covered, IoId},
    log::{DueTail, Log, RESET},
    settings::{MOST_WORK_FOR_REQUEST, Method, Persist},
    state::{Action, Client, Phase},
};
use crate::{
    error::Result,
    limits::MAX_UNSYNCED_RANGES,
    protocol::{Range, TAIL_CONTEXT, WITHDRAWAL, Wire, immediate_for},
    transport::{SERVER, Transport, Work},
};

impl<T: Transport> Client<T> {
    /// Unless `urgent`, writes that follow a request that is still out wait to share the next one.
    #[inline]
    pub(super) fn post(&mut self, urgent: bool) -> Result<()> {
        let has_work = self.committed > 0
            || self.requested < self.due
            || self.ledger.due_tail.is_some()
            || self.phase != Phase::Running;
        match has_work {
            true => self.post_work(urgent),
            false => Ok(()),
        }
    }

    fn post_work(&mut self, urgent: bool) -> Result<()> {
        if let Some(log) = self.log {
            if self.ledger.due_tail.is_some() {
                self.post_due_tail(log)?;
            }
            // Until its reset is persistent, an earlier job's tail would cover this job's records.
            if self.ledger.persisted() < RESET {
                return Ok(());
            }
        }
        while self.committed > 0 && self.post_io(self.staged[0])? {
            self.staged.pop_front();
            self.committed -= 1;
        }
        if self.phase != Phase::Running {
            return self.wind_down();
        }
        let has_lists = self.ranges_per_request > 1 && self.settings.persist == Persist::Write;
        let can_share = has_lists || self.log.is_some();
        if urgent || !can_share || self.ledger.requests_out() == 0 {
            while self.post_request()? {}
        }
        Ok(())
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
                self.ledger.await_persistence(io, self.writes);
                Ok(true)
            }
        }
    }

    /// Posts a write that is done when the server has persisted it.
    fn post_persistent_write(&mut self, io: IoId, buffer: usize, range: Range) -> Result<bool> {
        // A request that is full need not wait for the rest of the batch.
        if self.unflushed.len() >= self.ranges_per_request && !self.unflushed.would_merge(range) {
            self.post_request()?;
        }
        if !self.send_queue.has_room() {
            return Ok(false);
        }
        let immediate = self.immediate_for_lone(range);
        self.send_queue
            .post(&mut self.transport, write(buffer, range, immediate), false)?;
        self.record_write(range);
        self.due = self.writes;
        self.ledger.await_persistence(io, self.writes);
        if immediate.is_some() {
            self.counters.immediates += 1;
            self.data_requested(self.next_request(), 1);
        }
        Ok(true)
    }

    /// Posts a write that a later sync is to persist.
    fn post_write_for_sync(&mut self, io: IoId, buffer: usize, range: Range) -> Result<bool> {
        let posted = self.make_room_to_record(range)?
            && self.post_transfer(io, write(buffer, range, None))?;
        if posted {
            self.record_write(range);
        }
        Ok(posted)
    }

    /// Posts an I/O that is done when the transport is.
    fn post_transfer(&mut self, io: IoId, work: Work<'_>) -> Result<bool> {
        if !self.send_queue.has_room() {
            return Ok(false);
        }
        let ticket = self.send_queue.post(&mut self.transport, work, true)?;
        self.ledger.await_transfer(io, ticket);
        Ok(true)
    }

    #[inline]
    fn record_write(&mut self, range: Range) {
        self.writes += 1;
        self.unflushed.add(range, self.writes);
    }

    /// Keeps the record bounded when no sync comes, by flushing it early.
    fn make_room_to_record(&mut self, range: Range) -> Result<bool> {
        if self.unflushed.len() < MAX_UNSYNCED_RANGES || self.unflushed.would_merge(range) {
            return Ok(true);
        }
        self.due = self.writes;
        self.post_request()
    }

    /// The immediate for a write that has an idle connection to itself.
    fn immediate_for_lone(&self, range: Range) -> Option<u32> {
        let alone = self.committed == 1 && self.unpersisted_writes() == 0;
        let is_gpspm = || self.settings.method == Method::Gpspm;
        (alone && is_gpspm() && self.server.features().has_immediates())
            .then(|| immediate_for(range.offset))?
    }

    fn wire(&self) -> Wire {
        self.server.features().wire()
    }

    #[inline]
    fn can_request(&self, work_requests: u64) -> bool {
        self.ledger.requests_out() < self.credits && self.send_queue.has_room_for(work_requests)
    }

    /// Asks for a flush of the oldest ranges. False if none is due, or there is no credit or room.
    #[inline(always)]
    fn post_request(&mut self) -> Result<bool> {
        Ok(self.requested < self.due && self.post_due_request()?)
    }

    fn post_due_request(&mut self) -> Result<bool> {
        let chained = self.log.filter(|log| log.update == TailUpdate::Chained);
        let work_requests = chained.map_or(1, |_| MOST_WORK_FOR_REQUEST);
        if !self.can_request(work_requests.into()) {
            return Ok(false);
        }
        let count = self.unflushed.len().min(self.ranges_per_request);
        let mut ranges = self.unflushed.oldest(count);
        let mark = if self.settings.method == Method::Gpspm {
            let number = self.next_request();
            let request = self.encoder.request(self.wire(), number, ranges);
            self.send_queue
                .post(&mut self.transport, Work::Send(request), false)?;
            number
        } else {
            let range = ranges.next().expect("a write that is due has a range");
            drop(ranges);
            let ticket = self.post_push(range, chained.is_none())?;
            match chained {
                Some(log) => {
                    self.post_tail(log, self.counters.bytes + range.length)?;
                    self.post_push(log.tail, true)?
                }
                None => ticket,
            }
        };
        self.data_requested(mark, count);
        Ok(true)
    }

    /// Has the server's card push `range` out, and returns the ticket of that work.
    fn post_push(&mut self, range: Range, awaited: bool) -> Result<u64> {
        let persistent = self.server.backing.persistent;
        let work = match self.settings.method {
            Method::Flush => Work::Flush { range, persistent },
            _ => Work::ReadBack(range),
        };
        self.send_queue.post(&mut self.transport, work, awaited)
    }

    fn post_tail(&mut self, log: Log, value: u64) -> Result<()> {
        let work = Work::Tail {
            offset: log.tail.offset,
            value,
            is_atomic: log.update == TailUpdate::Chained,
        };
        self.send_queue.post(&mut self.transport, work, false)?;
        self.counters.tail_updates += 1;
        Ok(())
    }

    /// One tail is out at a time, so that none is overwritten while the server saves it.
    #[inline(never)]
    fn post_due_tail(&mut self, log: Log) -> Result<()> {
        let is_ready = self.writes_in_tail <= self.ledger.persisted() && self.can_request(2);
        let Some(DueTail { writes, value }) = self.ledger.due_tail.take_if(|_| is_ready) else {
            return Ok(());
        };
        // A server that moves the tail itself makes it 0 for a request of no bytes.
        let mut range = Range::default();
        if log.update != TailUpdate::ByServer {
            self.post_tail(log, value)?;
            range = log.tail;
        }
        let mark = if self.settings.method == Method::Gpspm {
            let (number, ranges) = (self.next_request(), [range].into_iter());
            let request = (self.encoder).request(self.wire(), number | TAIL_CONTEXT, ranges);
            self.send_queue
                .post(&mut self.transport, Work::Send(request), false)?;
            number
        } else {
            self.post_push(range, true)?
        };
        self.writes_in_tail = writes;
        self.request_sent(mark, (1, range.length), writes, None);
        Ok(())
    }

    /// Both ends number a connection's requests from 1.
    fn next_request(&self) -> u64 {
        self.counters.requests + 1
    }

    #[inline(always)]
    fn data_requested(&mut self, mark: u64, ranges: usize) {
        let bytes;
        (bytes, self.requested) = self.unflushed.remove(ranges);
        self.counters.bytes += bytes;
        let owes_tail = (self.log).is_some_and(|log| log.update == TailUpdate::AfterAnswer);
        let tail = owes_tail.then_some(self.counters.bytes);
        self.request_sent(mark, (ranges, bytes), self.requested, tail);
    }

    #[inline]
    fn request_sent(
        &mut self,
        mark: u64,
        (ranges, bytes): (usize, u64),
        writes: u64,
        tail: Option<u64>,
    ) {
        self.counters.requests += 1;
        self.counters.ranges += ranges as u64;
        self.requested_bytes += bytes;
        let bytes = self.requested_bytes;
        self.ledger.request_sent(
            mark,
            Covered {
                writes,
                bytes,
                tail,
            },
        );
    }

    fn wind_down(&mut self) -> Result<()> {
        self.due = self.writes;
        while self.post_request()? {}
        if self.phase == Phase::Draining && self.is_drained() && self.send_queue.has_room() {
            // A classic APM server has no receive for a goodbye. Signalling the goodbye settles
            // the last run of work requests, however short it is.
            let has_receives = self.server.slots > 0;
            if has_receives && !(self.withdraws && self.wire() == Wire::Classic) {
                let goodbye = self.encoder.goodbye(self.wire());
                self.send_queue
                    .post(&mut self.transport, Work::Send(goodbye), true)?;
            }
            if has_receives && self.withdraws {
                let withdrawal = Work::Send(WITHDRAWAL);
                self.send_queue
                    .post(&mut self.transport, withdrawal, true)?;
            }
            self.phase = Phase::SayingGoodbye;
        }
        if self.phase == Phase::SayingGoodbye && !self.send_queue.expects_completion() {
            self.transport.disconnect(SERVER);
            self.phase = Phase::Closed;
        }
        Ok(())
    }
}

#[inline]
fn write(buffer: usize, range: Range, immediate: Option<u32>) -> Work<'static> {
    Work::Write {
        buffer,
        range,
        immediate,
    }
}
