//! The network interfaces that carry an RDMA port's packets.

use std::collections::BTreeSet;

use crate::{System, rdma::Device};

impl System {
    /// For a VLAN or a bond, these are the ones under it, which alone count anything.
    pub fn interfaces_of(&self, device: &str, port: u8) -> BTreeSet<String> {
        let ports = Device::read(self, device).map(|it| it.ports(self, &[]));
        (ports.iter().flatten().filter(|it| it.number == port))
            .flat_map(|it| &it.interfaces)
            .flat_map(|it| self.lowest_interfaces(it))
            .collect()
    }

    fn lowest_interfaces(&self, interface: &str) -> Vec<String> {
        let links = self.list(&format!("sys/class/net/{interface}"), "lower_");
        if links.is_empty() {
            return vec![interface.into()];
        }
        let lower = links.iter().filter_map(|it| it.strip_prefix("lower_"));
        lower.flat_map(|it| self.lowest_interfaces(it)).collect()
    }
}
