//! A connection's staging memory, and what goes into it and out of it.

use fiorpma::{
    protocol::{Direction, MAX_REQUEST, Range, decode_transfers},
    storage::Staged,
};

use crate::{
    memory::{CELLS, Cells, Stamp},
    queue_pair::Operation,
    situation::Situation::*,
    world::World,
};

/// No write has this stamp.
pub const RUBBISH: Stamp = Stamp::MAX;

/// A copy between the workspace and a job's staging memory, cell by cell.
#[derive(Clone, Debug)]
pub struct Passage {
    pub job: usize,
    /// Of the workspace. A read that is rounded out may go on beyond them, where no I/O writes.
    pub cells: Cells,
    pub places: Cells,
}

impl World {
    fn places(&self, job: usize, range: Range) -> Cells {
        let places = self.memory.cells_for(range);
        assert!(
            places.end <= self.connections[job].staging.len(),
            "{range} is outside the staging memory"
        );
        places
    }

    pub fn passage(&self, Staged { range, area, place }: Staged) -> Passage {
        let (slice, job) = (self.plan.server.slice(area), self.storage.owners[area]);
        assert!(
            slice.offset <= range.offset && range.end() <= slice.end(),
            "{range} is outside slice {area}"
        );
        let cells = (self.memory).cells_for(Range::new(range.offset - slice.offset, range.length));
        Passage {
            job,
            cells: area * CELLS + cells.start..area * CELLS + cells.end.min(CELLS),
            places: self.places(job, Range::new(place, range.length)),
        }
    }

    /// The write whose bytes are staged there, which must be meant for those cells.
    pub fn staged_write(&self, Passage { job, cells, places }: &Passage) -> Stamp {
        self.check_tail_is_reset(*job);
        let connection = &self.connections[*job];
        let (staged, writes) = (&connection.staging[places.clone()], &connection.writes);
        let write = writes.binary_search_by_key(&staged[0], |write| write.stamp);
        let fits = |meant: &Cells| meant.start <= cells.start && cells.end <= meant.end;
        assert!(
            write.is_ok_and(|index| fits(&writes[index].cells))
                && staged.iter().all(|&stamp| stamp == staged[0])
                && places.len() == cells.len(),
            "staging memory holds {staged:?}, which is no write to {cells:?}"
        );
        staged[0]
    }

    /// Copies that part of a read, counted from its start.
    pub fn load(&mut self, Passage { job, cells, places }: &Passage, part: Cells) {
        let mut found = self.memory.read(cells.clone()).skip(part.start);
        for place in &mut self.connections[*job].staging[places.clone()][part] {
            *place = found.next().unwrap_or(RUBBISH);
        }
    }

    /// A client's write into its staging memory, which must be the next piece of the job's writes.
    pub fn stage(&mut self, job: usize, buffer: usize, range: Range) -> Operation {
        let places = self.places(job, range);
        let (index, first) = self.memory.in_buffers(buffer as u64);
        let connection = &mut self.connections[job];
        connection.writes_posted += u64::from(connection.cells_staged == 0);
        let expected = &connection.writes[connection.writes_posted as usize - 1];
        let (source, first) = match connection.ring {
            Some(ring) => (
                ring + buffer..ring + buffer + places.len(),
                connection.cells_staged,
            ),
            None => (index..index + 1, first),
        };
        assert!(
            (connection.buffers[source.start].stamp, first)
                == (expected.stamp, connection.cells_staged)
                && first + places.len() <= expected.cells.len(),
            "the server gets another write than the job has made"
        );
        connection.cells_staged = (first + places.len()) % expected.cells.len();
        self.situations.note_if(first > 0, WriteInPieces);
        Operation::Stage { source, places }
    }

    /// A server's write of what it has read.
    pub fn unstage(&mut self, job: usize, place: usize, sink: Range) -> Operation {
        assert!(
            self.connections[job].is_aimed,
            "the transport knows no sinks"
        );
        let (buffer, first) = self.memory.in_buffers(sink.offset);
        self.situations.note_if(first > 0, ReadInPieces);
        Operation::Unstage {
            places: self.places(job, Range::new(place as u64, sink.length)),
            buffer,
            first,
        }
    }

    pub fn note_transfers(&mut self, bytes: &[u8]) {
        let mut transfers = Vec::new();
        decode_transfers(bytes, &mut transfers).unwrap();
        let has_sync = transfers.iter().any(|it| it.direction == Direction::Sync);
        self.situations.note_if(has_sync, StagedSync);
        self.situations
            .note_if(transfers.len() > 1, ListOfTransfers);
        (self.situations).note_if(bytes.len() > MAX_REQUEST - 48, FullListOfTransfers);
    }
}
