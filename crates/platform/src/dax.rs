//! DAX devices, NVDIMM regions, and how a workspace on one is flushed.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use record::{Backing, BackingKind, Medium};
use rustix::fs::{major, minor};

use crate::system::{System, if_present};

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

#[derive(Clone)]
pub struct Device {
    pub(crate) system: System,
    /// In sysfs, with every link resolved.
    pub(crate) folder: PathBuf,
}

impl Device {
    pub(crate) fn attributes(&self) -> System {
        System(self.folder.clone())
    }

    /// The whole of which this is a partition, or else itself.
    pub(crate) fn disk(&self) -> io::Result<Self> {
        let mut disk = self.clone();
        if self.folder.join("partition").try_exists()? {
            disk.folder.pop();
        }
        Ok(disk)
    }

    /// A partition or a disk has none of its own, so this is that of the nearest device above.
    pub fn numa_node(&self) -> Option<u32> {
        let node = |folder: &Path| System(folder.into()).read("numa_node");
        self.folder.ancestors().find_map(node)?.parse().ok()
    }
}

/// How libpmem flushes in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flushing {
    pub eadr: bool,
    pub is_skipped: bool,
    pub reaches_persistence: bool,
}

impl Flushing {
    pub fn of_this_process(system: &System) -> io::Result<Self> {
        Self::new(system, env::var("PMEM_NO_FLUSH").ok().as_deref())
    }

    /// libpmem's rule: `PMEM_NO_FLUSH` decides if it is exactly 0 or 1. Otherwise it flushes no
    /// memory at all, not even DRAM, if every region has eADR.
    pub fn new(system: &System, pmem_no_flush: Option<&str>) -> io::Result<Self> {
        let regions = system.try_list(NVDIMM_DEVICES, "region")?;
        let mut eadr = !regions.is_empty();
        for region in regions {
            let domain =
                system.try_read(&format!("{NVDIMM_DEVICES}/{region}/persistence_domain"))?;
            eadr &= domain.as_deref() == Some("cpu_cache");
        }
        let is_skipped = match pmem_no_flush {
            Some("1") => true,
            Some("0") => false,
            _ => eadr,
        };
        Ok(Self {
            eadr,
            is_skipped,
            reaches_persistence: system.flush_reaches_persistence(),
        })
    }

    /// What a workspace of this kind is, on this device if it has one.
    pub fn backing(self, kind: BackingKind, device: Option<&Device>) -> io::Result<Backing> {
        Ok(self.backing_on(kind, device.map(Device::medium).transpose()?))
    }

    pub fn backing_on(self, kind: BackingKind, medium: Option<Medium>) -> Backing {
        let is_dax = matches!(kind, BackingKind::DeviceDax | BackingKind::Fsdax);
        let medium = match medium.or(is_dax.then_some(Medium::Unknown)) {
            Some(Medium::UnnamedDomain | Medium::AssumedAdr | Medium::Adr)
                if !self.reaches_persistence =>
            {
                Some(Medium::BeyondFlush)
            }
            medium => medium,
        };
        Backing {
            eadr: Some(self.eadr),
            ..Backing::new(kind, medium, self.is_skipped)
        }
    }
}

impl System {
    pub fn dax_devices(&self) -> io::Result<Vec<DaxDevice>> {
        let names = self.try_list(DAX_DEVICES, "dax")?;
        names
            .iter()
            .filter_map(|name| self.dax_device(name).transpose())
            .collect()
    }

    pub fn dax_device(&self, name: &str) -> io::Result<Option<DaxDevice>> {
        self.device_at(Path::new(DAX_DEVICES).join(name))?
            .map_or(Ok(None), describe_dax)
    }

    /// The character device of this number, if it is a device DAX.
    pub fn dax_device_numbered(&self, number: u64) -> io::Result<Option<DaxDevice>> {
        let is_dax = |it: &Device| it.attributes().link("subsystem").as_deref() == Some("dax");
        let device = self.device_numbered("char", number)?;
        device.filter(is_dax).map_or(Ok(None), describe_dax)
    }

    pub fn block_device_numbered(&self, number: u64) -> io::Result<Option<Device>> {
        self.device_numbered("block", number)
    }

    /// The block device with a node such as `/dev/pmem0` or `/dev/mapper/NAME`.
    pub fn block_device(&self, node: &str) -> io::Result<Option<Device>> {
        let node = self.0.join(node.trim_start_matches('/'));
        let node = fs::canonicalize(&node).unwrap_or(node);
        self.device_at(Path::new("sys/class/block").join(node.file_name().unwrap_or_default()))
    }

    /// The NVDIMM regions, with their names.
    pub fn regions(&self) -> io::Result<Vec<(String, Device)>> {
        let region = |name: String| {
            let device = self.device(Path::new(NVDIMM_DEVICES).join(&name))?;
            Ok((name, device))
        };
        self.try_list(NVDIMM_DEVICES, "region")?
            .into_iter()
            .map(region)
            .collect()
    }

    /// Those that a folder has links to.
    pub(crate) fn devices_in(&self, folder: impl AsRef<Path>) -> io::Result<Vec<Device>> {
        let links = if_present(fs::read_dir(self.0.join(folder)))?;
        let links = links.into_iter().flatten();
        links.map(|link| self.device(link?.path())).collect()
    }

    fn device_numbered(&self, class: &str, number: u64) -> io::Result<Option<Device>> {
        let (major, minor) = (major(number), minor(number));
        self.device_at(format!("sys/dev/{class}/{major}:{minor}"))
    }

    pub(crate) fn device_at(&self, path: impl AsRef<Path>) -> io::Result<Option<Device>> {
        if_present(self.device(path))
    }

    fn device(&self, path: impl AsRef<Path>) -> io::Result<Device> {
        Ok(Device {
            system: self.clone(),
            folder: fs::canonicalize(self.0.join(path))?,
        })
    }
}

fn describe_dax(device: Device) -> io::Result<Option<DaxDevice>> {
    let attributes = device.attributes();
    let size = attributes
        .try_read("size")?
        .and_then(|size| size.parse().ok());
    // Before Linux 5.10 only the region above has an alignment.
    let places = ["align", "../align", "../dax_region/align"];
    let alignment = places.iter().find_map(|name| attributes.number(name));
    Ok(size.map(|size| DaxDevice {
        name: device
            .folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        size,
        alignment: alignment.filter(|&it| it > 0).unwrap_or(DEFAULT_ALIGNMENT),
        driver: attributes.link("driver"),
        device,
    }))
}
