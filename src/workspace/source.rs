//! Finds out what a `filename` is, and whether it is really persistent. Writes nothing.

use std::{
    env, fs,
    fs::{File, Metadata},
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{major, minor};

use super::mapping::{Mapping, PAGE};
use crate::{
    error::{Context, Result, ensure, failure},
    machine::read_number,
    protocol::{Backing, BackingKind, Range},
};

const RAMFS_MAGIC: i64 = 0x8584_58f6;

/// An existing file or device DAX.
pub struct Source {
    pub path: PathBuf,
    pub size: u64,
    pub backing: Backing,
    /// Why a DAX mapping is not persistent after all.
    pub doubt: Option<&'static str>,
    pub(super) file: File,
    /// A mapping starts and ends at a multiple of this.
    pub(super) alignment: u64,
    pub(super) numa_node: Option<u32>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Self::inspect(path)
            .map_err(|error| error.within(format_args!("filename={}", path.display())))
    }

    fn inspect(path: &Path) -> Result<Self> {
        let remedy = "the server creates nothing, so name a device DAX (`ls /dev/dax*`), a file \
                      that you have made (`fallocate -l 1G FILE`), or malloc for DRAM";
        let metadata = fs::metadata(path)
            .context("cannot be the workspace")
            .map_err(|error| error.advise(remedy))?;
        // Opening an unknown device or a pipe could block, or have effects of its own.
        let dax = device_dax(&metadata);
        ensure!(
            dax.is_some() || metadata.is_file(),
            EINVAL,
            "it is neither a device DAX nor a regular file; for a /dev/pmem device, mount it with \
             `-o dax` and name a file on it, or give it the devdax mode with ndctl"
        );
        let file = open_for_writing(path)?;
        let mut source = Self {
            path: path.to_owned(),
            size: metadata.len(),
            backing: Backing {
                kind: BackingKind::DeviceDax,
                persistent: true,
            },
            doubt: None,
            file,
            alignment: PAGE,
            numa_node: None,
        };
        match dax {
            Some(device) => source.describe_device(&device)?,
            None => source.describe_file(&metadata)?,
        }
        ensure!(
            source.size > 0,
            EINVAL,
            "it is empty, and the server grows nothing; give it a size first (`fallocate -l 1G \
             FILE`)"
        );
        source.backing.persistent &= source.doubt.is_none();
        Ok(source)
    }

    fn describe_device(&mut self, device: &Path) -> Result<()> {
        self.size = read_number(device.join("size"))
            .ok_or_else(|| failure!(EIO, "cannot read its size from {}", device.display()))?;
        let alignment = ["align", "../align", "../dax_region/align"]
            .iter()
            .find_map(|name| read_number(device.join(name)));
        self.alignment = alignment.unwrap_or(2 << 20);
        self.numa_node = read_number(device.join("numa_node"));
        self.doubt = doubt_about_dax(device);
        Ok(())
    }

    fn describe_file(&mut self, metadata: &Metadata) -> Result<()> {
        let file_system =
            rustix::fs::fstatfs(&self.file).context("cannot examine its file system")?;
        // libpmem's own verdict can be forced, so ask the kernel.
        let first_page = Range {
            offset: 0,
            length: PAGE,
        };
        let (kind, persistent) = if Mapping::synchronous(self.file.as_fd(), first_page).is_ok() {
            let device = sysfs_folder("block", metadata.dev()).unwrap_or_default();
            self.numa_node = read_number(device.join("device/numa_node"));
            self.doubt = doubt_about_dax(&device);
            (BackingKind::Fsdax, true)
        } else if is_switched_on("PMEM_IS_PMEM_FORCE") {
            (BackingKind::Forced, false)
        } else if matches!(
            file_system.f_type,
            libc::TMPFS_MAGIC | RAMFS_MAGIC | libc::HUGETLBFS_MAGIC
        ) {
            (BackingKind::Tmpfs, false)
        } else {
            (BackingKind::File, true)
        };
        self.backing = Backing { kind, persistent };
        Ok(())
    }

    /// Keeps other servers out of `part` for as long as the returned file is open.
    pub(super) fn lock(&self, part: Range) -> Result<File> {
        // A description of its own, which no `shm` client gets and so none can keep alive.
        let file = open_for_writing(&self.path)?;
        let lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: part.offset as i64,
            l_len: part.length as i64,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and `lock` outlives the call.
        if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } < 0 {
            let cause = io::Error::last_os_error();
            ensure!(
                !matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)),
                EBUSY,
                "another server is using some of the {part}; give each its own offset and size"
            );
            log::warn!(
                "cannot lock {} against other servers: {cause}",
                self.path.display()
            );
        }
        Ok(file)
    }
}

