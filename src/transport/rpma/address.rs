//! From `serverip` to an address and the RDMA device for it.
#![forbid(unsafe_code)]

use std::{
    ffi::CString,
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    rc::Rc,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
};

use super::peer::{self, Peer};
use crate::{
    error::{Context, Error, Result, ensure, failure},
    pacer::LONGEST_PAUSE,
    patience::GoOn,
};

/// An address as librpma takes it: without brackets, with any IPv6 scope.
pub fn host_text(address: SocketAddr) -> CString {
    let text = match address {
        SocketAddr::V6(address) if address.scope_id() != 0 => {
            format!("{}%{}", address.ip(), address.scope_id())
        }
        _ => address.ip().to_string(),
    };
    CString::new(text).expect("an address has no NUL")
}

pub fn port_text(address: SocketAddr) -> CString {
    CString::new(address.port().to_string()).expect("a number has no NUL")
}

/// The address to listen on, and its device.
pub fn for_server(host: &str, port: u16, go_on: GoOn<'_>) -> Result<(SocketAddr, Rc<Peer>)> {
    let addresses = resolve(host, port, go_on)?;
    let usable = addresses
        .into_iter()
        .find(|&address| peer::has_device(address));
    let address =
        usable.ok_or_else(|| no_device(host, "no RDMA device of this host has that address"))?;
    Ok((address, Peer::open(address)?))
}

/// The address to connect to, and the device that leads there. `EAGAIN` while a route may yet come.
pub fn for_client(host: &str, addresses: Vec<SocketAddr>) -> Result<(SocketAddr, Rc<Peer>)> {
    let mut obstacle = failure!(EAGAIN, "serverip={host}: there is no route to it");
    for address in addresses {
        let Some(source) = source_for(address) else {
            continue;
        };
        if peer::has_device(source) {
            return Ok((address, Peer::open(source)?));
        }
        obstacle = no_device(
            host,
            &format!(
                "it is reached from {}, which has no RDMA device",
                source.ip()
            ),
        );
        if source.ip() != address.ip() && !address.ip().is_loopback() {
            obstacle.errno = libc::EAGAIN;
        }
    }
    Err(obstacle)
}

/// The address that the routing table would send from. No packet leaves.
fn source_for(target: SocketAddr) -> Option<SocketAddr> {
    let any: IpAddr = if target.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).ok()?;
    socket.local_addr().ok()
}

pub fn resolve(host: &str, port: u16, go_on: GoOn<'_>) -> Result<Vec<SocketAddr>> {
    let has_devices =
        fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let addresses = match host.parse() {
        Ok(address) => vec![SocketAddr::new(address, port)],
        Err(_) if has_devices => look_up(host, port, go_on)?,
        Err(_) => Vec::new(),
    };
    if addresses
        .iter()
        .any(|address| address.ip().is_unspecified())
    {
        return Err(no_device(host, "a wildcard address names no RDMA device"));
    }
    if !has_devices {
        return Err(no_device(host, "this host has no RDMA device"));
    }
    Ok(addresses)
}

/// In a thread of its own, because the resolver cannot be interrupted.
fn look_up(host: &str, port: u16, go_on: GoOn<'_>) -> Result<Vec<SocketAddr>> {
    let (sender, receiver) = mpsc::channel();
    let name = host.to_owned();
    let resolver = move || sender.send((name, port).to_socket_addrs());
    thread::Builder::new()
        .spawn(resolver)
        .context("cannot start a name lookup")?;
    loop {
        match receiver.recv_timeout(LONGEST_PAUSE) {
            Err(RecvTimeoutError::Timeout) => go_on()?,
            outcome => {
                let found = outcome.map_err(std::io::Error::other).flatten();
                let unknown = |cause| {
                    failure!(
                        EAGAIN,
                        "serverip={host}: {cause}; check the name, or give an address"
                    )
                };
                let addresses: Vec<_> = found.map_err(unknown)?.collect();
                ensure!(
                    !addresses.is_empty(),
                    EAGAIN,
                    "serverip={host} has no address"
                );
                return Ok(addresses);
            }
        }
    }
}

fn no_device(host: &str, cause: &str) -> Error {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable: Vec<_> = interfaces
        .iter()
        .filter(|interface| peer::has_device(SocketAddr::new(interface.ip(), 0)))
        .map(|interface| format!("{} ({})", interface.ip(), interface.name))
        .collect();
    failure!(
        ENODEV,
        "serverip={host}: {cause}. Usable addresses on this host: {}. To add Soft-RoCE to an \
         interface, run `rdma link add rxe0 type rxe netdev IFACE`; to run on one host without \
         RDMA, set transport=shm",
        if usable.is_empty() {
            "none".to_owned()
        } else {
            usable.join(", ")
        }
    )
}
