//! The conditions of a workspace on a disk.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A client is told only of the access.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    /// The kernel's name for the block device, such as `nvme0n1p2`.
    pub device: Option<String>,
    pub model: Option<String>,
    /// These two are what the disk claims.
    pub write_cache: Option<bool>,
    pub fua: Option<bool>,
    /// Under a file.
    pub file_system: Option<String>,
    /// What direct I/O is aligned to.
    pub sector_size: Option<u32>,
    #[serde(flatten)]
    pub access: DiskAccess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskAccess {
    /// Otherwise all goes through the page cache.
    pub direct: bool,
    /// Otherwise the server makes one plain call at a time.
    pub io_uring: bool,
    /// Whether the workspace had holes or unwritten extents at the start.
    pub holes: bool,
}

/// All that is known of it, but for the access.
impl fmt::Display for Disk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let claim =
            |has: Option<bool>, yes: &str, no: &str| Some(if has? { yes } else { no }.into());
        let facts = [
            self.device.clone(),
            Some(self.model.clone().unwrap_or("model unknown".into())),
            claim(self.write_cache, "with a write cache", "no write cache"),
            claim(self.fua, "with FUA", "no FUA"),
            (self.sector_size).map(|size| format!("sectors of {size} bytes")),
            (self.file_system.as_ref()).map(|name| format!("file system {name}")),
        ];
        out.write_str(&Vec::from_iter(facts.into_iter().flatten()).join(", "))
    }
}

impl fmt::Display for DiskAccess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let io = if self.direct { "direct" } else { "buffered" };
        match self.io_uring {
            true => write!(out, "{io} I/O through io_uring"),
            false => write!(out, "{io} I/O by plain calls, without io_uring"),
        }
    }
}

impl DiskAccess {
    /// What makes the figures other than the disk's own.
    pub fn doubts(self) -> impl Iterator<Item = &'static str> {
        self.named_doubts().map(|(_, doubt)| doubt)
    }

    /// Each after a headline.
    pub fn named_doubts(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let doubts = [
            (
                self.holes,
                "A file with holes",
                "the file has holes or unwritten extents, where a first write also writes the \
                 file system's journal and a read never reaches the disk; write the whole file \
                 once before you measure",
            ),
            (
                !self.direct,
                "Buffered I/O",
                "I/O goes through the page cache, so reads, and writes that no sync follows, may \
                 not reach the disk",
            ),
            (
                !self.io_uring,
                "No io_uring",
                "io_uring is forbidden on the disk's host, so the disk gets one I/O at a time; allow \
                 it in the container's seccomp profile, or with kernel.io_uring_disabled=0",
            ),
        ];
        doubts.into_iter().filter(|it| it.0).map(|it| (it.1, it.2))
    }
}
