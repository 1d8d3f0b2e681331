//! What a job's reads may find.

use std::ops::RangeInclusive;

use crate::{
    memory::{CELLS, Cells, Stamp},
    queue_pair::Buffer,
};

/// The newest write to each cell of a slice: of those that are queued, and of those that are done.
pub struct History {
    queued: [Stamp; CELLS],
    completed: [Stamp; CELLS],
}

/// For each cell of a read.
#[derive(Clone)]
pub struct Expected(Vec<RangeInclusive<Stamp>>);

impl History {
    pub fn new() -> Self {
        Self {
            queued: [0; CELLS],
            completed: [0; CELLS],
        }
    }

    pub fn queue(&mut self, cells: Cells, stamp: Stamp) {
        cells.for_each(|cell| self.queued[cell % CELLS] = stamp);
    }

    pub fn complete(&mut self, cells: Cells, stamp: Stamp) {
        for cell in cells {
            let newest = &mut self.completed[cell % CELLS];
            *newest = stamp.max(*newest);
        }
    }

    /// Unless the client keeps the order of its I/Os, an RDMA read may also see later writes.
    pub fn expect(&self, cells: Cells, read: Stamp, keeps_order: bool) -> Expected {
        let bounds = |cell: usize| match (keeps_order, self.queued[cell]) {
            (false, _) => self.completed[cell]..=Stamp::MAX,
            // Whatever an earlier job has left.
            (true, 0) => 0..=read,
            (true, newest) => newest..=newest,
        };
        Expected(cells.map(bounds).collect())
    }
}

impl Expected {
    /// Whether the read was of bytes that the job had written.
    pub fn check(&self, buffer: &Buffer) -> bool {
        let mut both = self.0.iter().zip(buffer.read);
        assert!(
            both.all(|(bounds, found)| bounds.contains(&found)),
            "a read has found {:?}, and not {:?}",
            buffer.read,
            self.0
        );
        *self.0[0].start() > 0
    }
}
