//! Follows a file or a device down to what really holds its bytes. Whatever is made of several
//! parts is as good as the worst.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use procfs_core::process::MountInfo;
use record::Medium;
use rustix::fs::makedev;

use crate::{Device, System, mounts::unescape};

/// A path that was given before a later mount, or in another namespace, can lead in a circle.
const MOST_FILES: u32 = 16;

impl System {
    /// What lies under a file that exists.
    pub fn medium_under(&self, file: &Path) -> io::Result<Medium> {
        Descent::new(self).file(&std::path::absolute(file)?)
    }
}

impl Device {
    pub fn medium(&self) -> io::Result<Medium> {
        Descent::new(&self.system).device(self)
    }
}

#[derive(Clone, Copy)]
struct Descent<'a> {
    system: &'a System,
    files_left: u32,
}

impl<'a> Descent<'a> {
    fn new(system: &'a System) -> Self {
        let files_left = MOST_FILES;
        Self { system, files_left }
    }

    fn file(self, path: &Path) -> io::Result<Medium> {
        let (Some(files_left), Ok(path)) = (self.files_left.checked_sub(1), path.strip_prefix("/"))
        else {
            return Ok(Medium::Hidden);
        };
        let (this, root) = (Self { files_left, ..self }, &self.system.0);
        let path = match fs::canonicalize(root.join(path)) {
            Err(cause) if is_out_of_reach(&cause) => return Ok(Medium::Hidden),
            path => path?,
        };
        let file = fs::metadata(&path)?;
        if file.file_type().is_block_device() {
            return this.found(self.system.block_device_numbered(file.rdev())?);
        }
        let path = Path::new("/").join(path.strip_prefix(root).unwrap_or(&path));
        match self.system.mount_of(&path)? {
            Some(mount) => this.mount(&mount),
            None => this.found(self.system.block_device_numbered(file.dev())?),
        }
    }

    fn mount(self, mount: &MountInfo) -> io::Result<Medium> {
        let option = |name| mount.super_options.get(name).map(Option::as_deref);
        let source = mount.mount_source.as_deref().unwrap_or_default();
        let devices = match &*mount.fs_type {
            "tmpfs" | "ramfs" | "hugetlbfs" | "devtmpfs" | "rootfs" => return Ok(Medium::RamDisk),
            "overlay"
                if option("volatile").is_some() || option("fsync") == Some(Some("volatile")) =>
            {
                return Ok(Medium::Unsynced);
            }
            // Whatever is written goes to the upper layer.
            "overlay" => return self.file(&unescape(option("upperdir").flatten().unwrap_or(""))),
            "btrfs" => self.pool_with(source)?,
            _ => Vec::from_iter(self.numbered(&mount.majmin)?),
        };
        let skips_flushes = option("nobarrier").is_some()
            || option("barrier") == Some(Some("0"))
            || option("fsync_mode") == Some(Some("nobarrier"));
        let mut media = Vec::new();
        for device in &devices {
            let medium = self.device(device)?;
            media.push(medium);
            let cache = device.disk()?.attributes().try_read("queue/write_cache")?;
            // The driver of PMem writes past the cache that it claims.
            let has_cache =
                cache.as_deref() == Some("write back") && medium < Medium::UnnamedDomain;
            if skips_flushes && has_cache {
                media.push(Medium::Unsynced);
            }
        }
        // A program or another host decides what a sync does. Any device that it names can still
        // show that nothing is kept.
        if devices.is_empty() || mount.fs_type.starts_with("fuse") {
            media.push(Medium::Hidden);
            for node in source.split(':').filter(|it| it.starts_with("/dev/")) {
                media.push(self.found(self.system.block_device(node)?)?);
            }
        }
        Ok(media.into_iter().min().unwrap_or(Medium::Hidden))
    }

    fn numbered(self, major_and_minor: &str) -> io::Result<Option<Device>> {
        let number = (major_and_minor.split_once(':'))
            .and_then(|(major, minor)| Some(makedev(major.parse().ok()?, minor.parse().ok()?)));
        number.map_or(Ok(None), |it| self.system.block_device_numbered(it))
    }

