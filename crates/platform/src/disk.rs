//! What the kernel says of a disk. None of it decides a verdict, so any of it may go unsaid.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use record::Disk;

use crate::{Device, System};

/// Those that name their devices in `/sys/fs`, whichever mount namespace has them.
const LISTING_FILE_SYSTEMS: [&str; 3] = ["ext4", "xfs", "f2fs"];

impl System {
    /// The whole disks that have a medium. Each path to an NVMe namespace is a hidden one.
    pub fn disks(&self) -> Vec<Device> {
        let folder = |name| self.device_at(Path::new("sys/block").join(name)).ok()?;
        let disks = self.list("sys/block", "").into_iter().filter_map(folder);
        disks
            .filter(|it| it.size() > 0 && it.attributes().number("hidden") != Some(1))
            .collect()
    }

    /// The type of the mounted file system that has the device of this name.
    fn file_system_on(&self, name: &str) -> Option<&'static str> {
        let has = |folder: String| self.0.join("sys/fs").join(folder).join(name).exists();
        let pools = self.list("sys/fs/btrfs", "");
        let is_in_pool = pools
            .iter()
            .any(|pool| has(format!("btrfs/{pool}/devices")));
        let listed = LISTING_FILE_SYSTEMS.into_iter().find(|&it| has(it.into()));
        listed.or(is_in_pool.then_some("btrfs"))
    }

    /// The block device at `path`, or the one that holds the file there.
    pub fn disk_at(&self, path: &Path) -> Disk {
        let Ok(file) = fs::metadata(path) else {
            return Disk::default();
        };
        let numbered = |number| self.block_device_numbered(number).ok().flatten();
        if file.file_type().is_block_device() {
            return numbered(file.rdev()).map_or_else(Disk::default, |it| it.describe());
        }
        let mount = fs::canonicalize(path).and_then(|path| self.mount_of(&path));
        let mount = mount.ok().flatten();
        // The files of a btrfs have a number that no device has.
        let named = || {
            self.block_device(mount.as_ref()?.mount_source.as_ref()?)
                .ok()?
        };
        let device = numbered(file.dev()).or_else(named);
        Disk {
            file_system: mount.map(|mount| mount.fs_type),
            ..device.map_or_else(Disk::default, |it| it.describe())
        }
    }
}

impl Device {
    pub fn describe(&self) -> Disk {
        let whole = self.disk().unwrap_or_else(|_| self.clone()).attributes();
        let models = Vec::from_iter(self.models());
        Disk {
            device: (self.folder.file_name()).map(|name| name.to_string_lossy().into()),
            model: (!models.is_empty()).then(|| models.join(" and ")),
            write_cache: whole.read("queue/write_cache").map(|it| it == "write back"),
            fua: whole.number("queue/fua").map(|it: u8| it != 0),
            ..Disk::default()
        }
    }

    /// Its own, or those of the parts that it is made of.
    fn models(&self) -> BTreeSet<String> {
        let Ok(disk) = self.disk() else {
            return BTreeSet::new();
        };
        let parts = self.system.devices_in(disk.folder.join("slaves"));
        let parts = parts.unwrap_or_default();
        // The disk's maker wrote it, and it goes into a line.
        let own = disk.attributes().read("device/model");
        let own = own.map(|model| model.replace(char::is_control, " "));
        own.into_iter()
            .chain(parts.iter().flat_map(Self::models))
            .collect()
    }

    /// Who keeps this block device, or a partition of it, from being opened exclusively.
    pub fn holder(&self) -> Option<String> {
        let attributes = self.attributes();
        let name = self.folder.file_name()?.to_string_lossy();
        let number = attributes.read("dev")?;
        let mounts = self.system.read("proc/self/mountinfo").unwrap_or_default();
        let mounted = mounts.lines().find_map(|line| {
            let mut fields = line.split(' ').skip(2);
            (fields.next()? == number).then(|| fields.nth(1))?
        });
        let node = format!("/dev/{name} ");
        let swaps = self.system.read("proc/swaps").unwrap_or_default();
        if let Some(place) = mounted {
            let place = crate::mounts::unescape(place);
            Some(format!("{name} is mounted at {}", place.display()))
        } else if let Some(file_system) = self.system.file_system_on(&name) {
            Some(format!("{name} has a mounted {file_system}"))
        } else if swaps.lines().any(|line| line.starts_with(&node)) {
            Some(format!("{name} is swap space"))
        } else if let Some(holder) = attributes.list("holders", "").first() {
            Some(format!("{name} is a part of {holder}"))
        } else {
            let partition = |folder: &String| Self {
                system: self.system.clone(),
                folder: self.folder.join(folder),
            };
            let partitions = attributes.list("", &name);
            partitions.iter().find_map(|it| partition(it).holder())
        }
    }

    /// Of a block device, which the kernel counts in units of 512 bytes whatever its sectors are.
    pub fn size(&self) -> u64 {
        self.attributes()
            .number("size")
            .unwrap_or(0_u64)
            .saturating_mul(512)
    }

    pub fn is_read_only(&self) -> bool {
        self.attributes().number("ro") == Some(1)
    }
}
