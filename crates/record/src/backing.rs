//! What lies behind a workspace, and whether a method is persistent on it.

use serde::{Deserialize, Serialize};

use crate::{
    Method,
    verdict::{Caveat, Verdict},
};

/// How the server reaches a workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackingKind {
    #[default]
    Dram,
    /// All that a classic greeting can say of anything but DRAM.
    Pmem,
    #[serde(rename = "devdax")]
    DeviceDax,
    Fsdax,
    File,
    Tmpfs,
    /// An ordinary file, mapped because `PMEM_IS_PMEM_FORCE=1`.
    Forced,
    Block,
    /// One that a later release has recorded.
    #[serde(other)]
    Other,
}

impl BackingKind {
    /// The name for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dram => "DRAM",
            Self::Pmem => "PMem, by the server's word",
            Self::DeviceDax => "device DAX",
            Self::Fsdax => "fsdax",
            Self::File => "ordinary file",
            Self::Tmpfs => "file on tmpfs",
            Self::Forced => "file under PMEM_IS_PMEM_FORCE",
            Self::Block => "block device",
            Self::Other => "a kind of memory that this release does not know",
        }
    }

    /// It is not mapped, so no card can write to it.
    pub fn is_disk(self) -> bool {
        matches!(self, Self::File | Self::Tmpfs | Self::Block)
    }
}

/// The memory under a device, from the least to the most trustworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    /// Also a file in DRAM, under a loop device or an overlay.
    RamDisk,
    SoftReserved,
    CxlRam,
    /// A region on an NVDIMM bus that the firmware calls volatile.
    VolatileRegion,
    E820,
    /// Under a loop device.
    DeletedFile,
    /// Behind a file system whose syncs stop short of it.
    Unsynced,
    /// Behind another host, a program, or a path that cannot be followed.
    Hidden,
    /// On no NVDIMM bus: a disk, or memory of no known kind.
    Unknown,
    Virtio,
    /// PMem behind a CPU whose flush stops short of it.
    BeyondFlush,
    /// PMem for which the firmware names no persistence domain.
    UnnamedDomain,
    /// PMem to which the kernel ascribes ADR without asking, such as CXL's.
    AssumedAdr,
    /// PMem that is persistent from the memory controller on.
    Adr,
    /// PMem that is persistent from the CPU's caches on.
    Eadr,
}

impl Medium {
    /// Not even `fdatasync` saves anything here.
    fn is_volatile(self) -> bool {
        self < Self::Hidden
    }

    /// Why it is not persistent, or not certainly.
    fn doubt(self) -> Option<&'static str> {
        Some(match self {
            Self::RamDisk => "it lies on a RAM disk",
            Self::SoftReserved => "it is soft-reserved memory, which is volatile",
            Self::CxlRam => "it is volatile CXL memory",
            Self::VolatileRegion => "the firmware calls its region volatile",
            Self::E820 => {
                "it comes from the e820 map, which is how memmap= passes DRAM off as PMem"
            }
            Self::DeletedFile => "it lies on a loop device whose file is deleted",
            Self::Unsynced => "its file system is mounted with volatile or nobarrier",
            Self::Hidden => "what lies under its file system cannot be seen from here",
            Self::AssumedAdr => "the kernel states ADR for it without asking the hardware",
            Self::Unknown => "sysfs shows it on no NVDIMM bus, so it may be volatile memory",
            Self::Virtio => "it is virtio-pmem, which needs a flush by the hypervisor as well",
            Self::BeyondFlush => "this CPU has no DC CVAP, so a flush may stop short of the PMem",
            Self::UnnamedDomain => "the firmware names no persistence domain",
            Self::Adr | Self::Eadr => return None,
        })
    }
}

/// What is known of a workspace. Older peers and stored results leave the later facts out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backing {
    pub kind: BackingKind,
    /// Whether what the server has flushed and fenced survives a power cut.
    pub persistent: bool,
    /// Whether all of the server's PMem has eADR. A client is not told.
    pub eadr: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "known_medium")]
    pub medium: Option<Medium>,
    /// Whether libpmem's flush does nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flushes_skipped: Option<bool>,
    /// Whether the server's RDMA device is software, and so writes with the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub software_device: Option<bool>,
    /// A client is not told. It can differ from run to run, so only a run's record has it.
    #[serde(skip)]
    pub huge_pages: Option<bool>,
    /// Whether it is fsdax that the server's card cannot use, so that only `method=copy` can.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copy_only: bool,
}

