//! The greeting and the messages: bytes in, values out. `docs/wire.md` has the formats.
#![forbid(unsafe_code)]

mod greeting;
mod message;

pub use greeting::{Features, Greeting, Hello, Region};
pub use message::{
    Answer, Encoder, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Request, WITHDRAWAL, Wire, immediate_for,
    range_of_immediate,
};
pub use record::{Backing, BackingKind};

pub use crate::range::Range;

/// What the wire calls a page, whatever size either host's pages have.
pub const PAGE: u64 = 4096;