    /// All the devices of the btrfs that has this one. The table of mounts names only one.
    fn pool_with(self, node: &str) -> io::Result<Vec<Device>> {
        let Some(member) = self.system.block_device(node)? else {
            return Ok(Vec::new());
        };
        for pool in self.system.try_list("sys/fs/btrfs", "")? {
            let devices = (self.system).devices_in(format!("sys/fs/btrfs/{pool}/devices"))?;
            if devices.iter().any(|it| it.folder == member.folder) {
                return Ok(devices);
            }
        }
        Ok(Vec::new())
    }

    fn found(self, device: Option<Device>) -> io::Result<Medium> {
        device.map_or(Ok(Medium::Hidden), |it| self.device(&it))
    }

    fn device(self, device: &Device) -> io::Result<Medium> {
        let disk = device.disk()?;
        if let Some(file) = disk.attributes().try_read("loop/backing_file")? {
            return match file.ends_with(" (deleted)") {
                true => Ok(Medium::DeletedFile),
                false => self.file(Path::new(&file)),
            };
        }
        let parts = self.system.devices_in(disk.folder.join("slaves"))?;
        let media: io::Result<Vec<_>> = parts.iter().map(|it| self.device(it)).collect();
        if let Some(worst) = media?.into_iter().min() {
            return Ok(worst);
        }
        let mut folders = disk.folder.ancestors();
        let provided = folders.find_map(|it| self.provided_by(it).transpose());
        provided.unwrap_or(Ok(Medium::Unknown))
    }

    /// `None` unless `folder` is the device that brings memory or a disk into the system.
    fn provided_by(self, folder: &Path) -> io::Result<Option<Medium>> {
        let name_at = |level| {
            let name = folder.ancestors().nth(level).and_then(Path::file_name);
            name.and_then(|it| it.to_str()).unwrap_or_default()
        };
        let is_numbered = |level: usize, prefix: &str| {
            let number = name_at(level).strip_prefix(prefix);
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let is_any = |prefixes: &[&str]| prefixes.iter().any(|it| is_numbered(0, it));
        let is_region = is_numbered(0, "region") && is_numbered(1, "ndbus");
        let configured_null_disks = self.system.0.join("sys/kernel/config/nullb");
        let attributes = System(folder.into());
        let read = |name: &str| attributes.try_read(name);
        Ok(Some(match () {
            _ if is_numbered(0, "hmem.") => Medium::SoftReserved,
            // Persistent CXL memory has a `pmem_region` instead, and comes on an NVDIMM bus.
            _ if is_numbered(0, "dax_region") => Medium::CxlRam,
            // The last is scsi_debug.
            _ if is_any(&["ram", "zram", "nullb", "pseudo_"]) => Medium::RamDisk,
            _ if name_at(1) == "block" && configured_null_disks.join(name_at(0)).is_dir() => {
                Medium::RamDisk
            }
            // A disk with several paths hangs off no controller, but lies beside their links.
            _ if is_numbered(0, "nvme-subsys") => {
                for name in attributes.try_list("", "nvme")? {
                    if read(&format!("{name}/transport"))?.is_some_and(|it| it != "pcie") {
                        return Ok(Some(Medium::Hidden));
                    }
                }
                Medium::Unknown
            }
            // iSCSI, Fibre Channel, Ceph, a local SCSI target, and all else that has no hardware.
            _ if is_any(&["session", "rbd", "tcm_loop_"]) => Medium::Hidden,
            _ if name_at(0).starts_with("rport-") => Medium::Hidden,
            _ if (name_at(1), name_at(0)) == ("devices", "virtual") => Medium::Hidden,
            _ if !is_region => return Ok(None),
            // A volatile region shows the platform's persistence domain too.
            _ if read("devtype")?.as_deref() == Some("nd_volatile") => Medium::VolatileRegion,
            _ if name_at(2) == "e820_pmem" => Medium::E820,
            _ if is_numbered(2, "virtio") => Medium::Virtio,
            _ => match read("persistence_domain")?.as_deref() {
                Some("cpu_cache") => Medium::Eadr,
                // Only the driver of ACPI's NVDIMMs asks. Those of CXL and device trees just say so.
                Some("memory_controller") if name_at(2).starts_with("ACPI0012") => Medium::Adr,
                Some("memory_controller") => Medium::AssumedAdr,
                _ => Medium::UnnamedDomain,
            },
        }))
    }
}

/// The path is one of another mount namespace, or of another user.
fn is_out_of_reach(cause: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(cause.kind(), NotFound | NotADirectory | PermissionDenied)
}
