//! A protection domain on one device, and what that device can do.

use std::{
    ffi::CStr,
    io,
    net::{IpAddr, SocketAddr},
    ptr::NonNull,
    rc::Rc,
};

use librpma_sys as sys;
use platform::{
    System,
    rdma::{self, LinkKind},
};

use super::api::{self, Outcome, Owned, host_text};
use crate::{
    error::{Context, Result, ensure},
    transport::{Device, Queues},
};

const CANNOT_OPEN: &str = "cannot open the RDMA device";
const LINK_LAYER_ETHERNET: u8 = 2;

pub struct Peer {
    pub raw: Owned<sys::rpma_peer>,
    pub device: Device,
    pub has_on_demand_paging: bool,
    limits: sys::ibv_device_attr,
}

/// The device that has an address of this host, opened by librdmacm.
#[derive(Clone, Copy)]
pub struct OpenDevice(NonNull<sys::ibv_context>);

pub fn device_at(local: SocketAddr) -> Outcome<OpenDevice> {
    let (host, _held) = (host_text(local), api::lock());
    // SAFETY: `host` outlives the call. The context is librdmacm's, and lives as long as the
    // process.
    api::obtain(CANNOT_OPEN, |context| unsafe {
        sys::rpma_utils_get_ibv_context(host.as_ptr(), sys::RPMA_UTIL_IBV_CONTEXT_LOCAL, context)
    })
    .map(OpenDevice)
}

impl Peer {
    pub fn open(device: OpenDevice, local: IpAddr) -> Result<Rc<Self>> {
        let (context, system) = (device.0.as_ptr(), System::real());
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is live, and `limits` is the struct that the call fills.
        queried(unsafe { sys::ibv_query_device(context, &mut limits) })?;
        let mut port = sys::ibv_port_attr::default();
        let number = port_number(&system, local)?.clamp(1, limits.phys_port_cnt.max(1));
        // SAFETY: likewise; the older struct that this symbol fills is a prefix of `port`.
        queried(unsafe { sys::ibv_query_port(context, number, (&raw mut port).cast()) })?;
        let mut on_demand_paging = 0;
        // SAFETY: likewise. If the call fails, the answer stays no.
        unsafe { sys::rpma_utils_ibv_context_is_odp_capable(context, &mut on_demand_paging) };
        // SAFETY: a live context points to its device, whose name is terminated.
        let (name, transport) = unsafe {
            let device = &*(*context).device;
            (CStr::from_ptr(device.name.as_ptr()), device.transport_type)
        };
        let name = name.to_string_lossy().into_owned();

        let facts =
            rdma::Device::read(&system, &name).context(format_args!("cannot examine {name}"))?;
        let device = Device {
            link: LinkKind::of(
                transport == sys::IBV_TRANSPORT_IWARP,
                port.link_layer == LINK_LAYER_ETHERNET,
            ),
            software: facts.software,
            mtu: (1..=5)
                .contains(&port.active_mtu)
                .then(|| 128 << port.active_mtu),
            numa_node: facts.numa_node,
            has_immediates: transport == sys::IBV_TRANSPORT_IB,
            has_flush: false,
            longest_transfer: Some(port.max_msg_sz.into()).filter(|&bytes| bytes > 0),
            name: Some(name),
        };
        // SAFETY: the context outlives the peer.
        let raw = unsafe {
            Owned::new(CANNOT_OPEN, sys::rpma_peer_delete, |peer| {
                sys::rpma_peer_new(context, peer)
            })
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
        let longest = queues.sends.max(queues.receives);
        self.check("work requests in a queue", longest, self.limits.max_qp_wr)?;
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
        let limit = self.limits.max_srq_wr;
        self.check("receives in a shared queue", receives, limit)?;
        self.check_completions(receives)
    }

    fn check_completions(&self, entries: u32) -> Result<()> {
        let limit = self.limits.max_cqe;
        self.check("entries in a completion queue", entries, limit)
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
fn port_number(system: &System, ip: IpAddr) -> Result<u8> {
    let addresses = rdma::host_addresses().context("cannot list this host's addresses")?;
    let address = addresses.iter().find(|address| address.ip == ip);
    Ok(address.map_or(1, |address| rdma::port_of(system, &address.interface)))
}