fn open_for_writing(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).open(path);
    file.context("cannot open it for writing")
        .map_err(|error| error.advise("check its permissions"))
}

fn sysfs_folder(class: &str, device: u64) -> Option<PathBuf> {
    fs::canonicalize(format!(
        "/sys/dev/{class}/{}:{}",
        major(device),
        minor(device)
    ))
    .ok()
}

fn device_dax(metadata: &Metadata) -> Option<PathBuf> {
    let device =
        sysfs_folder("char", metadata.rdev()).filter(|_| metadata.file_type().is_char_device())?;
    fs::canonicalize(device.join("subsystem"))
        .ok()?
        .ends_with("dax")
        .then_some(device)
}

/// Whether `device`, or one that device-mapper has put under it, hangs off a bus of this name.
fn lies_on(device: &Path, bus: &str) -> bool {
    let parts = fs::read_dir(device.join("slaves")).into_iter().flatten();
    let mut parts = parts.filter_map(|part| fs::canonicalize(part.ok()?.path()).ok());
    device.to_string_lossy().contains(bus) || parts.any(|part| lies_on(&part, bus))
}

fn doubt_about_dax(device: &Path) -> Option<&'static str> {
    if !lies_on(device, "/ndbus") {
        Some("sysfs shows it on no NVDIMM bus, so it may be volatile memory")
    } else if lies_on(device, "/e820_pmem") {
        Some("it comes from the e820 map, which is how memmap= passes DRAM off as PMem")
    } else if lies_on(device, "/virtio") {
        Some("it is virtio-pmem, which needs a flush by the hypervisor as well")
    } else if is_switched_on("PMEM_NO_FLUSH") && !super::has_eadr() {
        Some("PMEM_NO_FLUSH=1 turns libpmem's flushes off, and this platform has no eADR")
    } else {
        None
    }
}

fn is_switched_on(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| value.trim().parse() == Ok(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_device_on_a_real_nvdimm_bus_is_beyond_doubt() {
        let doubt = |device| doubt_about_dax(Path::new(device)).unwrap_or("none");
        assert_eq!(doubt("/devices/ACPI0012:00/ndbus0/region0/dax0.0"), "none");
        assert!(doubt("/devices/platform/hmem.0/dax0.0").contains("volatile"));
        assert!(doubt("/devices/platform/e820_pmem/ndbus0/region0").contains("memmap="));
        assert!(doubt("/devices/pci0000:00/virtio2/ndbus0/region0").contains("virtio-pmem"));
        assert!(doubt("").contains("volatile"));
    }

    #[test]
    fn device_mapper_is_as_doubtful_as_what_lies_under_it() {
        let sysfs = env::temp_dir().join(format!("fiorpma-sysfs-{}", std::process::id()));
        let (mapper, emulated) = (sysfs.join("dm-0"), sysfs.join("e820_pmem/ndbus0/pmem0"));
        fs::create_dir_all(mapper.join("slaves")).unwrap();
        fs::create_dir_all(&emulated).unwrap();
        std::os::unix::fs::symlink(&emulated, mapper.join("slaves/pmem0")).unwrap();
        let doubt = doubt_about_dax(&mapper);
        fs::remove_dir_all(sysfs).unwrap();
        assert!(doubt.unwrap().contains("memmap="));
    }
}
