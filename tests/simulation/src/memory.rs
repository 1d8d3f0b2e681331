//! A workspace in which only what was flushed after it arrived, and then fenced, survives a cut.

use std::ops;

use fiorpma::{protocol::Range, server, storage::SliceId};

use crate::plan::LONGEST_IO;

/// In each slice. Every I/O covers whole cells.
pub const CELLS: usize = 128;

/// Stands for a write's data. A later write has a higher one, and untouched memory has 0.
pub type Stamp = u32;
pub type Cells = ops::Range<usize>;

#[derive(Clone, Copy, Default)]
struct Cell {
    arrived: Stamp,
    durable: Stamp,
    /// A cache has lost what had arrived.
    is_dropped: bool,
    /// Writes that have arrived here and have yet to be named by a flush.
    flushes_owed: u32,
}

pub struct Memory {
    cells: Vec<Cell>,
    cell_size: u64,
    /// What each cell held when it was flushed.
    unfenced: Vec<(usize, Stamp)>,
    /// The server's own copies, which need no flush.
    copied: Vec<(Cells, Stamp)>,
    pub fenced_bytes: u64,
}

impl Memory {
    pub fn new(server: &server::Settings, cell_size: u64) -> Self {
        Self {
            cells: vec![Cell::default(); CELLS * usize::from(server.connections)],
            cell_size,
            unfenced: Vec::new(),
            copied: Vec::new(),
            fenced_bytes: 0,
        }
    }

    /// The bytes that some cells of a slice stand for.
    pub fn range(&self, cells: &Cells) -> Range {
        Range {
            offset: cells.start as u64 * self.cell_size,
            length: cells.len() as u64 * self.cell_size,
        }
    }

    /// The cells of the workspace that stand for `range` of that slice's slice.
    pub fn cells(&self, slice: SliceId, range: Range) -> Cells {
        let cells = self.cells_for(range);
        assert!(cells.end <= CELLS, "no I/O reaches {range}");
        slice * CELLS + cells.start..slice * CELLS + cells.end
    }

    /// Of a slice, or of staging memory.
    pub fn cells_for(&self, range: Range) -> Cells {
        let cells =
            (range.offset / self.cell_size) as usize..(range.end() / self.cell_size) as usize;
        assert!(
            self.range(&cells) == range,
            "no I/O has the bounds of {range}"
        );
        cells
    }

    /// Where a job's buffer of that index starts.
    pub fn buffer(&self, index: usize) -> usize {
        index * LONGEST_IO * self.cell_size as usize
    }

    /// Which of a job's buffers has that byte, and which cell of it.
    pub fn in_buffers(&self, offset: u64) -> (usize, usize) {
        let cell = self.cells_for(Range::new(offset, 0)).start;
        (cell / LONGEST_IO, cell % LONGEST_IO)
    }

    /// A write of the staged path.
    pub fn write_in_order(&mut self, cells: Cells, stamp: Stamp) {
        for cell in &mut self.cells[cells] {
            assert!(
                cell.arrived < stamp,
                "a write has overtaken an earlier one, or is done twice"
            );
            (cell.arrived, cell.is_dropped) = (stamp, false);
        }
    }

    pub fn copy(&mut self, cells: Cells, stamp: Stamp) {
        self.write_in_order(cells.clone(), stamp);
        self.copied.push((cells, stamp));
    }

    pub fn drop_unsaved(&mut self, cells: Cells) {
        (self.cells[cells].iter_mut()).for_each(|cell| cell.is_dropped = true);
    }

    pub fn write(&mut self, cells: Cells, stamp: Stamp, needs_flush: bool) {
        for cell in &mut self.cells[cells] {
            assert!(cell.arrived < stamp, "a write has overtaken an earlier one");
            cell.arrived = stamp;
            cell.flushes_owed += u32::from(needs_flush);
        }
    }

    pub fn read(&self, cells: Cells) -> impl Iterator<Item = Stamp> {
        let found = |cell: &Cell| {
            if cell.is_dropped {
                cell.durable
            } else {
                cell.arrived
            }
        };
        self.cells[cells].iter().map(found)
    }

    pub fn flush(&mut self, cells: Cells) {
        for index in cells {
            let cell = &mut self.cells[index];
            assert!(
                cell.flushes_owed > 0,
                "a flush of cell {index}, where no write is waiting for one"
            );
            cell.flushes_owed -= 1;
            self.unfenced.push((index, cell.arrived));
        }
    }

    pub fn fence(&mut self) {
        self.fenced_bytes += self.unfenced.len() as u64 * self.cell_size;
        for (index, stamp) in self.unfenced.drain(..) {
            let durable = &mut self.cells[index].durable;
            *durable = stamp.max(*durable);
        }
        while let Some((cells, stamp)) = self.copied.pop() {
            self.push_out(cells, stamp);
        }
    }

    /// A failed fence saves nothing, and a later one does not make up for it.
    pub fn lose_unfenced(&mut self) {
        self.unfenced.clear();
        self.copied.clear();
    }

    pub fn has_unfenced(&self) -> bool {
        !self.unfenced.is_empty()
    }

    /// What a persistent FLUSH does for an earlier write, as does APM's read where it is set up.
    pub fn push_out(&mut self, cells: Cells, stamp: Stamp) {
        for cell in &mut self.cells[cells] {
            cell.durable = stamp.max(cell.durable);
        }
    }

    /// Whether a cut now would leave this write, or one that came after it, in all of its cells.
    pub fn would_survive(&self, cells: Cells, stamp: Stamp) -> bool {
        self.cells[cells].iter().all(|cell| cell.durable >= stamp)
    }

    /// Whether this write, or one that came after it, has arrived in all of its cells.
    pub fn is_visible(&self, cells: Cells, stamp: Stamp) -> bool {
        self.cells[cells].iter().all(|cell| cell.arrived >= stamp)
    }

    pub fn has_volatile_data(&self) -> bool {
        self.cells.iter().any(|cell| cell.arrived > cell.durable)
    }

    /// A new client must not have its predecessor's writes flushed in its name.
    pub fn hand_over(&mut self, slice: SliceId) {
        for cell in &mut self.cells[slice * CELLS..][..CELLS] {
            cell.flushes_owed = 0;
        }
    }
}
