//! Flush requests and their answers.

use bytes::Buf;
use prost::Message;

use super::Tags;
use crate::{
    error::{Error, Result, ensure, failure},
    range::Range,
    times::Nanos,
};

/// One packet on ordinary Ethernet, so that a dying client cannot leave a shared receive half used.
pub const MAX_REQUEST: usize = 1024;
/// The size of a classic client's receives.
pub const MAX_ANSWER: usize = 512;
pub const MAX_RANGES: usize = (MAX_REQUEST - LIST_HEADER) / LIST_ENTRY;

/// A classic goodbye whose context says that the client has left its slice untouched. On the fast
/// wire it follows the goodbye.
pub const WITHDRAWAL: &[u8] = b"\x09\0\0\0\0\0\0\0\0\x11\0\0\0\0\0\0\0\0\x19UNUSED\0\0";

// Neither tag can start a protobuf message: there is no wire type 6 or 7.
const LIST_TAG: u8 = 0xfe;
const FAILURE_TAG: u8 = 0xff;
const LIST_HEADER: usize = 4;
const LIST_ENTRY: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

#[derive(Message)]
struct ClassicRequest {
    #[prost(fixed64, optional, tag = 1)]
    offset: Option<u64>,
    #[prost(fixed64, optional, tag = 2)]
    length: Option<u64>,
    #[prost(fixed64, optional, tag = 3)]
    context: Option<u64>,
}

#[derive(Message)]
struct AnswerFields {
    #[prost(fixed64, optional, tag = 1)]
    context: Option<u64>,
    #[prost(fixed64, optional, tag = 2)]
    bytes: Option<u64>,
    #[prost(fixed64, optional, tag = 3)]
    medium_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A fast request has no context: its answer counts the requests so far.
    Flush {
        context: Option<u64>,
    },
    Goodbye,
}

impl Request {
    /// Leaves the request's ranges, at most [`MAX_RANGES`], in `ranges`.
    pub fn decode(wire: Wire, bytes: &[u8], ranges: &mut Vec<Range>) -> Result<Self> {
        ranges.clear();
        let request = match wire {
            Wire::Classic => Self::decode_classic(bytes, ranges),
            Wire::Fast => Self::decode_list(bytes, ranges),
        };
        request.ok_or_else(|| malformed("flush request", bytes))
    }

    fn decode_classic(bytes: &[u8], ranges: &mut Vec<Range>) -> Option<Self> {
        let request = ClassicRequest::decode(bytes).ok()?;
        let (offset, length, context) = (request.offset?, request.length?, request.context?);
        if (offset, length) == (0, 0) {
            return Some(Self::Goodbye);
        }
        ranges.push(Range { offset, length });
        let context = Some(context);
        Some(Self::Flush { context })
    }

