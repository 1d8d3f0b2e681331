//! The two packets with which `shm` ends meet: bytes in, values out.
#![forbid(unsafe_code)]

use bytes::Buf;

use crate::{
    error::{Result, ensure, failure},
    limits::MAX_DEPTH,
    protocol::{PAGE, Range},
};

const MAGIC: [u8; 4] = *b"FSHM";
/// The layout of these packets and of the rings.
const VERSION: u8 = 1;

pub const LONGEST_PACKET: usize = 512;

/// All that follows the two packets, from a client that cannot take up the offer.
pub const WITHDRAWAL: &[u8] = b"UNUSED";

/// A ring holds the requests or answers that the slots allow, and a goodbye or a failure.
pub const fn ring_slots_for(request_slots: u32) -> u32 {
    (request_slots + 1).next_power_of_two()
}

/// The client's packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    /// Whether this end ever sleeps, and so may need waking.
    pub sleeps: bool,
    pub hello: &'a [u8],
}

impl<'a> ConnectRequest<'a> {
    pub fn encode(self) -> Vec<u8> {
        [&MAGIC[..], &[VERSION, self.sleeps.into()], self.hello].concat()
    }

    pub fn decode(packet: &'a [u8]) -> Option<Self> {
        let mut fields = packet.strip_prefix(&MAGIC)?;
        // A later client must also speak version 1, which the offer then names.
        let (version, sleeps) = (fields.try_get_u8().ok()?, fields.try_get_u8().ok()? != 0);
        let hello = fields;
        (version >= VERSION).then_some(Self { sleeps, hello })
    }
}

/// The server's packet. With it come the rings, the workspace, and each end's eventfd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer<'a> {
    pub sleeps: bool,
    pub ring_slots: u32,
    /// The client's slice or staging memory, within the file that comes as the workspace.
    pub slice: Range,
    pub alignment: u32,
    pub greeting: &'a [u8],
}

impl<'a> Offer<'a> {
    /// For a client that is turned away, and gets no descriptors.
    pub fn of_nothing(greeting: &'a [u8]) -> Self {
        Self {
            sleeps: false,
            ring_slots: 1,
            slice: Range::default(),
            alignment: PAGE as u32,
            greeting,
        }
    }

    pub fn encode(self) -> Vec<u8> {
        [
            &MAGIC[..],
            &[VERSION, self.sleeps.into()],
            &self.ring_slots.to_le_bytes(),
            &self.slice.offset.to_le_bytes(),
            &self.slice.length.to_le_bytes(),
            &self.alignment.to_le_bytes(),
            self.greeting,
        ]
        .concat()
    }

    pub fn decode(packet: &'a [u8]) -> Result<Self> {
        let offer = Self::take(packet).ok_or_else(|| {
            failure!(
                Kind::Protocol,
                "its handshake is cut short or of an unknown kind"
            )
        })?;
        ensure!(
            offer.ring_slots.is_power_of_two()
                && offer.ring_slots <= ring_slots_for(MAX_DEPTH)
                && offer.alignment.is_power_of_two()
                && u64::from(offer.alignment) >= PAGE
                && offer.slice.fits_in(i64::MAX as u64 / 2),
            Kind::Protocol,
            "its handshake has impossible sizes"
        );
        Ok(offer)
    }

    fn take(packet: &'a [u8]) -> Option<Self> {
        let mut fields = packet.strip_prefix(&MAGIC)?.strip_prefix(&[VERSION])?;
        Some(Self {
            sleeps: fields.try_get_u8().ok()? != 0,
            ring_slots: fields.try_get_u32_le().ok()?,
            slice: Range::new(fields.try_get_u64_le().ok()?, fields.try_get_u64_le().ok()?),
            alignment: fields.try_get_u32_le().ok()?,
            greeting: fields,
        })
    }
}
