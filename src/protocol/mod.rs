//! The greeting and the messages: bytes in, values out. `docs/wire.md` has the formats.
#![forbid(unsafe_code)]

mod greeting;
mod message;

use std::fmt;

pub use greeting::{Features, Greeting, Hello, Region};
pub use message::{
    Answer, Encoder, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Request, WITHDRAWAL, immediate_for,
    range_of_immediate,
};
pub use record::{Backing, BackingKind};

/// Bytes of a workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub offset: u64,
    pub length: u64,
}

impl Range {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Classic,
    Fast,
}

impl Wire {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Fast => "fast",
        }
    }

    pub fn ranges_per_request(self) -> usize {
        match self {
            Self::Classic => 1,
            Self::Fast => MAX_RANGES,
        }
    }
}

/// Takes little-endian fields off the front of a peer's bytes.
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.bytes().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_le_bytes)
    }
}
