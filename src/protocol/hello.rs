//! The client's private data, and the features that the two ends agree on.

use bytes::Buf;
use record::rules::Caller;

use super::{
    message::Wire,
    staging::Wish,
    token::{Proof, decode_proof},
};

const MAGIC: [u8; 4] = *b"FRPM";
const VERSION: u8 = 1;

bitflags::bitflags! {
    /// Other bits make no difference, since a later release may set any.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Requests list ranges, and an answer covers all that came before.
        const FAST = 1;
        /// A write's immediate can be its request.
        const IMMEDIATE = 2;
        /// The client persists with RDMA FLUSH, which the server's workspace takes.
        const FLUSH = 4;
        /// The slice is a log, whose tail the server moves behind each request's data.
        const LOG = 8;
        /// The client may move a log's tail with ATOMIC WRITE.
        const ATOMIC_WRITE = 16;
        /// I/Os go through staging memory. From a client: they can.
        const STAGED = 32;
        /// From a client: they must, even if the workspace is memory.
        const COPY = 64;
        /// The connection is one of several queue pairs of a client.
        const STRIPED = 128;
        /// Each answer says how long the medium has taken.
        const TIMED = 256;
    }
}

impl Features {
    /// What an end offers under `wire=auto`.
    pub fn offered(device_has_immediates: bool) -> Self {
        Self::FAST.with(Self::IMMEDIATE, device_has_immediates)
    }

    #[must_use]
    pub fn with(mut self, feature: Self, is_offered: bool) -> Self {
        self.set(feature, is_offered);
        self
    }

    pub fn wire(self) -> Wire {
        match self.contains(Self::FAST) {
            true => Wire::Fast,
            false => Wire::Classic,
        }
    }

    /// Only the fast wire has an answer for an immediate.
    pub fn has_immediates(self) -> bool {
        self.contains(Self::FAST | Self::IMMEDIATE)
    }

    pub fn has_flush(self) -> bool {
        self.contains(Self::FAST | Self::FLUSH)
    }

    pub fn has_log(self) -> bool {
        self.contains(Self::FAST | Self::LOG)
    }

    pub fn has_staging(self) -> bool {
        self.contains(Self::FAST | Self::STAGED)
    }

    pub fn is_striped(self) -> bool {
        self.contains(Self::FAST | Self::STRIPED)
    }

    pub fn is_timed(self) -> bool {
        self.contains(Self::FAST | Self::TIMED)
    }

    /// What a client that offers these can do.
    pub fn caller(self) -> Caller {
        Caller {
            has_fast_wire: self.wire() == Wire::Fast,
            can_stage: self.has_staging(),
            copies: self.contains(Self::COPY),
        }
    }

    pub fn has_atomic_write(self) -> bool {
        self.has_flush() && self.contains(Self::ATOMIC_WRITE)
    }
}

/// What a client offers. A classic client says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub features: Features,
    pub proof: Option<Proof>,
    /// Only with [`Features::STAGED`].
    pub wish: Option<Wish>,
    /// Only with [`Features::STRIPED`].
    pub strand: Option<Strand>,
}

/// One of a client's queue pairs. They connect in the order of their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strand {
    /// A random number that they share.
    pub client: u64,
    pub index: u16,
    pub count: u16,
}

impl Strand {
    fn encode(self) -> Vec<u8> {
        [
            &self.client.to_le_bytes()[..],
            &self.index.to_le_bytes(),
            &self.count.to_le_bytes(),
        ]
        .concat()
    }

    fn decode(mut fields: &[u8]) -> Option<Self> {
        let strand = Self {
            client: fields.try_get_u64_le().ok()?,
            index: fields.try_get_u16_le().ok()?,
            count: fields.try_get_u16_le().ok()?,
        };
        (strand.index < strand.count).then_some(strand)
    }
}

impl Hello {
    pub fn offering(features: Features) -> Self {
        Self {
            features,
            proof: None,
            wish: None,
            strand: None,
        }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[VERSION], &self.features.bits().to_le_bytes()].concat();
        let wish = self.wish.or(self.strand.map(|_| Wish::default()));
        append(&mut bytes, self.proof, wish.map(Wish::encode));
        bytes.extend(self.strand.into_iter().flat_map(Strand::encode));
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let features = take_features(&mut bytes)?;
        let wish = past_proof(bytes).filter(|_| features.has_staging());
        let strand = past_proof(bytes).and_then(|it| it.get(Wish::LENGTH..));
        Some(Self {
            features,
            strand: strand
                .filter(|_| features.is_striped())
                .and_then(Strand::decode),
            proof: decode_proof(bytes),
            wish: wish.and_then(Wish::decode),
        })
    }
}

/// Zeros stand for a missing proof if more is to follow.
pub(super) fn append(bytes: &mut Vec<u8>, proof: Option<Proof>, more: Option<Vec<u8>>) {
    let padding = more.as_ref().map(|_| Proof::default());
    bytes.extend(proof.or(padding).iter().flatten());
    bytes.extend(more.iter().flatten());
}

pub(super) fn past_proof(fields: &[u8]) -> Option<&[u8]> {
    fields.get(size_of::<Proof>()..)
}

/// The start of a hello. A later version only appends fields and sets more feature bits.
pub(super) fn take_features(fields: &mut &[u8]) -> Option<Features> {
    *fields = fields.strip_prefix(&MAGIC)?;
    let (version, features) = (fields.try_get_u8().ok()?, fields.try_get_u32_le().ok()?);
    (version > 0).then_some(Features::from_bits_retain(features))
}
