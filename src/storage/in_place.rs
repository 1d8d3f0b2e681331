//! Storage for memory that clients write into: flush each range, and fence once for all.

use std::collections::VecDeque;

use record::Counters;

use super::{Storage, Task};
use crate::{
    error::{Error, Result},
    protocol::{Range, Tail},
    transport::ConnectionId,
};

/// How the bytes in a workspace become persistent.
pub trait Flusher {
    /// Starts to write `range` back. The range lies within the workspace.
    fn flush(&mut self, range: Range) -> Result<()>;

    /// Stores a log's tail all at once, and starts to write it back.
    fn move_tail(&mut self, tail: Tail) -> Result<()>;

    /// Returns when everything flushed so far is persistent.
    fn fence(&mut self) -> Result<()>;

    /// Makes everything flushed so far persistent ahead of any later store. It need not wait.
    fn order(&mut self) -> Result<()> {
        self.fence()
    }
}

#[derive(Default)]
struct Connection {
    /// The ranges that wait for their turn. A task follows the last of its own.
    backlog: VecDeque<(Range, Option<Task>)>,
    /// Where its tail goes with the next fence.
    tail: Option<Tail>,
    failure: Option<Error>,
}

pub struct InPlace<F> {
    flusher: F,
    /// About so many bytes are flushed for new requests, and as many for waiting ones, before the
    /// server polls again. Small writes thereby pass large ones.
    piece: u64,
    spent: u64,
    connections: Vec<Connection>,
    /// The connections that have a backlog.
    turns: VecDeque<ConnectionId>,
    /// The tasks that lack only a fence, or have failed.
    flushed: Vec<Task>,
    fences: u64,
    tail_updates: u64,
}

impl<F: Flusher> InPlace<F> {
    /// `slots` is how many tasks there can be.
    pub fn new(flusher: F, connections: usize, slots: usize, piece: u64) -> Self {
        Self {
            flusher,
            piece,
            spent: 0,
            connections: (0..connections).map(|_| Connection::default()).collect(),
            turns: VecDeque::with_capacity(connections),
            flushed: Vec::with_capacity(slots),
            fences: 0,
            tail_updates: 0,
        }
    }

    fn flush(&mut self, id: ConnectionId, range: Range) {
        self.spent = self.spent.saturating_add(range.length);
        let failure = &mut self.connections[id].failure;
        if failure.is_none() {
            *failure = self.flusher.flush(range).err();
        }
    }

    fn finish(&mut self, task: Task) {
        self.connections[task.connection].tail = task.tail;
        self.flushed.push(task);
    }

    /// Gives each connection that waits its turn, until a piece is spent.
    fn work_off_backlog(&mut self) {
        self.spent = 0;
        while let Some(id) = (self.spent < self.piece)
            .then(|| self.turns.pop_front())
            .flatten()
        {
            while let Some((rest, task)) = self.connections[id].backlog.front_mut() {
                let part = Range::new(rest.offset, rest.length.min(self.piece));
                *rest = Range::new(part.end(), rest.length - part.length);
                let (is_whole, task) = (rest.length == 0, *task);
                self.flush(id, part);
                if is_whole {
                    self.connections[id].backlog.pop_front();
                    task.into_iter().for_each(|task| self.finish(task));
                }
                if self.spent >= self.piece {
                    break;
                }
            }
            if !self.connections[id].backlog.is_empty() {
                self.turns.push_back(id);
            }
        }
        self.spent = 0;
    }

    fn fence(&mut self, kind: fn(&mut F) -> Result<()>) {
        let Err(cause) = kind(&mut self.flusher) else {
            return self.fences += 1;
        };
        // It may have lost the first pieces of a task that is still waiting, too.
        let waiting = self.turns.iter().copied();
        for id in waiting.chain(self.flushed.iter().map(|task| task.connection)) {
            self.connections[id]
                .failure
                .get_or_insert_with(|| cause.clone());
        }
    }

    fn move_tails(&mut self) {
        for task in &self.flushed {
            let Connection { tail, failure, .. } = &mut self.connections[task.connection];
            if let Some(tail) = tail.take().filter(|_| failure.is_none()) {
                *failure = self.flusher.move_tail(tail).err();
                self.tail_updates += u64::from(failure.is_none());
            }
        }
    }

    fn has_sound(&self, test: impl Fn(&Task) -> bool) -> bool {
        let is_sound = |task: &Task| self.connections[task.connection].failure.is_none();
        self.flushed.iter().any(|task| test(task) && is_sound(task))
    }
}

impl<F: Flusher> Storage for InPlace<F> {
    fn connect(&mut self, connection: ConnectionId) {
        self.connections[connection] = Connection::default();
    }

    fn start(&mut self, task: Task, ranges: &[Range]) {
        let (id, backlog) = (
            task.connection,
            &mut self.connections[task.connection].backlog,
        );
        if backlog.is_empty() && self.spent < self.piece && task.bytes <= self.piece {
            ranges.iter().for_each(|&range| self.flush(id, range));
            return self.finish(task);
        }
        if backlog.is_empty() {
            self.turns.push_back(id);
        }
        backlog.extend(ranges.iter().map(|&range| (range, None)));
        backlog.back_mut().expect("a request has a range").1 = Some(task);
    }

    fn has_work(&self) -> bool {
        !self.flushed.is_empty() || !self.turns.is_empty()
    }

    fn progress(&mut self, mut on_done: impl FnMut(Task, Result<()>)) {
        self.work_off_backlog();
        if self.has_sound(|task| task.tail.is_some()) {
            self.fence(F::order);
            self.move_tails();
        }
        if self.has_sound(|_| true) {
            self.fence(F::fence);
        }
        for task in self.flushed.drain(..) {
            let failure = self.connections[task.connection].failure.clone();
            on_done(task, failure.map_or(Ok(()), Err));
        }
    }

    fn add_to(&self, counters: &mut Counters) {
        counters.fences = Some(self.fences);
        counters.tail_updates += self.tail_updates;
    }
}
