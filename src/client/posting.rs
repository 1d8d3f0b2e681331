//! Turns the client's committed I/Os into work requests, as far as room and credits allow.

use super::{
    ledger::{Covered, IoId},
    settings::{Method, Persist},
    state::{Action, Client, Phase},
};
use crate::{
    error::Result,
    limits::MAX_UNSYNCED_RANGES,
    protocol::{Range, WITHDRAWAL, Wire, immediate_for},
    transport::{SERVER, Transport, Work},
};

impl<T: Transport> Client<T> {
    /// Unless `urgent`, writes that follow a request that is still out wait to share the next one.
    pub(super) fn post(&mut self, urgent: bool) -> Result<()> {
        while self.committed > 0 && self.post_io(self.staged[0])? {
            self.staged.pop_front();
            self.committed -= 1;
        }
        if self.phase != Phase::Running {
            return self.wind_down();
        }
        let can_share = self.ranges_per_request > 1 && self.settings.persist == Persist::Write;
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
            self.request_sent(self.next_request(), 1);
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

    /// Asks for a flush of the oldest ranges. False if none is due, or there is no credit or room.
    fn post_request(&mut self) -> Result<bool> {
        let has_credit = self.ledger.requests_out() < self.credits;
        if self.requested >= self.due || !has_credit || !self.send_queue.has_room() {
            return Ok(false);
        }
        let count = self.unflushed.len().min(self.ranges_per_request);
        let mut ranges = self.unflushed.oldest(count);
        let mark = match self.settings.method {
            Method::Gpspm => {
                let number = self.next_request();
                let request = self.encoder.request(self.wire(), number, ranges);
                self.send_queue
                    .post(&mut self.transport, Work::Send(request), false)?;
                number
            }
            method @ (Method::Apm | Method::Flush) => {
                let range = ranges.next().expect("a write that is due has a range");
                drop(ranges);
                let persistent = self.server.backing.persistent;
                let work = match method {
                    Method::Flush => Work::Flush { range, persistent },
                    _ => Work::ReadBack(range),
                };
                self.send_queue.post(&mut self.transport, work, true)?
            }
        };
        self.request_sent(mark, count);
        Ok(true)
    }

    /// Both ends number a connection's requests from 1.
    fn next_request(&self) -> u64 {
        self.counters.requests + 1
    }

    fn request_sent(&mut self, mark: u64, ranges: usize) {
        self.counters.requests += 1;
        self.counters.ranges += ranges as u64;
        let covered = self.unflushed.oldest(ranges);
        self.counters.bytes += covered.map(|range| range.length).sum::<u64>();
        self.requested = self.unflushed.remove(ranges);
        let (writes, bytes) = (self.requested, self.counters.bytes);
        self.ledger.request_sent(mark, Covered { writes, bytes });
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
