//! The requests and answers of the staged path.

use bytes::{Buf, BufMut};

use super::{MAX_ANSWER, MAX_REQUEST, Range, Region, message::malformed};
use crate::{error::Result, times::Nanos};

// Like the other tags, these can start no protobuf message.
const REQUEST_TAG: u8 = 0xf6;
const ANSWER_TAG: u8 = 0xf7;
const TIMED_ANSWER_TAG: u8 = 0xef;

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
pub struct Tags<'a> {
    entries: &'a [u8],
    pub is_timed: bool,
}

impl<'a> Tags<'a> {
    fn entry_size(is_timed: bool) -> usize {
        size_of::<u16>() + usize::from(is_timed) * size_of::<Nanos>()
    }

    /// How many fit in one answer.
    pub fn most(is_timed: bool) -> usize {
        (MAX_ANSWER - 1) / Self::entry_size(is_timed)
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (is_timed, entries) = match bytes {
            [ANSWER_TAG, entries @ ..] => (false, entries),
            [TIMED_ANSWER_TAG, entries @ ..] => (true, entries),
            _ => return None,
        };
        let is_whole = !entries.is_empty() && entries.len() % Self::entry_size(is_timed) == 0;
        is_whole.then_some(Self { entries, is_timed })
    }

    /// They are from 1 to [`Self::most`].
    pub(super) fn encode(tags: impl Iterator<Item = (u16, Option<Nanos>)>, bytes: &mut Vec<u8>) {
        for (tag, medium) in tags {
            if bytes.is_empty() {
                bytes.put_u8(medium.map_or(ANSWER_TAG, |_| TIMED_ANSWER_TAG));
            }
            bytes.put_u16_le(tag);
            medium.into_iter().for_each(|it| bytes.put_u64_le(it));
        }
    }

    /// Each tag, with its time on the medium.
    pub fn iter(self) -> impl Iterator<Item = (u16, Option<Nanos>)> {
        let entries = self.entries.chunks_exact(Self::entry_size(self.is_timed));
        entries.map(|mut entry| (entry.get_u16_le(), entry.try_get_u64_le().ok()))
    }
}