    fn decode_list(bytes: &[u8], ranges: &mut Vec<Range>) -> Option<Self> {
        let mut fields = bytes.strip_prefix(&[LIST_TAG, 0])?;
        let count = usize::from(fields.try_get_u16_le().ok()?);
        if count > MAX_RANGES || fields.len() != count * LIST_ENTRY {
            return None;
        }
        for _ in 0..count {
            let (offset, length) = (
                fields.try_get_u64_le().ok()?,
                fields.try_get_u32_le().ok()?.into(),
            );
            ranges.push(Range { offset, length });
        }
        Some(match count {
            0 => Self::Goodbye,
            _ => Self::Flush { context: None },
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The request with this context is persistent, and so are all before it. On the fast wire,
    /// `bytes` is how many the server has flushed for all of those.
    Persisted {
        context: u64,
        bytes: Option<u64>,
        /// If the connection is timed.
        medium: Option<Nanos>,
    },
    /// Why the server is ending the connection, fit to print.
    Failure(String),
}

impl Answer {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if let [FAILURE_TAG, text @ ..] = bytes {
            let text = String::from_utf8_lossy(text);
            return Ok(Self::Failure(text.replace(char::is_control, " ")));
        }
        match AnswerFields::decode(bytes) {
            Ok(AnswerFields {
                context: Some(context),
                bytes,
                medium_ns: medium,
            }) => Ok(Self::Persisted {
                context,
                bytes,
                medium,
            }),
            _ => Err(malformed("answer", bytes)),
        }
    }
}

#[cold]
pub(super) fn malformed(what: &str, bytes: &[u8]) -> Error {
    failure!(
        Kind::Protocol,
        "a malformed {what} of {} bytes came",
        bytes.len()
    )
}

/// Writes messages into one buffer that it keeps.
pub struct Encoder(Vec<u8>);

impl Default for Encoder {
    fn default() -> Self {
        Self(Vec::with_capacity(MAX_REQUEST))
    }
}

impl Encoder {
    /// `ranges` are at most as many as `wire` takes, and each is shorter than 4 GiB.
    pub fn request(
        &mut self,
        wire: Wire,
        context: u64,
        mut ranges: impl ExactSizeIterator<Item = Range>,
    ) -> &[u8] {
        assert!(ranges.len() <= wire.ranges_per_request());
        if wire == Wire::Classic {
            let range = ranges.next().unwrap_or_default();
            return self.protobuf(&ClassicRequest {
                offset: Some(range.offset),
                length: Some(range.length),
                context: Some(context),
            });
        }
        self.0.clear();
        let [low, high] = (ranges.len() as u16).to_le_bytes();
        self.0.extend([LIST_TAG, 0, low, high]);
        for range in ranges {
            let length = u32::try_from(range.length).expect("ranges stop growing below 4 GiB");
            let entry = u128::from(length) << 64 | u128::from(range.offset);
            self.0.extend_from_slice(&entry.to_le_bytes()[..LIST_ENTRY]);
        }
        &self.0
    }

    /// A request of no range or, on the classic wire, of no bytes.
    pub fn goodbye(wire: Wire) -> &'static [u8] {
        match wire {
            Wire::Classic => b"\x09\0\0\0\0\0\0\0\0\x11\0\0\0\0\0\0\0\0\x19\0\0\0\0\0\0\0\0",
            Wire::Fast => &[LIST_TAG, 0, 0, 0],
        }
    }

    pub fn answer(&mut self, context: u64, bytes: Option<u64>, medium: Option<Nanos>) -> &[u8] {
        self.protobuf(&AnswerFields {
            context: Some(context),
            bytes,
            medium_ns: medium,
        })
    }

    /// The tags of a timed connection all have their time on the medium, and others none.
    pub fn tags(&mut self, tags: impl Iterator<Item = (u16, Option<Nanos>)>) -> &[u8] {
        self.0.clear();
        Tags::encode(tags, &mut self.0);
        &self.0
    }

    pub fn failure(&mut self, text: &str) -> &[u8] {
        self.0.clear();
        self.0.push(FAILURE_TAG);
        self.0.extend(text.bytes().take(MAX_ANSWER - 1));
        &self.0
    }

    fn protobuf(&mut self, message: &impl Message) -> &[u8] {
        self.0.clear();
        message.encode(&mut self.0).expect("a Vec has room");
        &self.0
    }
}

/// An immediate is a count of units in 30 bits, over 2 bits that pick the unit: 1 << one of these.
const UNIT_SHIFTS: [u32; 4] = [0, 8, 12, 16];

/// The immediate that asks for a flush of the write at `offset`, if 32 bits can express it.
pub fn immediate_for(offset: u64) -> Option<u32> {
    let unit = UNIT_SHIFTS
        .iter()
        .rposition(|&shift| offset.trailing_zeros() >= shift)?;
    let count = offset >> UNIT_SHIFTS[unit];
    (count < 1 << 30).then_some((count as u32) << 2 | unit as u32)
}

/// `length` is the write's, as its completion gives it.
pub fn range_of_immediate(immediate: u32, length: u32) -> Result<Range> {
    // A device that left the length out would have us answer for bytes that we never flushed.
    ensure!(
        length > 0,
        Kind::Protocol,
        "a write with an immediate came with no length; set wire=classic"
    );
    Ok(Range::new(
        u64::from(immediate >> 2) << UNIT_SHIFTS[immediate as usize & 3],
        length.into(),
    ))
}
