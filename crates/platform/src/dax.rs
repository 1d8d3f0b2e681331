//! DAX devices, NVDIMM regions, and the memory that lies under a device.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use record::{Backing, BackingKind, Medium};
use rustix::fs::{major, minor};

use crate::System;

pub const DAX_DEVICES: &str = "sys/bus/dax/devices";
const NVDIMM_DEVICES: &str = "sys/bus/nd/devices";
/// What the kernel gives a device DAX unless it is told otherwise.
const DEFAULT_ALIGNMENT: u64 = 2 << 20;

pub struct DaxDevice {
    /// Such as `dax0.0`.
    pub name: String,
    pub size: u64,
    /// A mapping starts and ends at a multiple of this.
    pub alignment: u64,
    pub device: Device,
    driver: Option<String>,
}

impl DaxDevice {
    /// Why it cannot be mapped, and the remedy.
    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        let name = &self.name;
        let reconfigure = format!("daxctl reconfigure-device --mode=devdax --force {name}");
        match self.driver.as_deref() {
            Some("kmem") => Some(("is in use as system RAM", reconfigure)),
            _ if self.size == 0 => Some((
                "has no memory yet",
                format!("daxctl reconfigure-device --mode=devdax --size=SIZE {name}"),
            )),
            None => Some(("is bound to no driver", reconfigure)),
            Some(_) => None,
        }
    }
}

/// A device's folder in sysfs, with every link resolved.
pub struct Device(PathBuf);

impl Device {
    fn at(path: impl AsRef<Path>) -> Option<Self> {
        fs::canonicalize(path).ok().map(Self)
    }

    fn attributes(&self) -> System {
        System(self.0.clone())
    }

    /// A partition or a disk has none of its own, so this is that of the nearest device above.
    pub fn numa_node(&self) -> Option<u32> {
        let node = |folder: &Path| System(folder.into()).read("numa_node");
        self.0.ancestors().find_map(node)?.parse().ok()
    }

    /// A device that device-mapper or MD has put together is as good as its worst part.
    pub fn medium(&self) -> Medium {
        let disk = match self.0.join("partition").exists() {
            true => self.0.parent().unwrap_or(&self.0),
            false => &self.0,
        };
        let parts = fs::read_dir(disk.join("slaves")).into_iter().flatten();
        let parts = parts.filter_map(|part| Self::at(part.ok()?.path()));
        let worst = parts.map(|part| part.medium()).min();
        worst
            .or_else(|| self.0.ancestors().find_map(medium_provided_by))
            .unwrap_or(Medium::Unknown)
    }
}

/// `None` unless `folder` is the device that brings memory into the system.
fn medium_provided_by(folder: &Path) -> Option<Medium> {
    let is_numbered = |level: usize, prefix: &str| {
        let name = folder.ancestors().nth(level).and_then(Path::file_name);
        let number = name.and_then(|name| name.to_str()?.strip_prefix(prefix));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    if is_numbered(0, "hmem.") {
        return Some(Medium::SoftReserved);
    }
    // Persistent CXL memory has a `pmem_region` instead, and comes on an NVDIMM bus.
    if is_numbered(0, "dax_region") {
        return Some(Medium::CxlRam);
    }
    if is_numbered(0, "ram") || is_numbered(0, "zram") {
        return Some(Medium::RamDisk);
    }
    if !(is_numbered(0, "region") && is_numbered(1, "ndbus")) {
        return None;
    }
    let region = System(folder.into());
    let domain = region.read("persistence_domain");
    Some(match domain.as_deref() {
        // A volatile region shows the platform's persistence domain too.
        _ if region.read("devtype").as_deref() == Some("nd_volatile") => Medium::VolatileRegion,
        _ if folder.parent()?.parent()?.ends_with("e820_pmem") => Medium::E820,
        _ if is_numbered(2, "virtio") => Medium::Virtio,
        Some("cpu_cache") => Medium::Eadr,
        Some("memory_controller") => Medium::Adr,
        _ => Medium::UnnamedDomain,
    })
}

/// How libpmem flushes in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flushing {
    pub eadr: bool,
    pub is_skipped: bool,
}

