//! A connection's staging memory, and what goes into it and out of it.

use fiorpma::{
    protocol::{Direction, MAX_REQUEST, Range, decode_transfers},
    storage::Staged,
};

use crate::{
    memory::{CELLS, Cells, Stamp},
    queue_pair::{Link, Operation},
    situation::Situation::*,
    world::World,
};

/// No write has this stamp.
pub const RUBBISH: Stamp = Stamp::MAX;

/// A copy between the workspace and a connection's staging memory, cell by cell.
#[derive(Clone, Debug)]
pub struct Passage {
    pub link: Link,
    /// Of the workspace. A read that is rounded out may go on beyond them, where no I/O writes.
    pub cells: Cells,
    pub places: Cells,
}

impl World {
    fn places(&self, link: Link, range: Range) -> Cells {
        let places = self.memory.cells_for(range);
        assert!(
            places.end <= self.connections[link].staging.len(),
            "{range} is outside the staging memory"
        );
        places
    }

    pub fn passage(&self, Staged { range, area, place }: Staged) -> Passage {
        let link = self.ids[area];
        let id = self.accounts[self.connections[link].job].slice;
        let slice = self.plan.server.slice(id);
        assert!(
            slice.offset <= range.offset && range.end() <= slice.end(),
            "{range} is outside slice {id}"
        );
        let cells = (self.memory).cells_for(Range::new(range.offset - slice.offset, range.length));
        Passage {
            link,
            cells: id * CELLS + cells.start..id * CELLS + cells.end.min(CELLS),
            places: self.places(link, Range::new(place, range.length)),
        }
    }

    /// The write whose bytes are staged there, which must be meant for those cells.
    pub fn staged_write(
        &self,
        Passage {
            link,
            cells,
            places,
        }: &Passage,
    ) -> Stamp {
        let connection = &self.connections[*link];
        self.check_tail_is_reset(connection.job);
        let (staged, writes) = (
            &connection.staging[places.clone()],
            &self.accounts[connection.job].writes,
        );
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
    pub fn load(
        &mut self,
        Passage {
            link,
            cells,
            places,
        }: &Passage,
        part: Cells,
    ) {
        let mut found = self.memory.read(cells.clone()).skip(part.start);
        for place in &mut self.connections[*link].staging[places.clone()][part] {
            *place = found.next().unwrap_or(RUBBISH);
        }
    }

    /// A client's write into its staging memory, which must be the next piece of the job's writes.
    pub fn stage(&mut self, link: Link, buffer: usize, range: Range) -> Operation {
        let places = self.places(link, range);
        let (index, first) = self.memory.in_buffers(buffer as u64);
        let connection = &mut self.connections[link];
        let account = &mut self.accounts[connection.job];
        let (source, first) = match account.ring {
            Some(ring) => (
                ring + buffer..ring + buffer + places.len(),
                connection.cells_staged,
            ),
            None => (index..index + 1, first),
        };
        if connection.cells_staged == 0 {
            connection.write_staged = account.post_write(source.start);
        }
        let expected = &account.writes[connection.write_staged];
        assert!(
            (account.buffers[source.start].stamp, first)
                == (expected.stamp, connection.cells_staged)
                && first + places.len() <= expected.cells.len(),
            "the server gets another write than the job has made"
        );
        connection.cells_staged = (first + places.len()) % expected.cells.len();
        self.situations.note_if(first > 0, WriteInPieces);
        Operation::Stage { source, places }
    }

    /// A server's write of what it has read.
    pub fn unstage(&mut self, link: Link, place: usize, sink: Range) -> Operation {
        assert!(
            self.connections[link].is_aimed,
            "the transport knows no sinks"
        );
        let (buffer, first) = self.memory.in_buffers(sink.offset);
        self.situations.note_if(first > 0, ReadInPieces);
        Operation::Unstage {
            places: self.places(link, Range::new(place as u64, sink.length)),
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
