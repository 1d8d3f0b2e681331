//! One client's I/Os on a disk, and when each is done.

use super::command::Access;
use crate::{
    error::Error,
    protocol::Tail,
    storage::{Staged, Task},
};

#[derive(Clone, Copy)]
pub enum Kind {
    Read(Staged),
    Write(Staged),
    Sync,
    /// For the writes up to the one of that sequence.
    Tail {
        covers: u64,
        value: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// For earlier I/Os.
    Waiting,
    Running {
        syncs: bool,
    },
    /// It waits for the flush of that number to end.
    Written {
        flush: u64,
    },
    /// Its data is persistent. It may still wait for a tail.
    Saved,
    Done,
}

#[derive(Clone, Copy)]
pub struct Io {
    pub sequence: u64,
    /// A tail has none.
    pub task: Option<Task>,
    pub kind: Kind,
    pub access: Access,
    pub state: State,
    /// The bytes of the pieces that have started, and of those that have not ended.
    pub started: u64,
    pub running: u64,
}

impl Io {
    /// Whether it has yet to move its bytes, or is doing so.
    pub fn is_to_move(&self) -> bool {
        matches!(self.state, State::Waiting | State::Running { .. }) && self.access.range.length > 0
    }

    /// The bytes that no piece has had yet.
    pub fn rest(&self) -> u64 {
        match self.kind {
            Kind::Read(staged) => staged.range.length - self.started,
            _ => self.access.range.length - self.started,
        }
    }

    pub fn is_durable(&self) -> bool {
        self.task.is_some_and(|task| task.is_durable)
    }
}

/// What a queue waits for, that it cannot start itself.
#[derive(Default)]
pub struct Needs {
    pub flush: Option<u64>,
    /// With the sequence of the last write that it covers.
    pub tail: Option<(u64, Tail)>,
}

#[derive(Default)]
pub struct Queue {
    /// In the order of their requests.
    pub ios: Vec<Io>,
    pub failure: Option<Error>,
    pub running_bytes: u64,
    /// The flush that covers every write so far which the disk has taken.
    flush: u64,
    /// The sequence of the last write that a persistent tail covers.
    in_tail: u64,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self {
            ios: Vec::with_capacity(capacity),
            ..Self::default()
        }
    }

    pub fn start_piece(&mut self, index: usize, length: u64, syncs: bool) {
        let io = &mut self.ios[index];
        io.state = State::Running { syncs };
        io.started += length;
        io.running += length;
        self.running_bytes += length;
    }

    /// The disk is through with a piece of that I/O, which is returned as it was.
    pub fn end_piece(&mut self, sequence: u64, length: u64, next_flush: u64) -> Io {
        let index = self.ios.binary_search_by_key(&sequence, |io| io.sequence);
        let io = &mut self.ios[index.expect("an I/O stays while it runs")];
        let before = *io;
        io.running -= length;
        self.running_bytes -= length;
        if io.running > 0 || io.rest() > 0 {
            return before;
        }
        io.state = match (io.kind, io.state) {
            (Kind::Write(_), State::Running { syncs: true }) => State::Saved,
            (Kind::Write(_), _) => {
                self.flush = next_flush;
                match io.is_durable() {
                    true => State::Written { flush: next_flush },
                    false => State::Done,
                }
            }
            (Kind::Tail { covers, .. }, _) => {
                self.in_tail = covers;
                State::Done
            }
            (Kind::Read(_) | Kind::Sync, _) => State::Done,
        };
        before
    }

    /// Whether a cache may hold something of its writes.
    pub fn has_unsaved(&self, flushes_ended: u64) -> bool {
        self.flush > flushes_ended || self.ios.iter().any(|io| io.access.writes)
    }

    /// Takes each I/O as far as the flushes and tails so far allow, and hands out those that are done.
    pub fn settle(&mut self, flushes_ended: u64, mut on_done: impl FnMut(&Io)) -> Needs {
        let (mut needs, mut has_tail_out) = (Needs::default(), false);
        // What holds of all the writes ahead of the I/O at hand.
        let (mut are_written, mut are_saved, mut are_done) = (true, true, true);
        self.ios.retain_mut(|io| {
            if matches!((io.kind, io.state), (Kind::Sync, State::Waiting)) && are_written {
                io.state = State::Written { flush: self.flush };
            }
            match io.state {
                State::Written { flush } if flush <= flushes_ended => io.state = State::Saved,
                State::Written { flush } => needs.flush = needs.flush.max(Some(flush)),
                _ => {}
            }
            if io.state == State::Saved {
                match (io.kind, io.task.and_then(|task| task.tail)) {
                    (Kind::Sync, _) if !are_done => {}
                    (_, Some(tail)) if io.sequence > self.in_tail && are_saved => {
                        needs.tail = Some((io.sequence, tail));
                    }
                    (_, Some(_)) if io.sequence > self.in_tail => {}
                    _ => io.state = State::Done,
                }
            }
            match io.kind {
                _ if io.state == State::Done => on_done(io),
                Kind::Write(_) => {
                    are_written &= !io.is_to_move();
                    are_saved &= io.state == State::Saved;
                    are_done = false;
                }
                Kind::Tail { .. } => has_tail_out = true,
                Kind::Read(_) | Kind::Sync => {}
            }
            io.state != State::Done
        });
        // Of two tails that ran together, the older might land last.
        needs.tail = needs.tail.filter(|_| !has_tail_out);
        needs
    }
}
