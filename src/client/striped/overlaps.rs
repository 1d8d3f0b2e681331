//! The ranges of the I/Os in flight, which a new one is held against.

use std::collections::HashMap;

use slab::Slab;

use crate::{client::IoId, protocol::Range};

#[derive(Clone, Copy)]
pub struct Flight {
    pub io: IoId,
    pub range: Range,
    pub writes: bool,
}

pub struct Flights {
    all: Slab<Flight>,
    /// How many touch each cell. Most I/Os have their cells to themselves, and need no search.
    cells: HashMap<u64, u32>,
    cell_size: u64,
}

impl Flights {
    /// An I/O of up to `cell_size` touches at most two cells.
    pub fn new(depth: usize, cell_size: u64) -> Self {
        Self {
            all: Slab::with_capacity(depth),
            // A table that is under half full makes room without growing.
            cells: HashMap::with_capacity(4 * depth + 4),
            cell_size,
        }
    }

    fn cells_of(&self, range: Range) -> std::ops::RangeInclusive<u64> {
        range.offset / self.cell_size..=(range.end() - 1) / self.cell_size
    }

    /// Whether it matters that `new` takes effect after one of these.
    pub fn hold_back(&self, new: Flight) -> bool {
        let conflicts = |old: &Flight| (old.writes || new.writes) && old.range.overlaps(new.range);
        self.cells_of(new.range)
            .any(|cell| self.cells.contains_key(&cell))
            && self.all.iter().any(|(_, old)| conflicts(old))
    }

    /// Returns its key.
    pub fn add(&mut self, flight: Flight) -> usize {
        for cell in self.cells_of(flight.range) {
            *self.cells.entry(cell).or_default() += 1;
        }
        self.all.insert(flight)
    }

    pub fn remove(&mut self, key: usize) -> IoId {
        let flight = self.all.remove(key);
        for cell in self.cells_of(flight.range) {
            match self.cells.get_mut(&cell).expect("it was added") {
                1 => _ = self.cells.remove(&cell),
                count => *count -= 1,
            }
        }
        flight.io
    }

    pub fn ios(&self) -> impl ExactSizeIterator<Item = IoId> {
        self.all.iter().map(|(_, flight)| flight.io)
    }
}
