//! Makes what clients have written persistent, without holding the server up: work is started,
//! and later reported done.
#![forbid(unsafe_code)]

mod in_place;

use std::time::Duration;

pub use in_place::{Flusher, InPlace};
use record::Counters;

use crate::{
    error::Result,
    protocol::{Range, Tail},
    transport::ConnectionId,
};

/// One request, which the storage hands back when it is done.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub connection: ConnectionId,
    /// Among the connection's requests, from 1.
    pub number: u64,
    /// Those of its bytes that count as data.
    pub bytes: u64,
    pub taken: Duration,
    /// To be moved once this task's data is persistent, and that of the connection's earlier ones.
    pub tail: Option<Tail>,
}

/// Tasks may be done in any order. After one has failed, no tail of its connection moves.
pub trait Storage {
    /// A new client has this connection, and every task of the one before it has been reported.
    fn connect(&mut self, connection: ConnectionId);

    /// Starts to persist `ranges`, which lie in the workspace.
    fn start(&mut self, task: Task, ranges: &[Range]);

    /// Whether [`Self::progress`] has something to do.
    fn has_work(&self) -> bool;

    /// Does a bounded amount of work, and reports each task once.
    fn progress(&mut self, on_done: impl FnMut(Task, Result<()>));

    fn add_to(&self, counters: &mut Counters);
}
