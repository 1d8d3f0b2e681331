//! The memory that reads and writes use, at either end.

use std::{any::Any, ptr::NonNull, rc::Rc};

use super::Mapping;
use crate::{range::Range, storage::Staged};

/// A client's I/O buffers, or staging memory. A part that is under I/O must be left alone until that I/O is done.
#[derive(Clone)]
pub struct Buffers {
    start: NonNull<u8>,
    length: usize,
    _owner: Rc<dyn Any>,
}

impl From<Mapping> for Buffers {
    fn from(mapping: Mapping) -> Self {
        Self {
            start: mapping.at(mapping.whole()),
            length: mapping.whole().length as usize,
            _owner: Rc::new(mapping),
        }
    }
}

impl From<fio_abi::Buffers> for Buffers {
    fn from(buffers: fio_abi::Buffers) -> Self {
        Self {
            start: buffers.bytes().cast(),
            length: buffers.bytes().len(),
            _owner: Rc::new(buffers),
        }
    }
}

impl Buffers {
    pub fn length(&self) -> u64 {
        self.length as u64
    }

    pub fn address(&self) -> usize {
        self.start.addr().get()
    }

    /// Where the bytes at `address` lie in the buffers, if they all do.
    pub fn offset_of(&self, address: usize, length: u64) -> Option<usize> {
        let offset = address.checked_sub(self.address())?;
        self.holds(offset, length).then_some(offset)
    }

    /// Panics unless both parts lie in their buffers.
    pub fn copy_to(&self, offset: usize, other: &Self, other_offset: usize, length: u64) {
        let (from, to) = (self.at(offset, length), other.at(other_offset, length));
        // SAFETY: `at` has checked both, and any bytes may be written to buffers.
        unsafe { from.copy_to(to, length as usize) };
    }

    /// The bytes at `offset`. Panics unless they all lie in the buffers.
    pub fn at(&self, offset: usize, length: u64) -> NonNull<u8> {
        assert!(
            self.holds(offset, length),
            "an I/O lies outside the buffers"
        );
        // SAFETY: the offset lies within the buffers.
        unsafe { self.start.add(offset) }
    }

    pub fn holds(&self, offset: usize, length: u64) -> bool {
        let offset = offset as u64;
        Range { offset, length }.fits_in(self.length as u64)
    }
}

/// Staging memory, by the number of its area.
#[derive(Default)]
pub(super) struct Areas(Vec<Option<Buffers>>);

impl Areas {
    pub fn set(&mut self, area: usize, memory: Option<Buffers>) {
        self.0.resize(self.0.len().max(area + 1), None);
        self.0[area] = memory;
    }

    pub fn get(&self, area: usize) -> &Buffers {
        self.0[area]
            .as_ref()
            .expect("staging memory is attached before any I/O")
    }

    /// Panics unless all the bytes lie in the area.
    pub fn at(&self, staged: Staged) -> NonNull<u8> {
        self.get(staged.area)
            .at(staged.place as usize, staged.range.length)
    }
}
