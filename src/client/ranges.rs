//! The written ranges that no flush request has named yet.

use std::{collections::VecDeque, iter};

use crate::protocol::Range;

struct Entry {
    range: Range,
    /// The number of the last write that this range, with those before it, covers.
    through: u64,
}

pub struct Unflushed {
    entries: VecDeque<Entry>,
    longest: u64,
}

impl Unflushed {
    /// Merges writes only into ranges of up to `longest` bytes.
    pub fn new(capacity: usize, longest: u64) -> Self {
        let entries = VecDeque::with_capacity(capacity);
        Self { entries, longest }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether adding `range` would make more than `most` ranges.
    pub fn is_full_for(&self, range: Range, most: usize) -> bool {
        self.len() >= most && self.merged(range).is_none()
    }

    pub fn add(&mut self, range: Range, write_number: u64) {
        let merged = self.merged(range);
        if merged.is_some() {
            self.entries.pop_back();
        }
        self.entries.push_back(Entry {
            range: merged.unwrap_or(range),
            through: write_number,
        });
    }

    pub fn oldest(&self, most: usize) -> impl ExactSizeIterator<Item = Range> {
        self.entries.iter().take(most).map(|entry| entry.range)
    }

    /// Drops the oldest `count` ranges. Returns their bytes, and the number of the last write that
    /// they cover.
    pub fn remove(&mut self, count: usize) -> (u64, u64) {
        let oldest = iter::from_fn(|| self.entries.pop_front()).take(count);
        oldest.fold((0, 0), |(bytes, _), entry| {
            (bytes + entry.range.length, entry.through)
        })
    }

    /// Only neighbours merge. Overlapping writes stay apart, so that both ends count the same
    /// bytes.
    fn merged(&self, range: Range) -> Option<Range> {
        let newest = self.entries.back()?.range;
        let touch = newest.end() == range.offset || range.end() == newest.offset;
        let (offset, length) = (
            newest.offset.min(range.offset),
            newest.length + range.length,
        );
        (touch && length <= self.longest).then_some(Range { offset, length })
    }
}
