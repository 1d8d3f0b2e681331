//! This host's RDMA devices, with their ports and addresses.

mod counters;
mod hardware;
mod obstacle;

use std::{fs, io, net::IpAddr};

pub use counters::PortReading;
pub use hardware::{Hardware, Pcie, PcieLink};
pub use obstacle::Obstacle;
pub use record::LinkKind;

use crate::{System, system::RDMA_DEVICES as DEVICES};

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: IpAddr,
    pub interface: String,
}

/// The addresses of all interfaces, apart from loopback and link-local ones.
pub fn host_addresses() -> io::Result<Vec<Address>> {
    let all = if_addrs::get_if_addrs()?.into_iter();
    let global = all.filter(|it| !it.is_link_local() && !it.is_loopback());
    let address = |it: if_addrs::Interface| Address {
        ip: it.ip(),
        interface: it.name,
    };
    Ok(global.map(address).collect())
}

/// Which port of its card carries this interface. Interfaces count the ports from 0.
pub fn port_of(system: &System, interface: &str) -> u8 {
    let index = system.number::<u8>(&format!("sys/class/net/{interface}/dev_port"));
    index.unwrap_or(0).saturating_add(1)
}

#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    pub numa_node: Option<u32>,
    /// Soft-RoCE or siw.
    pub software: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortState {
    Active,
    /// The link is up, and no subnet manager has configured it.
    Init,
    /// Down, or on its way up. This is the kernel's word for it.
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Port {
    pub number: u8,
    pub state: PortState,
    pub link: LinkKind,
    pub rate: Option<String>,
    pub interfaces: Vec<String>,
    pub addresses: Vec<Address>,
}

/// A host that cannot be asked gives an error, and is not taken for one without devices.
pub fn devices(system: &System) -> io::Result<Vec<Device>> {
    let names = system.try_list(DEVICES, "")?;
    names
        .iter()
        .map(|name| Device::read(system, name))
        .collect()
}

impl Device {
    pub fn read(system: &System, name: &str) -> io::Result<Self> {
        let folder = system.0.join(DEVICES).join(name);
        // Soft-RoCE and siw hang off a network interface, which may be a real one, and describe
        // themselves. A description that cannot be read must not make a card of them.
        let description = fs::read(folder.join("node_desc"))?;
        let is_virtual =
            fs::canonicalize(folder)?.starts_with(system.0.join("sys/devices/virtual"));
        Ok(Self {
            name: name.into(),
            numa_node: system.number(&format!("{DEVICES}/{name}/device/numa_node")),
            software: is_virtual
                || description.trim_ascii() == b"rxe"
                || description.starts_with(b"Software iWARP"),
        })
    }

    /// Each port gets those of `addresses` that lead to it.
    pub fn ports(&self, system: &System, addresses: &[Address]) -> Vec<Port> {
        let numbers = system.list(&self.path("ports"), "").into_iter();
        let numbers = numbers.filter_map(|number| number.parse().ok());
        numbers
            .map(|number| self.port(system, number, addresses))
            .collect()
    }

    fn port(&self, system: &System, number: u8, addresses: &[Address]) -> Port {
        let read = |name: &str| system.read(&self.path(&format!("ports/{number}/{name}")));
        let interfaces = self.interfaces(system, number);
        let node_type = system.read(&self.path("node_type")).unwrap_or_default();
        let state = read("state").unwrap_or_default();
        let is_ours = |address: &&Address| interfaces.contains(&address.interface);
        Port {
            number,
            state: match state.split_once(": ").map_or("unknown", |(_, word)| word) {
                "ACTIVE" => PortState::Active,
                "INIT" => PortState::Init,
                other => PortState::Other(other.into()),
            },
            link: LinkKind::of(
                node_type.ends_with("RNIC"),
                read("link_layer").as_deref() == Some("Ethernet"),
            ),
            rate: read("rate"),
            addresses: addresses.iter().filter(is_ours).cloned().collect(),
            interfaces,
        }
    }

    /// RoCE names its interfaces beside its GIDs. Those of IPoIB and iWARP hang off the card.
    fn interfaces(&self, system: &System, port: u8) -> Vec<String> {
        let gids = self.path(&format!("ports/{port}/gid_attrs/ndevs"));
        let named = system.list(&gids, "").into_iter();
        let mut interfaces =
            Vec::from_iter(named.filter_map(|gid| system.read(&format!("{gids}/{gid}"))));
        interfaces.sort();
        interfaces.dedup();
        if interfaces.is_empty() {
            interfaces = system.list(&self.path("device/net"), "");
            interfaces.retain(|interface| port_of(system, interface) == port);
        }
        interfaces
    }

    /// What keeps this process from using the device.
    pub fn obstacles(&self, system: &System) -> Vec<Obstacle> {
        let driver = system.link(&self.path("device/driver"));
        let driver = driver.filter(|_| !self.software);
        obstacle::find(system, &self.name, driver.as_deref())
    }

    fn path(&self, part: &str) -> String {
        format!("{DEVICES}/{}/{part}", self.name)
    }
}
