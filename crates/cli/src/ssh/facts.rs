//! What a host tells of itself before any job has run.

use std::{fmt, io, net::IpAddr};

use itertools::Itertools;
use platform::{
    System,
    rdma::{self, PortState},
};
use serde::{Deserialize, Serialize};

use crate::fio::Fio;

#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    pub has_fio: bool,
    /// The value of `ioengine`, or why there is none.
    pub engine: Result<String, String>,
    /// Those of its active ports, or why they cannot be listed.
    pub addresses: Result<Vec<RdmaAddress>, String>,
    pub boot_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RdmaAddress {
    pub ip: IpAddr,
    /// Such as "mlx5_0 port 1".
    pub port: String,
}

impl Facts {
    pub fn of_this_host(fio: &Fio) -> Self {
        let system = System::real();
        Self {
            has_fio: fio.version().is_ok(),
            engine: (fio.engine().map(|it| it.to_string())).map_err(|it| format!("{it:#}")),
            addresses: addresses(&system).map_err(|it| it.to_string()),
            boot_id: system.boot_id(),
        }
    }

    /// Those that offer a choice: a port's IPv6 addresses count only if it has no other.
    pub fn distinct_addresses(&self) -> Result<Vec<&RdmaAddress>, String> {
        let all = self.addresses.as_ref();
        let all = all.map_err(|why| format!("its RDMA devices cannot be listed ({why})"))?;
        let has_ipv4 = |port| all.iter().any(|it| it.port == port && it.ip.is_ipv4());
        let distinct = all
            .iter()
            .filter(|it| it.ip.is_ipv4() || !has_ipv4(&*it.port));
        Ok(distinct.unique_by(|it| it.ip).collect())
    }

    pub fn is_on_machine_of(&self, other: &Self) -> bool {
        self.boot_id.is_some() && self.boot_id == other.boot_id
    }
}

impl fmt::Display for RdmaAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.ip, self.port)
    }
}

fn addresses(system: &System) -> io::Result<Vec<RdmaAddress>> {
    let (all, mut found) = (rdma::host_addresses()?, Vec::new());
    for device in rdma::devices(system)? {
        let ports = device.ports(system, &all).into_iter();
        for port in ports.filter(|it| it.state == PortState::Active) {
            found.extend(port.addresses.iter().map(|it| RdmaAddress {
                ip: it.ip,
                port: format!("{} port {}", device.name, port.number),
            }));
        }
    }
    Ok(found)
}
