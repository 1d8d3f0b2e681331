//! What a client is asked to do, and whether a given server can do it.

use std::time::Duration;

use record::rules::Demand;
pub use record::{Method, Persist};

use super::Action;
use crate::{
    error::{Result, ensure, failure},
    polling::Polling,
    protocol::{Greeting, tail_of},
    transport::{Queues, send_queue::SendQueue},
    workspace::check_tail_alignment,
};

/// Even at depth 1, a sync of many ranges keeps this many requests out.
const FEWEST_REQUESTS: u32 = 16;
/// A log's FLUSH, its ATOMIC WRITE, and the FLUSH of that.
pub const MOST_WORK_FOR_REQUEST: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub depth: u32,
    pub method: Method,
    pub persist: Persist,
    /// Only with [`Persist::Write`].
    pub is_log: bool,
    pub cq_mod: u32,
    /// The job takes I/Os back only so many at a time, so a batch needs no more completions than that.
    pub reaped_together: u32,
    pub polling: Polling,
    pub io_timeout: Duration,
    /// With `breakdown=1`: the clock by which each I/O's trip is timed.
    pub trip_clock: Option<fn() -> Duration>,
}

impl Settings {
    /// Queues are sized before the server's slots are known.
    pub fn queues(&self) -> Queues {
        let per_request = if self.is_log {
            MOST_WORK_FOR_REQUEST
        } else {
            1
        };
        let busy = self.depth + per_request * self.most_requests();
        Queues {
            sends: SendQueue::capacity_for(busy, self.cq_mod),
            // One more, for the server's reason should it fail.
            receives: self.most_requests() + 1,
        }
    }

    pub(super) fn most_requests(&self) -> u32 {
        self.depth.max(FEWEST_REQUESTS)
    }

    pub fn demand(&self) -> Demand {
        Demand {
            method: self.method,
            persist: self.persist,
            append_log: self.is_log,
        }
    }

    pub fn check_server(&self, server: &Greeting, writes: bool) -> Result<()> {
        self.demand().check_supply(server.supply(), writes)?;
        if self.trip_clock.is_some() {
            let (is_staged, tells_times) = (server.staging.is_some(), server.features().is_timed());
            (self.demand()).check_breakdown(writes, is_staged, tells_times)?;
        }
        self.capacity_of(server).map(drop)
    }

    /// `size` is how many bytes the job's I/Os may use.
    pub(super) fn check_action(&self, action: Action, size: u64) -> Result<()> {
        match action {
            Action::Write { range, .. } | Action::Read { range, .. } => ensure!(
                range.length > 0 && range.fits_in(size),
                ERANGE,
                "an I/O of {range} does not fit in the workspace of {size} bytes; keep the job \
                 within it, or raise size on the server"
            ),
            Action::Sync => ensure!(
                self.persist != Persist::Never,
                EINVAL,
                "a sync cannot be honoured under persist=never; use persist=fsync"
            ),
        }
        Ok(())
    }

    /// How many bytes of the server's slice the job's I/Os may use.
    pub fn capacity_of(&self, server: &Greeting) -> Result<u64> {
        let size = server.slice_size();
        if !self.is_log {
            return Ok(size);
        }
        ensure!(
            server.staging.is_none() || server.features().has_log() || tail_of(size).is_none(),
            Kind::Protocol,
            "append_log=1 cannot work: the server stages writes, and does not offer to move a tail"
        );
        check_tail_alignment(server.slice_start())?;
        tail_of(size).map(|tail| tail.offset).ok_or_else(|| {
            failure!(
                ERANGE,
                "append_log=1 cannot work: the server's workspace of {size} bytes is less than a \
                 page of 4 KiB for records and one for the tail; raise size on the server"
            )
        })
    }
}
