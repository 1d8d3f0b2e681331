//! A protection domain on one device, and what that device can do.

use std::{
    ffi::CStr,
    fs, io,
    net::{IpAddr, SocketAddr},
    path::Path,
    ptr::NonNull,
    rc::Rc,
};

use librpma_sys as sys;

use super::{
    address::host_text,
    api::{self, Owned},
};
use crate::{
    error::{Context, Result, ensure},
    transport::{Device, Queues},
};

const LINK_LAYER_ETHERNET: u8 = 2;

pub struct Peer {
    pub raw: Owned<sys::rpma_peer>,
    pub device: Device,
    pub has_on_demand_paging: bool,
    limits: sys::ibv_device_attr,
}

fn context_of(local: SocketAddr) -> Result<NonNull<sys::ibv_context>> {
    let (host, _held) = (host_text(local), api::lock());
    // SAFETY: `host` outlives the call. The context is librdmacm's, and lives as long as the
    // process.
    api::obtain("cannot find the RDMA device", |context| unsafe {
        sys::rpma_utils_get_ibv_context(host.as_ptr(), sys::RPMA_UTIL_IBV_CONTEXT_LOCAL, context)
    })
}

pub fn has_device(local: SocketAddr) -> bool {
    !local.ip().is_loopback() && context_of(local).is_ok()
}

impl Peer {
    pub fn open(local: SocketAddr) -> Result<Rc<Self>> {
        let context = context_of(local)?.as_ptr();
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is live, and `limits` is the struct that the call fills.
        queried(unsafe { sys::ibv_query_device(context, &mut limits) })?;
        let mut port = sys::ibv_port_attr::default();
        let number = port_number(local.ip()).clamp(1, limits.phys_port_cnt.max(1));
        // SAFETY: likewise; the older struct that this symbol fills is a prefix of `port`.
        queried(unsafe { sys::ibv_query_port(context, number, (&raw mut port).cast()) })?;
        let mut on_demand_paging = 0;
        // SAFETY: likewise. If the call fails, the answer stays no.
        unsafe { sys::rpma_utils_ibv_context_is_odp_capable(context, &mut on_demand_paging) };
        // SAFETY: a live context points to its device, whose name is terminated.
        let (name, transport) = unsafe {
            let device = &*(*context).device;
            (
                CStr::from_ptr(device.name.as_ptr())
                    .to_string_lossy()
                    .into_owned(),
                device.transport_type,
            )
        };

        let folder = Path::new("/sys/class/infiniband").join(&name);
        let device = Device {
            kind: match (transport, port.link_layer) {
                (sys::IBV_TRANSPORT_IWARP, _) => "iWARP",
                (_, LINK_LAYER_ETHERNET) => "RoCE",
                _ => "InfiniBand",
            },
            software: is_software(&folder),
            mtu: (1..=5)
                .contains(&port.active_mtu)
                .then(|| 128 << port.active_mtu),
            numa_node: platform::System(folder.clone()).number("device/numa_node"),
            has_immediates: transport == sys::IBV_TRANSPORT_IB,
            longest_transfer: Some(port.max_msg_sz.into()).filter(|&bytes| bytes > 0),
            name: Some(name),
        };
        // SAFETY: the context outlives the peer.
        let raw = unsafe {
            Owned::new(
                "cannot open the RDMA device",
                sys::rpma_peer_delete,
                |peer| sys::rpma_peer_new(context, peer),
            )
        }?;
        Ok(Rc::new(Self {
            raw,
            device,
            has_on_demand_paging: on_demand_paging != 0,
            limits,
        }))
    }

    pub fn name(&self) -> &str {
        self.device.name.as_deref().unwrap_or_default()
    }

    /// A software device does its work in kernel threads, which need the CPU that we spin on.
    pub fn relax(&self) {
        match self.device.software {
            true => std::thread::yield_now(),
            false => std::hint::spin_loop(),
        }
    }

    pub fn check_queues(&self, queues: Queues) -> Result<()> {
        self.check(
            "work requests in a queue",
            queues.sends.max(queues.receives),
            self.limits.max_qp_wr,
        )?;
        self.check_completions(queues.sends + queues.receives)
    }

    pub fn check_shared_receives(&self, receives: u32) -> Result<()> {
        ensure!(
            self.limits.max_srq > 0,
            EOPNOTSUPP,
            "connections above 1 needs a shared receive queue, and {} has none; use numjobs \
             instead",
            self.name()
        );
        self.check(
            "receives in a shared queue",
            receives,
            self.limits.max_srq_wr,
        )?;
        self.check_completions(receives)
    }

    fn check_completions(&self, entries: u32) -> Result<()> {
        self.check(
            "entries in a completion queue",
            entries,
            self.limits.max_cqe,
        )
    }

    fn check(&self, what: &str, needed: u32, limit: i32) -> Result<()> {
        ensure!(
            i64::from(needed) <= limit.into(),
            EINVAL,
            "this job needs {needed} {what}, and the limit of {} is {limit}; lower iodepth or \
             cq_mod",
            self.name()
        );
        Ok(())
    }
}

fn queried(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)).context("cannot query the RDMA device"),
    }
}

/// Which port of its device carries the interface with this address.
fn port_number(address: IpAddr) -> u8 {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let interface = interfaces
        .iter()
        .find(|interface| interface.ip() == address);
    let index = interface.and_then(|interface| {
        platform::System::real().number::<u8>(&format!("sys/class/net/{}/dev_port", interface.name))
    });
    index.unwrap_or(0).saturating_add(1)
}

/// Soft-RoCE and siw hang off a network interface, which may be a real one, and describe
/// themselves.
fn is_software(folder: &Path) -> bool {
    let description = fs::read_to_string(folder.join("node_desc")).unwrap_or_default();
    let is_virtual =
        fs::canonicalize(folder).is_ok_and(|path| path.starts_with("/sys/devices/virtual"));
    is_virtual || description.trim() == "rxe" || description.starts_with("Software iWARP")
}
