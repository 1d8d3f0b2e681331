//! Finds out what a `filename` is. Writes nothing.

use std::{
    env, fs,
    fs::{File, Metadata},
    io::{Seek, SeekFrom},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use platform::{DaxDevice, Device, Flushing, System};
use record::{Backing, BackingKind, Medium};

use super::{lock, mapping::Mapping};
use crate::{
    error::{Context, Result, ensure, failure},
    range::Range,
};

const CANNOT_TELL: &str = "cannot read in sysfs whether the workspace is persistent";
const RAMFS_MAGIC: i64 = 0x8584_58f6;
/// From here on, Linux lets no device pin the pages of a file that is written back to a disk.
const FIRST_KERNEL_TO_REFUSE_PINS: (u32, u32) = (6, 5);

/// An existing file, block device or device DAX.
pub struct Source {
    pub path: PathBuf,
    pub size: u64,
    pub backing: Backing,
    pub(super) file: File,
    /// A mapping starts and ends at a multiple of this.
    pub(super) alignment: u64,
    pub(super) numa_node: Option<u32>,
    /// For a file whose pages are DRAM, as on tmpfs: the bytes that have none yet.
    holes_in_dram: Option<u64>,
}

impl Source {
    pub fn open(system: &System, path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path);
        let dax = match &metadata {
            Ok(node) if node.file_type().is_char_device() => {
                system.dax_device_numbered(node.rdev())
            }
            Ok(_) => Ok(None),
            // A device that is not in the devdax mode may have no node.
            Err(_) => match path.strip_prefix("/dev").ok().and_then(Path::to_str) {
                Some(name) if !name.contains('/') => system.dax_device(name),
                _ => Ok(None),
            },
        };
        let dax = dax.context(CANNOT_TELL)?;
        if let Some((why, remedy)) = dax.as_ref().and_then(DaxDevice::obstacle) {
            return Err(failure!(
                ENXIO,
                "this DAX device {why}; make it a device DAX with `{remedy}`"
            ));
        }
        let remedy = match dax {
            Some(_) => "the kernel has this device DAX, so pass its node into this container",
            None => {
                "the server creates nothing, so name a device DAX (`ls /dev/dax*`), a block device \
                 (`lsblk`), a file that you have made (`fallocate -l 1G FILE`), or malloc for DRAM"
            }
        };
        let metadata = metadata
            .context("cannot be the workspace")
            .map_err(|error| error.advise(remedy))?;
        match dax {
            Some(dax) => Self::of_device(path, &dax),
            None if metadata.file_type().is_block_device() => {
                Self::of_block_device(system, path, &metadata)
            }
            None => Self::of_file(system, path, &metadata),
        }
    }

    fn of_device(path: &Path, dax: &DaxDevice) -> Result<Self> {
        let medium = dax.device.medium().context(CANNOT_TELL)?;
        Ok(Self {
            path: path.to_owned(),
            size: dax.size,
            backing: backing_of(BackingKind::DeviceDax, Some(medium))?,
            file: open_for_writing(path)?,
            alignment: dax.alignment,
            numa_node: dax.device.numa_node(),
            holes_in_dram: None,
        })
    }

    fn of_block_device(system: &System, path: &Path, metadata: &Metadata) -> Result<Self> {
        let device = system
            .block_device_numbered(metadata.rdev())
            .context(CANNOT_TELL)?;
        ensure!(
            !device.as_ref().is_some_and(Device::is_read_only),
            EROFS,
            "the device is read-only; choose another, or see `blockdev --setrw`"
        );
        // Some kernels refuse a mounted device here already.
        let mut file = open_for_writing(path).map_err(|error| match error.errno {
            libc::EBUSY => lock::in_use(path),
            _ => error,
        })?;
        let size = file
            .seek(SeekFrom::End(0))
            .context("cannot find its size")?;
        ensure!(
            size > 0,
            ENOMEDIUM,
            "the device is empty; give it a medium, or choose another"
        );
        let medium = system.medium_under(path).context(CANNOT_TELL)?;
        Ok(Self {
            path: path.to_owned(),
            size,
            backing: backing_of(BackingKind::Block, Some(medium))?,
            file,
            alignment: platform::page_size(),
            numa_node: device.and_then(|it| it.numa_node()),
            holes_in_dram: None,
        })
    }

    fn of_file(system: &System, path: &Path, metadata: &Metadata) -> Result<Self> {
        // Opening an unknown device or a pipe could block, or have effects of its own.
        ensure!(
            metadata.is_file(),
            EINVAL,
            "it is neither a device DAX, a block device nor a regular file; name one of those"
        );
        let (file, size) = (open_for_writing(path)?, metadata.len());
        ensure!(
            size > 0,
            EINVAL,
            "it is empty, and the server grows nothing; give it a size first (`fallocate -l 1G \
             FILE`)"
        );
        let file_system = rustix::fs::fstatfs(&file).context("cannot examine its file system")?;
        let is_hugetlbfs = file_system.f_type == libc::HUGETLBFS_MAGIC;
        let (is_in_dram, holes) = match file_system.f_type {
            libc::TMPFS_MAGIC | RAMFS_MAGIC => (true, size.saturating_sub(metadata.blocks() * 512)),
            // Huge pages come from a pool that is set aside already.
            _ => (is_hugetlbfs, 0),
        };
        let alignment = match is_hugetlbfs {
            true => file_system.f_bsize as u64,
            false => platform::page_size(),
        };
        ensure!(
            !is_hugetlbfs || size % alignment == 0,
            EINVAL,
            "its {size} bytes end within a huge page of {alignment}, so mapping it would grow it; \
             give it whole pages (`truncate -s %{alignment} FILE`)"
        );
        // libpmem's own verdict can be forced, so ask the kernel.
        let kind = if Mapping::synchronous(file.as_fd(), Range::new(0, platform::page_size()))
            .is_ok()
        {
            BackingKind::Fsdax
        } else if env::var("PMEM_IS_PMEM_FORCE").is_ok_and(|value| value.trim().parse() == Ok(1)) {
            BackingKind::Forced
        } else if is_hugetlbfs {
            // Such a file cannot be written but through a mapping, and is never written back.
            BackingKind::Dram
        } else if is_in_dram {
            BackingKind::Tmpfs
        } else {
            BackingKind::File
        };
        let medium = matches!(kind, BackingKind::Fsdax | BackingKind::File)
            .then(|| system.medium_under(path));
        let device = (kind == BackingKind::Fsdax)
            .then(|| system.block_device_numbered(metadata.dev()).ok()?);
        Ok(Self {
            path: path.to_owned(),
            size,
            backing: backing_of(kind, medium.transpose().context(CANNOT_TELL)?)?,
            file,
            alignment,
            numa_node: device.flatten().and_then(|it| it.numa_node()),
            holes_in_dram: is_in_dram.then_some(holes),
        })
    }

    /// The DRAM that serving `length` bytes of it can take.
    pub fn dram_needed(&self, length: u64) -> u64 {
        length.min(self.holes_in_dram.unwrap_or(0))
    }

    pub(super) fn check_fit(&self, window: Range) -> Result<()> {
        ensure!(
            window.length > 0 && window.fits_in(self.size),
            ERANGE,
            "it has {} bytes, so a workspace of size={} at offset={} does not fit, and the server \
             grows nothing; lower size or offset",
            self.size,
            window.length,
            window.offset
        );
        Ok(())
    }

    pub(super) fn check_registrable(&self, system: &System) -> Result<()> {
        let is_on_disk = self.backing.kind == BackingKind::Forced && self.holes_in_dram.is_none();
        ensure!(
            !is_on_disk || system.kernel_version() < Some(FIRST_KERNEL_TO_REFUSE_PINS),
            EOPNOTSUPP,
            "PMEM_IS_PMEM_FORCE=1 has the card write to this file's own pages, which Linux 6.5 and \
             later refuse for a file on a disk; put the file on tmpfs, such as /dev/shm, or unset \
             the variable"
        );
        Ok(())
    }

    /// Keeps other servers out of `part` for as long as the returned file is open.
    pub(super) fn lock(&self, part: Range) -> Result<File> {
        // A description of its own, which no `shm` client gets and so none can keep alive.
        let file = open_for_writing(&self.path)?;
        match lock::try_lock(&file, part) {
            Ok(is_ours) => ensure!(
                is_ours,
                EBUSY,
                "another server is using some of the {part}; give each its own offset and size"
            ),
            Err(cause) => log::warn!(
                "cannot lock {} against other servers: {cause}",
                self.path.display()
            ),
        }
        Ok(file)
    }
}

pub(super) fn backing_of(kind: BackingKind, medium: Option<Medium>) -> Result<Backing> {
    Flushing::of_this_process(&System::real())
        .map(|flushing| flushing.backing_on(kind, medium))
        .context(CANNOT_TELL)
}

pub(super) fn open_for_writing(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).open(path);
    file.context("cannot open it for writing")
        .map_err(|error| error.advise("check its permissions"))
}
