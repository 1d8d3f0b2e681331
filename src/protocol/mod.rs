//! The greeting and the messages: bytes in, values out. `docs/wire.md` has the formats.
#![forbid(unsafe_code)]

mod greeting;
mod hello;
mod message;
mod staging;
mod token;
mod transfer;

pub use greeting::{Greeting, Region};
pub use hello::{Features, Hello, Strand};
pub use message::{
    Answer, Encoder, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Request, WITHDRAWAL, Wire, immediate_for,
    range_of_immediate,
};
pub use record::{Backing, BackingKind};
pub use staging::{Staging, Wish};
pub use token::{Mismatch, Proof, Token};
pub use transfer::{
    Direction, MAX_TRANSFERS_IN_REQUEST, Tags, Transfer, TransferList, decode_transfers,
};

pub use crate::range::Range;

/// What the wire calls a page, whatever size either host's pages have.
pub const PAGE: u64 = 4096;

/// Where a log keeps its tail: at the start of the slice's last whole page. Its records lie below
/// that. `None` if that leaves them no room.
pub fn tail_of(slice_size: u64) -> Option<Range> {
    let pages_below = (slice_size / PAGE).checked_sub(1).filter(|&it| it > 0)?;
    Some(Range::new(pages_below * PAGE, TAIL_SIZE))
}

pub const TAIL_SIZE: u64 = 8;

/// A log's tail, and what it is to become.
#[derive(Clone, Copy, Debug)]
pub struct Tail {
    pub place: Range,
    pub value: u64,
}

/// Set in the context of a classic request that names a log's tail, which is not counted as data.
pub const TAIL_CONTEXT: u64 = 1 << 63;
