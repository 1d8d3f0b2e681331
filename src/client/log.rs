//! How a log's tail follows its data.

use record::{Method, TailUpdate};

use crate::protocol::{Greeting, Range, tail_of};

/// Making the tail 0 counts as a log's first write.
pub const RESET: u64 = 1;

#[derive(Clone, Copy)]
pub struct Log {
    pub tail: Range,
    pub update: TailUpdate,
}

impl Log {
    /// `None` if the server's slice is too small for a log.
    pub fn on(server: &Greeting, method: Method) -> Option<Self> {
        let update = match method {
            Method::Gpspm if server.features().has_log() => TailUpdate::ByServer,
            Method::Flush if server.features().has_atomic_write() => TailUpdate::Chained,
            _ => TailUpdate::AfterAnswer,
        };
        tail_of(server.region.length).map(|tail| Self { tail, update })
    }
}

/// A tail that the client has yet to write. The data that it covers is persistent.
#[derive(Clone, Copy)]
pub struct DueTail {
    pub writes: u64,
    pub value: u64,
}
