//! A connection's staging memory: what the client asks for, and how both ends lay I/Os out in it.

use bytes::Buf;
use record::DiskAccess;

use super::{Range, Region};
use crate::limits::MAX_STAGING_SIZE;

/// What a client that can take the staged path says of its I/Os.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub depth: u32,
    pub largest_block: u32,
}

impl Wish {
    pub(super) const LENGTH: usize = 8;

    pub(super) fn encode(self) -> Vec<u8> {
        [self.depth, self.largest_block]
            .map(u32::to_le_bytes)
            .concat()
    }

    pub(super) fn decode(mut fields: &[u8]) -> Option<Self> {
        Some(Self {
            depth: fields.try_get_u32_le().ok()?,
            largest_block: fields.try_get_u32_le().ok()?,
        })
    }
}

/// In a greeting whose region is staging memory, and not the slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staging {
    pub slice_size: u64,
    /// A power of two: a disk's sector, or else a cache line. An I/O takes whole units of staging
    /// memory, and lies in those as it does on the medium.
    pub unit: u32,
    /// How far into a unit of the medium the slice starts.
    pub skew: u32,
    pub disk: Option<DiskAccess>,
}

impl Staging {
    /// How far into its first unit `range` of the slice starts.
    pub fn lead(self, range: Range) -> u64 {
        range.offset.wrapping_add(self.skew.into()) & (u64::from(self.unit) - 1)
    }

    pub fn room_for(self, range: Range) -> u64 {
        (self.lead(range) + range.length).next_multiple_of(self.unit.into())
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let flags = self.disk.map_or(0, |it| {
            1 | u8::from(it.direct) << 1 | u8::from(it.io_uring) << 2 | u8::from(it.holes) << 3
        });
        let (unit, skew) = (self.unit.to_le_bytes(), self.skew.to_le_bytes());
        [&self.slice_size.to_le_bytes()[..], &unit, &skew, &[flags]].concat()
    }

    /// `None` unless an I/O can be laid out in `memory`.
    pub(super) fn decode(mut fields: &[u8], memory: Region) -> Option<Self> {
        let (slice_size, unit, skew, flags) = (
            fields.try_get_u64_le().ok()?,
            fields.try_get_u32_le().ok()?,
            fields.try_get_u32_le().ok()?,
            fields.try_get_u8().ok()?,
        );
        let disk = (flags & 1 != 0).then_some(DiskAccess {
            direct: flags & 2 != 0,
            io_uring: flags & 4 != 0,
            holes: flags & 8 != 0,
        });
        let is_sound = (1..=i64::MAX as u64).contains(&slice_size)
            && unit.is_power_of_two()
            && skew < unit
            && (unit.into()..=MAX_STAGING_SIZE).contains(&memory.length)
            && memory.length % u64::from(unit) == 0;
        is_sound.then_some(Self {
            slice_size,
            unit,
            skew,
            disk,
        })
    }
}
