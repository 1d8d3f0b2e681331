//! Hands out a connection's staging memory, which comes back in any order.

use crate::protocol::Range;

pub struct Room {
    /// Sorted, and no two touch.
    free: Vec<Range>,
}

impl Room {
    /// For up to `parts` at a time.
    pub fn new(size: u64, parts: usize) -> Self {
        let mut free = Vec::with_capacity(parts + 1);
        free.push(Range::new(0, size));
        Self { free }
    }

    /// The first that fits, which is the likeliest to be in a cache.
    pub fn take(&mut self, length: u64) -> Option<Range> {
        let index = self.free.iter().position(|free| free.length >= length)?;
        let Range {
            offset,
            length: had,
        } = self.free[index];
        match had - length {
            0 => _ = self.free.remove(index),
            left => self.free[index] = Range::new(offset + length, left),
        }
        Some(Range::new(offset, length))
    }

    pub fn give_back(&mut self, mut part: Range) {
        let index = self.free.partition_point(|free| free.offset < part.offset);
        if self
            .free
            .get(index)
            .is_some_and(|next| next.offset == part.end())
        {
            part.length += self.free.remove(index).length;
        }
        match self.free[..index].last_mut() {
            Some(before) if before.end() == part.offset => before.length += part.length,
            _ => self.free.insert(index, part),
        }
    }
}
