//! The requests and answers of the staged path.

use bytes::{Buf, BufMut};

use super::{MAX_ANSWER, MAX_REQUEST, Range, Region, message::malformed};
use crate::error::Result;

// Like the other tags, these can start no protobuf message.
const REQUEST_TAG: u8 = 0xf6;
const ANSWER_TAG: u8 = 0xf7;

// The first byte of an entry.
const SINKS: u8 = 0;
const SYNC: u8 = 1;
const READ: u8 = 2;
const WRITE: u8 = 4;
/// Added to [`WRITE`].
const DURABLE: u8 = 1;
const LAST: u8 = 2;

const SINKS_ENTRY: usize = 21;
const SHORT_ENTRY: usize = 19;
const READ_ENTRY: usize = SHORT_ENTRY + 8;

pub const MAX_TRANSFERS_IN_REQUEST: usize = (MAX_REQUEST - 1) / SHORT_ENTRY;
pub const MAX_TAGS: usize = (MAX_ANSWER - 1) / 2;

/// An I/O, or a piece of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Below the greeting's slots, and in use until it is answered.
    pub tag: u16,
    pub direction: Direction,
    /// Within the slice, and shorter than 4 GiB.
    pub range: Range,
    /// Where its units of staging memory start.
    pub room: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Write {
        /// It is answered only when it is persistent.
        is_durable: bool,
        /// It ends its I/O, so a log's tail may follow it.
        is_last: bool,
    },
    /// To this offset in the client's sinks.
    Read { sink: u64 },
    /// Answered when every earlier write is persistent. It has no range.
    Sync,
}

/// A request, as it is gathered.
pub struct TransferList(Vec<u8>);

impl Default for TransferList {
    fn default() -> Self {
        let mut bytes = Vec::with_capacity(MAX_REQUEST);
        bytes.push(REQUEST_TAG);
        Self(bytes)
    }
}

impl TransferList {
    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether it may lack room for a transfer, and the sinks ahead of that.
    pub fn is_full(&self) -> bool {
        self.0.len() + SINKS_ENTRY + READ_ENTRY > MAX_REQUEST
    }

    /// Once, with the first read: where the server may write.
    pub fn add_sinks(&mut self, sinks: Region) {
        self.0.put_u8(SINKS);
        self.0.put_u64_le(sinks.address);
        self.0.put_u64_le(sinks.length);
        self.0.put_u32_le(sinks.key);
    }

    pub fn add(&mut self, transfer: Transfer) {
        self.0.put_u8(match transfer.direction {
            Direction::Write {
                is_durable,
                is_last,
            } => WRITE + DURABLE * u8::from(is_durable) + LAST * u8::from(is_last),
            Direction::Read { .. } => READ,
            Direction::Sync => SYNC,
        });
        self.0.put_u16_le(transfer.tag);
        self.0.put_u32_le(transfer.room);
        self.0.put_u32_le(transfer.range.length as u32);
        self.0.put_u64_le(transfer.range.offset);
        if let Direction::Read { sink } = transfer.direction {
            self.0.put_u64_le(sink);
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn clear(&mut self) {
        self.0.truncate(1);
    }
}

/// Leaves the request's transfers, at least one, in `transfers`. Returns the sinks if it names them.
pub fn decode_transfers(bytes: &[u8], transfers: &mut Vec<Transfer>) -> Result<Option<Region>> {
    transfers.clear();
    let fields = bytes.strip_prefix(&[REQUEST_TAG]);
    (fields.filter(|_| bytes.len() <= MAX_REQUEST))
        .and_then(|fields| take_entries(fields, transfers))
        .ok_or_else(|| malformed("staged request", bytes))
}

fn take_entries(mut fields: &[u8], transfers: &mut Vec<Transfer>) -> Option<Option<Region>> {
    let mut sinks = None;
    while let Ok(code) = fields.try_get_u8() {
        if code == SINKS && sinks.is_none() {
            let region = sinks.insert(Region {
                address: fields.try_get_u64_le().ok()?,
                length: fields.try_get_u64_le().ok()?,
                key: fields.try_get_u32_le().ok()?,
            });
            region.address.checked_add(region.length)?;
            continue;
        }
        let (tag, room, length, offset) = (
            fields.try_get_u16_le().ok()?,
            fields.try_get_u32_le().ok()?,
            fields.try_get_u32_le().ok()?,
            fields.try_get_u64_le().ok()?,
        );
        let direction = match code {
            SYNC if (room, length, offset) == (0, 0, 0) => Direction::Sync,
            READ => Direction::Read {
                sink: fields.try_get_u64_le().ok()?,
            },
            _ if code & !(DURABLE | LAST) == WRITE => Direction::Write {
                is_durable: code & DURABLE != 0,
                is_last: code & LAST != 0,
            },
            _ => return None,
        };
        transfers.push(Transfer {
            tag,
            direction,
            range: Range::new(offset, length.into()),
            room,
        });
    }
    (!transfers.is_empty()).then_some(sinks)
}

/// An answer: the tags of some transfers that are done, in any order.
#[derive(Clone, Copy)]
pub struct Tags<'a>(&'a [u8]);

impl<'a> Tags<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let tags = bytes.strip_prefix(&[ANSWER_TAG])?;
        (!tags.is_empty() && tags.len() % 2 == 0).then_some(Self(tags))
    }

    /// They are from 1 to [`MAX_TAGS`].
    pub(super) fn encode(tags: impl Iterator<Item = u16>, bytes: &mut Vec<u8>) {
        bytes.put_u8(ANSWER_TAG);
        tags.for_each(|tag| bytes.put_u16_le(tag));
    }

    pub fn iter(self) -> impl Iterator<Item = u16> {
        self.0.chunks_exact(2).map(|mut tag| tag.get_u16_le())
    }
}
