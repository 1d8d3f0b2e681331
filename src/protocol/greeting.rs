//! The server's private data, with which it takes a client or turns it away.

use bytes::Buf;
use record::{
    Backing, BackingKind, Medium, Method,
    rules::{Conflict, Supply},
};

use super::{
    hello::{Features, Hello, append, past_proof, take_features},
    message::Wire,
    staging::Staging,
    token::{Mismatch, Proof, decode_proof},
};
use crate::error::{Result, ensure, failure};

const CLASSIC_LENGTH: usize = 28;
const DESCRIPTOR_LENGTH: u8 = 21;

// librpma's usage bits.
const USAGE_READ_WRITE: u8 = 0x0f;
const USAGE_VOLATILE: u8 = 0x10;
const USAGE_PERSISTENT: u8 = 0x20;

const WELCOME: u8 = 0;
const FULL: u8 = 1;
const TOO_MANY_QUEUE_PAIRS: u8 = 8;
/// What a client is turned away for, where its way of writing does not suit the workspace.
const CONFLICTS: [(u8, Conflict); 3] = [
    (5, Conflict::ClassicOnFaultyPaging),
    (6, Conflict::DiskUnstaged),
    (7, Conflict::CopyOnly),
];

// A value's code is its place in one of these lists, so a new one goes last.
const KINDS: [BackingKind; 8] = {
    use BackingKind::*;
    [Dram, Pmem, DeviceDax, Fsdax, File, Tmpfs, Forced, Block]
};
const MEDIA: [Medium; 15] = {
    use Medium::*;
    [
        Adr,
        Eadr,
        UnnamedDomain,
        VolatileRegion,
        E820,
        Virtio,
        CxlRam,
        SoftReserved,
        RamDisk,
        Unknown,
        BeyondFlush,
        AssumedAdr,
        Hidden,
        DeletedFile,
        Unsynced,
    ]
};
const FLAGS: [bool; 2] = [false, true];
const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

/// Counts from 1, because padding must read as "not said".
fn encode_fact<T: PartialEq>(list: &[T], fact: Option<T>) -> u8 {
    let place = fact.and_then(|fact| list.iter().position(|known| *known == fact));
    place.map_or(0, |place| place as u8 + 1)
}

fn decode_fact<T: Copy>(list: &[T], fields: &mut &[u8]) -> Option<T> {
    list.get(usize::from(fields.try_get_u8().ok()?.checked_sub(1)?))
        .copied()
}

/// Registered memory, as its owner's card knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub address: u64,
    pub length: u64,
    pub key: u32,
}

impl Region {
    /// librpma's descriptor for this region.
    pub fn descriptor(self, persistent: bool) -> Vec<u8> {
        let usage = match persistent {
            true => USAGE_READ_WRITE | USAGE_PERSISTENT,
            false => USAGE_READ_WRITE | USAGE_VOLATILE,
        };
        let (address, length) = (self.address.to_le_bytes(), self.length.to_le_bytes());
        [&address[..], &length, &self.key.to_le_bytes(), &[usage]].concat()
    }

