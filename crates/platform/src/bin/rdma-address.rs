//! Prints "DEVICE ADDRESS" for each address of each active RDMA port, for `packaging/run-local`.

use std::io::{self, Write};

use platform::{
    System,
    rdma::{self, PortState},
};

fn main() -> io::Result<()> {
    let (system, addresses) = (System::real(), rdma::host_addresses()?);
    for device in rdma::devices(&system)? {
        let ports = device.ports(&system, &addresses).into_iter();
        let active = ports.filter(|port| port.state == PortState::Active);
        for address in active.flat_map(|port| port.addresses) {
            writeln!(io::stdout(), "{} {}", device.name, address.ip)?;
        }
    }
    Ok(())
}
