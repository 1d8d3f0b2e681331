//! Which card a device is, and the PCIe link that it sits on.

use std::fmt;

use super::Device;
use crate::System;

/// What a vendor asks for first. A software device has none of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    /// The PCI vendor and device, such as `15b3:101d`.
    pub pci_id: Option<String>,
    pub board: Option<String>,
    pub firmware: Option<String>,
    /// With its version, which only a driver from outside the kernel has.
    pub driver: Option<String>,
    pub pcie: Option<Pcie>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pcie {
    pub current: PcieLink,
    /// The most that the card can do.
    pub best: PcieLink,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PcieLink {
    pub gigatransfers: f64,
    pub lanes: u32,
}

impl Device {
    pub fn hardware(&self, system: &System) -> Hardware {
        // Its `device` is that of the interface which it hangs off.
        if self.software {
            return Hardware::default();
        }
        let read = |part: &str| system.read(&self.path(part));
        let id = |part| Some(read(part)?.trim_start_matches("0x").to_owned());
        let driver = system.link(&self.path("device/driver"));
        let link = |folder: &str, which: &str| {
            let speed = read(&format!("{folder}/{which}_link_speed"))?;
            let lanes = read(&format!("{folder}/{which}_link_width"))?;
            // A link that the kernel cannot see has the speed "Unknown", and 0 or 255 lanes.
            Some(PcieLink {
                gigatransfers: speed.split_once(" GT/s")?.0.parse().ok()?,
                lanes: lanes.parse().ok().filter(|it| (1..=32).contains(it))?,
            })
        };
        let pcie = |folder| {
            let (current, best) = link(folder, "current").zip(link(folder, "max"))?;
            Some(Pcie { current, best })
        };
        Hardware {
            pci_id: (id("device/vendor").zip(id("device/device")))
                .map(|(vendor, device)| format!("{vendor}:{device}")),
            board: read("board_id"),
            firmware: read("fw_ver"),
            driver: driver.map(|name| match read("device/driver/module/version") {
                Some(version) => format!("{name} {version}"),
                None => name,
            }),
            // A virtual function shares the link of its physical one.
            pcie: pcie("device/physfn").or_else(|| pcie("device")),
        }
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "x{} at {} GT/s", self.lanes, self.gigatransfers)
    }
}