    /// The region that a descriptor names, and whether it claims to be persistent.
    pub fn from_descriptor(mut fields: &[u8]) -> Option<(Self, bool)> {
        let region = Self {
            address: fields.try_get_u64_le().ok()?,
            length: fields.try_get_u64_le().ok()?,
            key: fields.try_get_u32_le().ok()?,
        };
        Some((region, fields.try_get_u8().ok()? & USAGE_PERSISTENT != 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// How many requests may be unanswered.
    pub slots: u16,
    pub direct_write_to_pmem: bool,
    /// The slice or, with `staging`, the staging memory.
    pub region: Region,
    pub backing: Backing,
    /// What both ends will use. `None` in a greeting that is only the classic 28 bytes.
    pub agreed: Option<Features>,
    /// Of the server's port.
    pub mtu: Option<u32>,
    pub proof: Option<Proof>,
    /// Exactly if [`Features::STAGED`] is agreed.
    pub staging: Option<Staging>,
}

impl Greeting {
    pub fn slice_size(&self) -> u64 {
        self.staging.map_or(self.region.length, |it| it.slice_size)
    }

    /// Whether two queue pairs of a client may have had these. Only their staging memory may differ.
    pub fn is_like(&self, other: &Self) -> bool {
        let region = self.staging.map_or(self.region, |_| other.region);
        Self { region, ..*self } == *other
    }

    /// Where the slice starts, as far as its alignment goes.
    pub fn slice_start(&self) -> u64 {
        self.staging
            .map_or(self.region.address, |it| it.skew.into())
    }

    pub fn features(&self) -> Features {
        self.agreed.unwrap_or(Features::empty())
    }

    pub fn supply(&self) -> Supply {
        Supply {
            backing: self.backing,
            direct_write_to_pmem: self.direct_write_to_pmem,
            has_fast_wire: self.features().wire() == Wire::Fast,
            has_flush: self.features().has_flush(),
            takes_requests: self.slots > 0,
            stages: self.staging.is_some(),
        }
    }

    /// Without the features that the client has not `offered`, whatever the server says.
    #[must_use]
    pub fn within(self, offered: Option<Features>) -> Self {
        let agreed = self
            .agreed
            .map(|agreed| agreed & offered.unwrap_or(Features::empty()));
        let staging = self
            .staging
            .filter(|_| agreed.is_some_and(Features::has_staging));
        Self {
            agreed,
            staging,
            ..self
        }
    }

    /// Where the classic bytes would mislead, even a client that sent no hello gets the rest.
    #[must_use]
    pub fn long_if_needed(self) -> Self {
        let backing = self.backing;
        let is_needed = self.proof.is_some()
            || backing.own_verdict().caveat.is_some()
            || backing.flushes_skipped == Some(true)
            || backing.persistent != self.is_persistent_by_every_method();
        let agreed = self.agreed.or(is_needed.then_some(Features::empty()));
        Self { agreed, ..self }
    }

    /// Without `direct_write_to_pmem`, a client refuses APM itself.
    fn is_persistent_by_every_method(&self) -> bool {
        let method = match self.direct_write_to_pmem {
            true => Method::Apm,
            false => Method::Gpspm,
        };
        self.backing
            .verdict(method, self.direct_write_to_pmem)
            .persistent
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.slots.to_le_bytes().to_vec();
        bytes.extend([self.direct_write_to_pmem.into(), DESCRIPTOR_LENGTH]);
        bytes.extend(self.region.descriptor(self.backing.persistent));
        bytes.resize(CLASSIC_LENGTH, 0);
        if let Some(features) = self.agreed {
            bytes.extend(Hello::offering(features).encode());
            let backing = self.backing;
            let kind = KINDS.iter().position(|&kind| kind == backing.kind);
            bytes.extend([
                WELCOME,
                kind.map_or(u8::MAX, |code| code as u8),
                self.is_persistent_by_every_method().into(),
                encode_fact(&FLAGS, Some(backing.persistent)),
                encode_fact(&MEDIA, backing.medium),
                encode_fact(&FLAGS, backing.flushes_skipped),
                encode_fact(&FLAGS, backing.software_device),
            ]);
            if self.mtu.is_some() || self.proof.is_some() || self.staging.is_some() {
                bytes.push(encode_fact(&MTUS, self.mtu));
                append(&mut bytes, self.proof, self.staging.map(Staging::encode));
            }
        }
        bytes
    }

    /// For a client too many.
    pub fn encode_full(connections: u16) -> Vec<u8> {
        [Self::encode_refusal(FULL), connections.to_le_bytes().into()].concat()
    }

    /// `most` is how many this client could have.
    pub fn encode_too_many_queue_pairs(most: u16) -> Vec<u8> {
        [
            Self::encode_refusal(TOO_MANY_QUEUE_PAIRS),
            most.to_le_bytes().into(),
        ]
        .concat()
    }

    /// For what [`record::rules::Caller::check`] has found.
    pub fn encode_conflict(conflict: Conflict) -> Vec<u8> {
        let known = CONFLICTS.iter().find(|&&(_, known)| known == conflict);
        Self::encode_refusal(known.expect("each of a caller's conflicts has a code").0)
    }

    pub fn encode_mismatch(mismatch: Mismatch) -> Vec<u8> {
        Self::encode_refusal(mismatch as u8)
    }

    /// With no descriptor in it, a classic client gives up as well.
    fn encode_refusal(code: u8) -> Vec<u8> {
        let hello = Hello::offering(Features::empty()).encode();
        [&[0; CLASSIC_LENGTH][..], &hello, &[code]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let malformed = || {
            failure!(
                Kind::Protocol,
                "the server's greeting ({} bytes) is cut short or names no workspace; check that \
                 serverip and port lead to a fiorpma or librpma server",
                bytes.len()
            )
        };
        let (classic, mut extension) = bytes
            .split_at_checked(CLASSIC_LENGTH)
            .ok_or_else(malformed)?;

        let Some(features) = take_features(&mut extension) else {
            return Self::decode_classic(classic).ok_or_else(malformed);
        };

        let verdict = extension.try_get_u8().map_err(|_| malformed())?;
        ensure!(
            verdict != FULL,
            EBUSY,
            "the server is full: it has given out all of its connections={}; raise that on the \
             server, or give this client a server of its own",
            extension.try_get_u16_le().map_err(|_| malformed())?
        );
        ensure!(
            verdict != TOO_MANY_QUEUE_PAIRS,
            EBUSY,
            "the server has room for {} queue pairs of this client; lower queue_pairs, or raise \
             iodepth on a server with several connections, where each needs a request slot",
            extension.try_get_u16_le().map_err(|_| malformed())?
        );
        if let Some(mismatch) = Mismatch::ALL.into_iter().find(|&it| it as u8 == verdict) {
            return Err(failure!(
                EACCES,
                "the server turned this client away: {}; check that serverip and port lead to \
                 your server, and give both ends the same token, with no blank before the `=`",
                mismatch.cause()
            ));
        }
        if let Some(&(_, conflict)) = CONFLICTS.iter().find(|&&(code, _)| code == verdict) {
            return Err(conflict.into());
        }
        ensure!(
            verdict == WELCOME,
            ECONNREFUSED,
            "the server turned this client away with code {verdict}; see the server's messages"
        );

        let mut greeting = Self::decode_classic(classic).ok_or_else(malformed)?;
        let [kind, _by_every_method] = extension
            .try_get_u16()
            .map_err(|_| malformed())?
            .to_be_bytes();
        greeting.backing = Backing {
            kind: *KINDS
                .get(usize::from(kind))
                .unwrap_or(&greeting.backing.kind),
            persistent: decode_fact(&FLAGS, &mut extension).unwrap_or(false),
            medium: decode_fact(&MEDIA, &mut extension),
            flushes_skipped: decode_fact(&FLAGS, &mut extension),
            software_device: decode_fact(&FLAGS, &mut extension),
            ..Backing::default()
        };
        greeting.agreed = Some(features);
        greeting.mtu = decode_fact(&MTUS, &mut extension);
        greeting.proof = decode_proof(extension);
        if features.has_staging() {
            let staging = past_proof(extension).and_then(|it| Staging::decode(it, greeting.region));
            greeting.staging = Some(staging.ok_or_else(malformed)?);
        }
        Ok(greeting)
    }

    fn decode_classic(mut fields: &[u8]) -> Option<Self> {
        let slots = fields.try_get_u16_le().ok()?;
        let direct_write_to_pmem = fields.try_get_u8().ok()? != 0;
        let descriptor_length = fields.try_get_u8().ok()?;
        let (region, persistent) = Region::from_descriptor(fields)?;
        let kind = if persistent {
            BackingKind::Pmem
        } else {
            BackingKind::Dram
        };
        let usable = region.length > 0 && region.address.checked_add(region.length).is_some();
        (descriptor_length == DESCRIPTOR_LENGTH && usable).then_some(Self {
            slots,
            direct_write_to_pmem,
            region,
            backing: Backing {
                kind,
                persistent,
                ..Backing::default()
            },
            agreed: None,
            mtu: None,
            proof: None,
            staging: None,
        })
    }
}
