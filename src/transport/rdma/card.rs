//! An RDMA device, and what it can do.

use std::{ffi::CStr, net::SocketAddr, os::fd::RawFd, ptr, ptr::NonNull};

use platform::{System, rdma};
use record::LinkKind;
use verbs_sys as sys;

use super::{
    cm::{Id, make_nonblocking, returned},
    failure::Outcome,
    mtu,
};
use crate::{
    error::{Context, Result, ensure},
    transport::{Device, Queues},
};

/// From this kernel on, Soft-RoCE works in a work queue, and no longer in the caller's own thread.
const RXE_HAS_THREADS: (u32, u32) = (6, 5);

#[derive(Clone)]
pub struct Card {
    context: NonNull<sys::ibv_context>,
    pub device: Device,
    pub has_on_demand_paging: bool,
    /// Whether FLUSH, and the ATOMIC WRITE of a log's tail, work on such memory too.
    pub flushes_paged_memory: bool,
    /// The bits of `device_cap_flags_ex`.
    pub capabilities: u64,
    pub limits: sys::ibv_device_attr,
    /// How many completion vectors it has.
    pub vectors: u32,
    /// A software device that works in kernel threads needs the CPU that an end spins on.
    needs_cpu: bool,
}

impl Card {
    /// The device that has an address of this host.
    pub fn at(mut local: SocketAddr) -> Outcome<Option<Self>> {
        let id = Id::new()?;
        local.set_port(0);
        id.bind(local)?;
        // librdmacm keeps a context for as long as the process lives.
        let context = NonNull::new(id.raw.verbs);
        context
            .map(|context| Self::query(context, id.raw.port_num))
            .transpose()
    }

    fn query(context: NonNull<sys::ibv_context>, port_number: u8) -> Outcome<Self> {
        let (raw, mut all, mut port) = (
            context.as_ptr(),
            sys::ibv_device_attr_ex::default(),
            sys::ibv_port_attr::default(),
        );
        // SAFETY: the context is live, and points to its device, whose name is terminated. The
        // older struct that `ibv_query_port` fills is a prefix of `port`.
        let (name, transport, vectors) = unsafe {
            returned(
                "ibv_query_device",
                sys::ibv_query_device_ex(raw, ptr::null(), &mut all),
            )?;
            returned(
                "ibv_query_port",
                sys::ibv_query_port(raw, port_number, (&raw mut port).cast()),
            )?;
            make_nonblocking((*raw).async_fd)?;
            let device = &*(*raw).device;
            (
                CStr::from_ptr(device.name.as_ptr())
                    .to_string_lossy()
                    .into_owned(),
                device.transport_type,
                (*raw).num_comp_vectors.max(1) as u32,
            )
        };
        let system = System::real();
        let facts =
            rdma::Device::read(&system, &name).context(format_args!("cannot examine {name}"))?;
        let link = LinkKind::of(
            transport == sys::IBV_TRANSPORT_IWARP,
            u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET,
        );
        let has_threads =
            link == LinkKind::Iwarp || system.kernel_version() >= Some(RXE_HAS_THREADS);
        let needs_cpu = facts.software && has_threads;
        // TCP sizes iWARP's packets, to suit both ends.
        let mtu = mtu::of_code(port.active_mtu).filter(|_| link != LinkKind::Iwarp);
        let pages_for = |operations| {
            all.odp_caps.general_caps & u64::from(sys::IBV_ODP_SUPPORT) != 0
                && all.odp_caps.per_transport_caps.rc_odp_caps & operations == operations
        };
        Ok(Self {
            context,
            device: Device {
                name: Some(name),
                port: Some(port_number),
                link,
                software: facts.software,
                mtu,
                numa_node: facts.numa_node,
                has_immediates: transport == sys::IBV_TRANSPORT_IB,
                has_atomic_write: all.device_cap_flags_ex & sys::atomic_write::DEVICE != 0,
                longest_transfer: Some(port.max_msg_sz.into()).filter(|&bytes| bytes > 0),
                ..Device::default()
            },
            has_on_demand_paging: pages_for(sys::IBV_ODP_SUPPORT_WRITE | sys::IBV_ODP_SUPPORT_READ),
            flushes_paged_memory: pages_for(sys::flush::PAGED | sys::atomic_write::PAGED),
            capabilities: all.device_cap_flags_ex,
            limits: all.orig_attr,
            vectors,
            needs_cpu,
        })
    }

    pub fn context(&self) -> *mut sys::ibv_context {
        self.context.as_ptr()
    }

    /// Readable while an asynchronous event waits. It never blocks a read.
    pub fn event_descriptor(&self) -> RawFd {
        // SAFETY: the context is live, and this field never changes.
        unsafe { (*self.context()).async_fd }
    }

    /// How many reads and flushes it has in flight with a peer like itself.
    pub fn reads_in_flight(&self) -> Option<u32> {
        let limits = &self.limits;
        limits
            .max_qp_init_rd_atom
            .min(limits.max_qp_rd_atom)
            .try_into()
            .ok()
    }

    pub fn name(&self) -> &str {
        self.device.name.as_deref().unwrap_or_default()
    }

    pub fn is_iwarp(&self) -> bool {
        self.device.link == LinkKind::Iwarp
    }

    /// What a spinning end does between empty polls.
    pub fn relax(&self) {
        match self.needs_cpu {
            true => std::thread::yield_now(),
            false => std::hint::spin_loop(),
        }
    }

    pub fn check_queues(&self, queues: Queues) -> Result<()> {
        let longest = queues.sends.max(queues.receives);
        self.check("work requests in a queue", longest, self.limits.max_qp_wr)?;
        let (entries, limit) = (queues.sends + queues.receives, self.limits.max_cqe);
        self.check("entries in a completion queue", entries, limit)
    }

    /// Some cards have no shared receive queue, and any has a longest one.
    pub fn can_share(&self, receives: u32) -> bool {
        let limits = &self.limits;
        limits.max_srq > 0 && i64::from(receives) <= limits.max_srq_wr.min(limits.max_cqe).into()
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
