//! What a client is asked to do, and whether a given server can do it.

use std::time::Duration;

use record::Caveat;
pub use record::Method;

use crate::{
    error::{Result, ensure, failure},
    polling::Polling,
    protocol::{Greeting, Wire, tail_of},
    transport::{Queues, send_queue::SendQueue},
    workspace::check_tail_alignment,
};

/// Even at depth 1, a sync of many ranges keeps this many requests out.
const FEWEST_REQUESTS: u32 = 16;
/// A log's FLUSH, its ATOMIC WRITE, and the FLUSH of that.
pub const MOST_WORK_FOR_REQUEST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persist {
    Write,
    Fsync,
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub depth: u32,
    pub method: Method,
    pub persist: Persist,
    /// Only with [`Persist::Write`].
    pub is_log: bool,
    pub cq_mod: u32,
    pub polling: Polling,
    pub io_timeout: Duration,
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

    pub fn sends_requests(&self) -> bool {
        self.method == Method::Gpspm && self.persist != Persist::Never
    }

    /// Refuses a server that has not agreed to this job's method, whether or not the job writes.
    pub fn check_agreement(&self, server: &Greeting) -> Result<()> {
        if self.method != Method::Flush {
            return Ok(());
        }
        self.refuse_ordinary_file(server)?;
        ensure!(
            server.features().wire() == Wire::Fast,
            EOPNOTSUPP,
            "method=flush cannot work: the server is a classic engine or has wire=classic, so it \
             cannot agree on FLUSH; start a fiorpma server with wire=auto, or use another method"
        );
        ensure!(
            server.features().has_flush(),
            EOPNOTSUPP,
            "method=flush cannot work: the server does not offer FLUSH, because its card or \
             kernel lacks it for that workspace, it has rdma_api=librpma, or its fiorpma is \
             older; run `fiorpma doctor` there, or use another method"
        );
        Ok(())
    }

    /// How many bytes of the server's slice the job's I/Os may use.
    pub fn capacity_of(&self, server: &Greeting) -> Result<u64> {
        let size = server.region.length;
        if !self.is_log {
            return Ok(size);
        }
        check_tail_alignment(server.region.address)?;
        tail_of(size).map(|tail| tail.offset).ok_or_else(|| {
            failure!(
                ERANGE,
                "append_log=1 cannot work: the server's workspace of {size} bytes is less than a \
                 page of 4 KiB for records and one for the tail; raise size on the server"
            )
        })
    }

    fn refuse_ordinary_file(&self, server: &Greeting) -> Result<()> {
        let caveat = server.backing.verdict(self.method, false).caveat;
        ensure!(
            !matches!(caveat, Some(Caveat::ApmOnFile | Caveat::FlushOnFile)),
            EINVAL,
            "method={} cannot work: the server's workspace is an ordinary file, which only the \
             server can save to; use method=gpspm",
            self.method.name()
        );
        Ok(())
    }

    /// Refuses a server on which this job's writes would not be what the job calls them.
    pub fn check_writes_to(&self, server: &Greeting) -> Result<()> {
        let staged = server.backing.kind.is_staged();
        let verdict = server
            .backing
            .verdict(self.method, server.direct_write_to_pmem);
        self.refuse_ordinary_file(server)?;
        self.capacity_of(server)?;
        ensure!(
            !(staged && self.persist == Persist::Never),
            EINVAL,
            "persist=never cannot work: the server's workspace is an ordinary file, and no write \
             would reach it; use persist=write or persist=fsync, or serve filename=malloc"
        );
        ensure!(
            self.persist == Persist::Never
                || !matches!(
                    verdict.caveat,
                    Some(Caveat::ApmWithoutDirectWrites | Caveat::FlushWithoutDirectWrites)
                ),
            EINVAL,
            "method={} would not be persistent: the server has persistent memory but \
             direct_write_to_pmem=0; set direct_write_to_pmem=1 there if its card's writes bypass \
             the CPU cache or it has eADR, or use method=gpspm",
            self.method.name()
        );
        ensure!(
            !self.sends_requests() || server.slots > 0,
            EINVAL,
            "method=gpspm cannot work: the server has no request slots, so it is a classic APM \
             server; use method=apm, or start a GPSPM server"
        );
        Ok(())
    }
}
