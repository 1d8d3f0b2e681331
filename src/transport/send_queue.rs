//! Counts the places in a send queue, and signals every `cq_mod`-th work request.

use record::Counters;

use super::{ConnectionId, Transport, Work};
use crate::error::{Result, ensure};

/// A ticket is the count of work requests posted so far, so a completion says exactly how many
/// are finished, however long the unsignalled run before it was.
#[derive(Default)]
pub struct SendQueue {
    id: ConnectionId,
    capacity: u64,
    cq_mod: u64,
    posted: u64,
    submitted: u64,
    last_signalled: u64,
    finished: u64,
    signals: u64,
}

impl SendQueue {
    /// The capacity with which `busy` work requests need not wait for an unsignalled run to end.
    pub fn capacity_for(busy: u32, cq_mod: u32) -> u32 {
        busy + cq_mod + 1
    }

    pub fn default_cq_mod(depth: u32) -> u32 {
        depth.clamp(16, 64)
    }

    pub fn new(id: ConnectionId, capacity: u32, cq_mod: u32) -> Self {
        assert!(
            cq_mod <= capacity,
            "a full queue must hold a signalled request"
        );
        Self {
            id,
            capacity: capacity.into(),
            cq_mod: cq_mod.into(),
            ..Self::default()
        }
    }

    pub fn has_room(&self) -> bool {
        self.has_room_for(1)
    }

    pub fn has_room_for(&self, work_requests: u64) -> bool {
        self.posted - self.finished + work_requests <= self.capacity
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn expects_completion(&self) -> bool {
        self.finished < self.last_signalled
    }

    /// Posts into the room that the caller has checked for, and returns the work's ticket.
    /// `awaited` work is always signalled. Inlined, so that the kind of work is known at compile time.
    pub fn post(
        &mut self,
        transport: &mut impl Transport,
        work: Work<'_>,
        awaited: bool,
    ) -> Result<u64> {
        assert!(self.has_room());
        let ticket = self.posted + 1;
        let signalled = awaited || ticket - self.last_signalled >= self.cq_mod;
        transport.post(self.id, work, signalled.then_some(ticket))?;
        self.posted = ticket;
        if signalled {
            self.last_signalled = ticket;
            self.signals += 1;
        }
        Ok(ticket)
    }

    /// Hands the device what was posted since the last call, if anything was. What the device
    /// refuses no longer counts as posted, and the queue never has room again.
    pub fn submit(&mut self, transport: &mut impl Transport) -> Result<()> {
        if std::mem::replace(&mut self.submitted, self.posted) == self.posted {
            return Ok(());
        }
        transport.submit(self.id).map_err(|refused| {
            self.posted -= refused.work_requests;
            self.submitted = self.posted;
            self.last_signalled = self.last_signalled.min(self.posted);
            self.signals -= refused.signalled;
            // The completion of any later work would vouch for the work that was refused.
            self.capacity = 0;
            refused.cause
        })
    }

    pub fn finish(&mut self, ticket: u64) -> Result<()> {
        ensure!(
            self.finished < ticket && ticket <= self.last_signalled,
            Kind::Protocol,
            "the device completed work request {ticket}, which was not outstanding"
        );
        self.finished = ticket;
        Ok(())
    }

    pub fn add_to(&self, counters: &mut Counters) {
        counters.work_requests += self.posted;
        counters.finished_work_requests += self.finished;
        counters.send_completions += self.signals;
    }
}
