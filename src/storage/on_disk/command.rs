//! What a disk is asked to do, and which of its commands may not run together.

use crate::{
    error::Result,
    protocol::{PAGE, Range},
    storage::{SliceId, Staged},
    transport::Buffers,
};

/// The page cache holds a file in pieces of up to this size.
const LARGEST_FOLIO: u64 = 2 << 20;

/// Commands run side by side and end in any order. Each is done whole, or fails.
pub trait Disk {
    /// Gives it an area of staging memory, or takes away one that no command uses.
    fn attach(&mut self, area: usize, memory: Option<Buffers>);

    fn start(&mut self, ticket: Ticket, command: Command);

    /// None of what was started need begin before this.
    fn submit(&mut self) -> Result<()>;

    /// Whether there is something to submit or to take.
    fn has_work(&mut self) -> bool;

    fn take_done(&mut self) -> Option<(Ticket, Result<()>)>;

    /// What a spinning server does between empty polls.
    fn relax(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticket {
    Io {
        slice: SliceId,
        sequence: u64,
        /// Of this piece of the I/O.
        length: u64,
    },
    Flush,
}

/// One that `is_direct` is whole sectors. Any other goes through the page cache.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    Read {
        staged: Staged,
        is_direct: bool,
    },
    /// One that `syncs` is persistent when it is done.
    Write {
        staged: Staged,
        is_direct: bool,
        syncs: bool,
    },
    /// A write that syncs, of a tail and of zeros for the rest of `range`, which is at most a page.
    /// A slice has one at a time.
    Tail {
        slice: SliceId,
        range: Range,
        value: u64,
        is_direct: bool,
    },
    /// Persists the writes that were done before it began. There is one at a time.
    Flush,
}

/// How the workspace lies on its disk.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// A power of two. `None` if all I/O goes through the page cache.
    pub sector: Option<u64>,
    /// Where the workspace starts.
    pub origin: u64,
    /// Each client's, one after another.
    pub slice_size: u64,
    /// The part of the workspace that may be written directly. The pages at its ends may be shared
    /// with another server, whose cached writes this one cannot take turns with.
    pub own_pages: Range,
}

/// The bytes that an I/O touches, and how.
#[derive(Clone, Copy, Default)]
pub struct Access {
    pub range: Range,
    pub writes: bool,
    pub is_direct: bool,
}

impl Geometry {
    fn on_disk(self, range: Range) -> Range {
        Range::new(self.origin + range.offset, range.length)
    }

    pub fn is_whole_sectors(self, range: Range) -> bool {
        let Range { offset, length } = self.on_disk(range);
        (self.sector).is_some_and(|sector| (offset | length) & (sector - 1) == 0)
    }

    pub(super) fn writes_directly(self, range: Range) -> bool {
        let is_own = range.offset >= self.own_pages.offset && range.end() <= self.own_pages.end();
        is_own && self.is_whole_sectors(range)
    }

    /// The whole sectors round a read, unless they hold bytes of another slice, or of none.
    pub(super) fn rounded(self, staged: Staged, slice: SliceId) -> Option<Staged> {
        let slice = Range::new(slice as u64 * self.slice_size, self.slice_size);
        let (slice, exact) = (self.on_disk(slice), self.on_disk(staged.range));
        let whole = exact.aligned(self.sector?);
        (whole.offset >= slice.offset && whole.end() <= slice.end()).then(|| Staged {
            range: Range::new(whole.offset - self.origin, whole.length),
            place: staged.place - (exact.offset - whole.offset),
            ..staged
        })
    }

    /// What is written for the tail at `place`: a sector, where its page starts with one.
    pub(super) fn tail(self, place: Range) -> Range {
        let sector = self.sector.filter(|&sector| sector <= PAGE);
        let whole = sector.map(|sector| Range::new(place.offset, sector));
        (whole.filter(|&it| self.writes_directly(it))).unwrap_or(place)
    }

    /// Linux keeps a direct write and the page cache in step only if they take turns at a folio.
    pub(super) fn conflict(self, one: Access, other: Access) -> bool {
        let bypasses = |one: Access, other: Access| one.writes && one.is_direct && !other.is_direct;
        let folios = |it: Access| self.on_disk(it.range).aligned(LARGEST_FOLIO);
        match bypasses(one, other) || bypasses(other, one) {
            true => folios(one).overlaps(folios(other)),
            false => (one.writes || other.writes) && one.range.overlaps(other.range),
        }
    }

    /// The slices that may share a folio with `range`.
    pub(super) fn near(self, range: Range, slices: usize) -> std::ops::Range<SliceId> {
        let first = range.offset.saturating_sub(LARGEST_FOLIO) / self.slice_size;
        let last = (range.end() + LARGEST_FOLIO) / self.slice_size;
        first as usize..slices.min(last as usize + 1)
    }
}
