//! A run of bytes in a workspace, a file or a mapping.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub offset: u64,
    pub length: u64,
}

impl Range {
    pub fn new(offset: u64, length: u64) -> Self {
        Self { offset, length }
    }

    /// Where this part of `outer` lies in whatever holds `outer`. Panics unless it is all inside.
    pub fn inside(self, outer: Self) -> Self {
        #[cold]
        fn outside(range: Range) -> ! {
            panic!("{range} is outside the workspace")
        }
        if !self.fits_in(outer.length) {
            outside(self);
        }
        Self::new(outer.offset + self.offset, self.length)
    }

    /// The least range that covers this one, and starts and ends at multiples of `alignment`.
    pub fn aligned(self, alignment: u64) -> Self {
        let offset = self.offset / alignment * alignment;
        Self::new(offset, self.end().next_multiple_of(alignment) - offset)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.offset < other.end() && other.offset < self.end()
    }

    pub fn fits_in(self, size: u64) -> bool {
        self.offset <= size && self.length <= size - self.offset
    }

    /// Only for a range that is known to fit somewhere.
    pub fn end(self) -> u64 {
        self.offset + self.length
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes at offset {}", self.length, self.offset)
    }
}