/// A medium that only a later release knows is read as none.
pub(crate) fn known_medium<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<Medium>, D::Error> {
    Ok(Medium::deserialize(serde_json::Value::deserialize(from)?).ok())
}

impl Backing {
    /// Decides what a piece of memory is, from what its host says about it.
    pub fn new(kind: BackingKind, medium: Option<Medium>, flushes_skipped: bool) -> Self {
        // `fdatasync` reaches any medium that keeps data at all, and needs no CPU flush.
        let medium = medium.filter(|medium| !kind.is_disk() || *medium <= Medium::Hidden);
        let flushes_skipped = flushes_skipped && !kind.is_disk();
        let persistent = match (kind, medium) {
            (BackingKind::File | BackingKind::Block, medium) => {
                !medium.is_some_and(Medium::is_volatile)
            }
            (BackingKind::DeviceDax | BackingKind::Fsdax, Some(medium)) => {
                medium == Medium::Eadr || (medium >= Medium::UnnamedDomain && !flushes_skipped)
            }
            _ => false,
        };
        Self {
            kind,
            persistent,
            medium,
            flushes_skipped: Some(flushes_skipped),
            ..Self::default()
        }
    }

    /// Decides whether writes that `method` has flushed are persistent here.
    pub fn verdict(&self, method: Method, direct_write_to_pmem: bool) -> Verdict {
        let caches_are_saved = match self.medium {
            Some(medium) => medium == Medium::Eadr,
            None => self.eadr == Some(true),
        };
        let is_pmem = self.medium >= Some(Medium::UnnamedDomain);
        let caveat = match method {
            Method::Flush if self.kind.is_disk() => Caveat::FlushOnFile,
            Method::Flush if !self.persistent => Caveat::VisibilityOnly,
            // A card's reach ends at the bus, behind which a write may stay in the CPU's cache.
            // Soft-RoCE writes the range back with the CPU.
            Method::Flush if self.software_device == Some(false) && !direct_write_to_pmem => {
                Caveat::FlushWithoutDirectWrites
            }
            _ if is_pmem && !self.persistent => Caveat::NoFlush,
            Method::Apm if self.kind.is_disk() => Caveat::ApmOnFile,
            Method::Apm if self.persistent && !direct_write_to_pmem => {
                Caveat::ApmWithoutDirectWrites
            }
            Method::Apm
                if self.persistent && self.software_device == Some(true) && !caches_are_saved =>
            {
                Caveat::ApmOnSoftware
            }
            _ => {
                return Verdict {
                    persistent: self.persistent,
                    caveat: self.medium.and_then(Medium::doubt).map(Caveat::Medium),
                };
            }
        };
        Verdict {
            persistent: false,
            caveat: Some(caveat),
        }
    }

    /// The verdict on the memory itself, which is that on the server's own flushes.
    pub fn own_verdict(&self) -> Verdict {
        self.verdict(Method::Gpspm, false)
    }

    /// The verdict under `persist=never`, whatever the method. Not even eADR helps, since such a
    /// write completes while the server's card may still hold it.
    pub fn verdict_without_flushes(&self) -> Verdict {
        match self.own_verdict() {
            Verdict {
                persistent: true, ..
            } => Verdict {
                persistent: false,
                caveat: Some(Caveat::PersistNever),
            },
            volatile => volatile,
        }
    }

    /// Soft-RoCE misplaces any other packet in memory that it pages on demand.
    pub fn needs_whole_pages(&self) -> bool {
        self.kind == BackingKind::Fsdax && self.software_device == Some(true) && !self.copy_only
    }

    /// Where the server has not said whether its device is software, goes by `is_software`.
    #[must_use]
    pub fn or_behind(self, is_software: bool) -> Self {
        Self {
            software_device: self.software_device.or(Some(is_software)),
            ..self
        }
    }
}