impl Flushing {
    pub fn of_this_process(system: &System) -> Self {
        Self::new(system, env::var("PMEM_NO_FLUSH").ok().as_deref())
    }

    /// libpmem's rule: `PMEM_NO_FLUSH` decides if it is exactly 0 or 1. Otherwise it flushes no
    /// memory at all, not even DRAM, if every region has eADR.
    pub fn new(system: &System, pmem_no_flush: Option<&str>) -> Self {
        let regions = system.list(NVDIMM_DEVICES, "region");
        let eadr = !regions.is_empty()
            && regions.iter().all(|region| {
                let domain = system.read(&format!("{NVDIMM_DEVICES}/{region}/persistence_domain"));
                domain.as_deref() == Some("cpu_cache")
            });
        let is_skipped = match pmem_no_flush {
            Some("1") => true,
            Some("0") => false,
            _ => eadr,
        };
        Self { eadr, is_skipped }
    }

    /// What a workspace of this kind is, on this device if it has one.
    pub fn backing(self, kind: BackingKind, device: Option<&Device>) -> Backing {
        let is_dax = matches!(kind, BackingKind::DeviceDax | BackingKind::Fsdax);
        let medium = device.map(Device::medium);
        let medium = medium.or(is_dax.then_some(Medium::Unknown));
        Backing {
            eadr: Some(self.eadr),
            ..Backing::new(kind, medium, self.is_skipped)
        }
    }
}

impl System {
    pub fn dax_devices(&self) -> Vec<DaxDevice> {
        let names = self.list(DAX_DEVICES, "dax");
        names.iter().filter_map(|it| self.dax_device(it)).collect()
    }

    pub fn dax_device(&self, name: &str) -> Option<DaxDevice> {
        describe_dax(Device::at(self.0.join(DAX_DEVICES).join(name))?)
    }

    /// The character device of this number, if it is a device DAX.
    pub fn dax_device_numbered(&self, number: u64) -> Option<DaxDevice> {
        let device = self.device_numbered("char", number)?;
        (device.attributes().link("subsystem")? == "dax").then(|| describe_dax(device))?
    }

    pub fn block_device_numbered(&self, number: u64) -> Option<Device> {
        self.device_numbered("block", number)
    }

    /// The block device with a node such as `/dev/pmem0` or `/dev/mapper/NAME`.
    pub fn block_device(&self, node: &str) -> Option<Device> {
        let node = self.0.join(node.trim_start_matches('/'));
        let node = fs::canonicalize(&node).unwrap_or(node);
        Device::at(self.0.join("sys/class/block").join(node.file_name()?))
    }

    /// The NVDIMM regions, with their names.
    pub fn regions(&self) -> Vec<(String, Device)> {
        let folder = self.0.join(NVDIMM_DEVICES);
        let region = |name: String| Device::at(folder.join(&name)).map(|device| (name, device));
        let names = self.list(NVDIMM_DEVICES, "region");
        names.into_iter().filter_map(region).collect()
    }

    fn device_numbered(&self, class: &str, number: u64) -> Option<Device> {
        let (major, minor) = (major(number), minor(number));
        Device::at(self.0.join(format!("sys/dev/{class}/{major}:{minor}")))
    }
}

fn describe_dax(device: Device) -> Option<DaxDevice> {
    let attributes = device.attributes();
    // Before Linux 5.10 only the region above has an alignment.
    let places = ["align", "../align", "../dax_region/align"];
    let alignment = places.iter().find_map(|name| attributes.number(name));
    Some(DaxDevice {
        name: device.0.file_name()?.to_str()?.into(),
        size: attributes.number("size")?,
        alignment: alignment.filter(|&it| it > 0).unwrap_or(DEFAULT_ALIGNMENT),
        driver: attributes.link("driver"),
        device,
    })
}
