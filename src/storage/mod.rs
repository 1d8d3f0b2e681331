//! Makes what clients have written persistent, without holding the server up: work is started,
//! and later reported done.
#![forbid(unsafe_code)]

mod in_place;
mod on_disk;

use std::time::Duration;

pub use in_place::{Flusher, InPlace};
pub use on_disk::{Command, Disk, Geometry, OnDisk, PIECES_IN_FLIGHT, Ticket};
use record::Counters;

use crate::{
    error::Result,
    polling::Clock,
    protocol::{Range, Tail},
    times::Nanos,
    transport::{Buffers, ConnectionId},
};

/// Which slice, and so which client, whatever number of connections that has.
pub type SliceId = usize;

/// One request or transfer, which the storage hands back when it is done.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub slice: SliceId,
    pub connection: ConnectionId,
    /// Tells it from the connection's other tasks.
    pub number: u64,
    /// The bytes of data that it makes persistent.
    pub bytes: u64,
    pub taken: Duration,
    /// Whether it is done only when it is persistent.
    pub is_durable: bool,
    /// To be moved once this task's data is persistent, and that of the slice's earlier ones.
    pub tail: Option<Tail>,
    /// `Some` asks the storage for the time that the medium has taken, which it then holds.
    pub medium: Option<Nanos>,
}

/// What a task is to do. Its ranges lie in its slice, and count from the workspace's
/// start.
#[derive(Clone, Copy, Debug)]
pub enum Order<'a> {
    /// Persist these ranges, which the client has written in place, and every earlier write.
    Flush(&'a [Range]),
    Write(Staged),
    Read(Staged),
}

/// A range of the workspace, and its counterpart in staging memory. There it has whole units to
/// itself, and lies in them as it does on the medium.
#[derive(Clone, Copy, Debug, Default)]
pub struct Staged {
    pub range: Range,
    /// Which staging memory. On a server, each connection has the area of its own number.
    pub area: usize,
    /// Of the range's first byte, in that area.
    pub place: u64,
}

/// Tasks may be done in any order, but those of one slice that touch the same bytes take
/// effect in theirs. After one has failed, no tail of its slice moves.
pub trait Storage {
    /// A new client has this slice, and up to so many tasks. All of the last one's have been reported.
    fn admit(&mut self, slice: SliceId, tasks: usize);

    /// Gives it an area of staging memory, or takes away one that no task uses.
    fn attach(&mut self, area: usize, memory: Option<Buffers>);

    /// The clock is read only for tasks that ask for their time.
    fn start(&mut self, task: Task, order: Order<'_>, clock: &dyn Clock);

    /// Whether [`Self::progress`] has something to do.
    fn has_work(&mut self) -> bool;

    /// Does a bounded amount of work, and reports each task once. An error is the whole server's.
    fn progress(&mut self, clock: &dyn Clock, on_done: impl FnMut(Task, Result<()>)) -> Result<()>;

    /// What a spinning server does between empty polls.
    fn relax(&self) {}

    fn add_to(&self, counters: &mut Counters);
}
