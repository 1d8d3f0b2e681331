//! A workspace on a block device, or in a file that is not mapped.

mod calls;
mod drive;

use std::{
    fs::File,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

pub use drive::Drive;
use platform::System;
use record::{Backing, BackingKind, Disk};
use rustix::fs::{Advice, AtFlags, SeekFrom, StatxFlags};

use super::{Claim, Source, lock::DeviceClaim, source::open_for_writing};
use crate::{
    error::{CancelCheck, Context, Result},
    range::Range,
};

/// An open and locked part of a disk.
pub struct DiskFile {
    pub backing: Backing,
    /// All but whether io_uring is allowed.
    pub facts: Disk,
    pub window: Range,
    /// Of the DRAM that a file on tmpfs may take.
    pub claim: Option<Claim>,
    path: PathBuf,
    direct: Option<File>,
    cached: File,
    /// Linux tells each open file once that a write-back has failed, so flushes have their own.
    flushed: File,
    _lock: File,
    _device_claim: Option<DeviceClaim>,
}

impl DiskFile {
    /// Writes nothing. I/O is direct if that is `wanted` and the file system has it.
    pub fn open(
        source: Source,
        window: Range,
        wants_direct: bool,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        source.check_fit(window)?;
        let (path, kind) = (source.path.clone(), source.backing.kind);
        let device_claim = match kind {
            BackingKind::Block => DeviceClaim::take(&path, check_cancel)?,
            _ => None,
        };
        let lock = source.lock(window)?;
        // No client is to be charged for what an earlier program has left unsaved.
        source.file.sync_data().context("cannot flush it")?;
        let direct = match wants_direct && kind != BackingKind::Tmpfs {
            true => open_direct(&source)?,
            false => None,
        };
        // Every run starts with a cold cache. A cached page would also hide an unwritten extent.
        let length = window.length.try_into().ok();
        _ = rustix::fs::fadvise(&source.file, window.offset, length, Advice::DontNeed);
        if direct.is_some() {
            // The page cache is to hold no more than single writes bring into it.
            _ = rustix::fs::fadvise(&source.file, window.offset, length, Advice::Random);
        }
        let mut facts = System::real().disk_at(&path);
        facts.sector_size = direct.as_ref().map(|&(_, sector)| sector);
        facts.access.direct = direct.is_some();
        // An unwritten extent counts as a hole too.
        let hole = || rustix::fs::seek(&source.file, SeekFrom::Hole(window.offset));
        facts.access.holes = kind == BackingKind::File && hole().is_ok_and(|it| it < window.end());
        // SAFETY: ignoring a signal installs no code. `ulimit -f` then gives an error, not death.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        Ok(Self {
            backing: source.backing,
            facts,
            window,
            claim: None,
            direct: direct.map(|(file, _)| file),
            cached: source.file,
            flushed: open_for_writing(&path)?,
            path,
            _lock: lock,
            _device_claim: device_claim,
        })
    }
}

/// With the size that direct I/O is aligned to. `None` if the file system has no such I/O.
fn open_direct(source: &Source) -> Result<Option<(File, u32)>> {
    let mut options = File::options();
    let file = match options
        .read(true)
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(&source.path)
    {
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => return Ok(None),
        file => file.context("cannot open it for direct I/O")?,
    };
    let told = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    let sector =
        match told.filter(|it| it.stx_mask & StatxFlags::DIOALIGN.bits() != 0) {
            Some(told) if told.stx_dio_offset_align == 0 => return Ok(None),
            Some(told) => told.stx_dio_offset_align.max(told.stx_dio_mem_align),
            // Linux before 6.1 does not tell, nor does every file system.
            None if source.backing.kind == BackingKind::Block => {
                rustix::fs::ioctl_blksszget(&file).context("cannot find its sector size")?
            }
            // A network file system gives the size of its transfers, and needs no alignment.
            None => (file.metadata().context("cannot examine it")?.blksize())
                .min(platform::page_size()) as u32,
        };
    Ok(Some((file, sector.next_power_of_two())))
}
