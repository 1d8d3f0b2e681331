//! The back end on librpma, which is loaded only for a job that asks for it.

mod library;
mod queues;

use std::{
    ffi::{CString, c_int},
    net::SocketAddr,
    os::fd::RawFd,
    ptr::NonNull,
};

use librpma_sys as sys;
use record::RdmaApi;

use self::{
    library::{Owned, check, rpma},
    queues::{CompletionQueue, Key, QueuePair, SharedReceives},
};
use super::{
    backend::{self, Access, Backend, Shape},
    card::Card,
    cm::Id,
    failure::{Call, Failure, Outcome},
    tuning::Tuning,
};
use crate::{
    error::CancelCheck,
    protocol::{Range, Region},
};

/// Address and route resolution each block this long at most, and nothing can interrupt them.
const RESOLUTION_MILLISECONDS: c_int = 400;

pub struct Librpma {
    peer: Owned<sys::rpma_peer>,
}

impl Librpma {
    pub const VERSION: Option<&str> = sys::VERSION;

    pub fn is_installed() -> bool {
        library::load().is_ok()
    }
}

impl Backend for Librpma {
    const API: RdmaApi = RdmaApi::Librpma;
    type Key = Key;
    type Registration = Registration;
    type SharedReceives = SharedReceives;
    type Completions = CompletionQueue;
    type QueuePair = QueuePair;
    type Endpoint = Owned<sys::rpma_ep>;

    fn open(card: &Card, _: Tuning) -> Outcome<Self> {
        let rpma = library::load()?;
        // SAFETY: the card's context lives as long as the process.
        let peer = unsafe {
            Owned::new(rpma.rpma_peer_delete, |peer| {
                rpma.rpma_peer_new(card.context().cast(), peer)
            })
        }?;
        Ok(Self { peer })
    }

    unsafe fn register(&self, memory: NonNull<[u8]>, access: Access) -> Outcome<Registration> {
        let served = sys::RPMA_MR_USAGE_WRITE_DST | sys::RPMA_MR_USAGE_READ_SRC;
        let usage = match access {
            Access::Messages => {
                sys::RPMA_MR_USAGE_SEND
                    | sys::RPMA_MR_USAGE_RECV
                    | sys::RPMA_MR_USAGE_READ_DST
                    | sys::RPMA_MR_USAGE_WRITE_SRC
            }
            Access::Buffers => sys::RPMA_MR_USAGE_WRITE_SRC | sys::RPMA_MR_USAGE_READ_DST,
            Access::Exposed => {
                sys::RPMA_MR_USAGE_WRITE_SRC
                    | sys::RPMA_MR_USAGE_READ_DST
                    | sys::RPMA_MR_USAGE_WRITE_DST
            }
            Access::Workspace { persistent: true } => {
                served | sys::RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT
            }
            Access::Workspace { persistent: false } => {
                served | sys::RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY
            }
        };
        let (peer, start) = (self.peer.get(), memory.as_ptr().cast());
        // SAFETY: the caller vouches for the memory.
        unsafe {
            Owned::new(rpma().rpma_mr_dereg, |region| {
                rpma().rpma_mr_reg(peer, start, memory.len(), usage, region)
            })
        }
        .map(Registration)
    }

    fn shared_receives(&self, receives: u32) -> Outcome<SharedReceives> {
        SharedReceives::new(&self.peer, receives)
    }

    fn shared_completions(&self, _: u32) -> Outcome<Option<CompletionQueue>> {
        Ok(None)
    }

    /// librpma cannot be told the source, and takes the route's. It does not tell the path's MTU
    /// either, so the path is looked up beforehand.
    fn resolve(
        &self,
        source: SocketAddr,
        target: SocketAddr,
        shape: &Shape<'_, Self>,
        check_cancel: CancelCheck<'_>,
    ) -> Outcome<QueuePair> {
        let path_mtu = {
            let id = Id::new()?;
            id.resolve(source, target, check_cancel)?;
            id.path_mtu()
        };
        let (_held, config, [host, port]) = (
            library::lock(check_cancel)?,
            configure(shape)?,
            texts(target),
        );
        // SAFETY: the strings and the configuration outlive the call.
        let request = unsafe {
            Owned::new(rpma().rpma_conn_req_delete, |request| {
                rpma().rpma_conn_req_new(
                    self.peer.get(),
                    host.as_ptr(),
                    port.as_ptr(),
                    config.get(),
                    request,
                )
            })
        };
        request.map(|request| QueuePair::new(request, path_mtu))
    }

    fn listen(&self, address: SocketAddr) -> Outcome<(Self::Endpoint, RawFd)> {
        let [host, port] = texts(address);
        // SAFETY: the strings outlive the call.
        unsafe {
            let endpoint = Owned::new(rpma().rpma_ep_shutdown, |endpoint| {
                rpma().rpma_ep_listen(self.peer.get(), host.as_ptr(), port.as_ptr(), endpoint)
            })?;
            let descriptor = library::descriptor(|fd| rpma().rpma_ep_get_fd(endpoint.get(), fd))?;
            Ok((endpoint, descriptor))
        }
    }

    fn take_request(
        &self,
        endpoint: &Self::Endpoint,
        shape: &Shape<'_, Self>,
    ) -> Outcome<QueuePair> {
        let config = configure(shape)?;
        // SAFETY: the endpoint and the configuration are live.
        let request = unsafe {
            Owned::new(rpma().rpma_conn_req_delete, |request| {
                rpma().rpma_ep_next_conn_req(endpoint.get(), config.get(), request)
            })
        };
        request.map(|request| QueuePair::new(request, None))
    }
}

fn configure(shape: &Shape<'_, Librpma>) -> Outcome<Owned<sys::rpma_conn_cfg>> {
    let (rpma, queues) = (rpma(), shape.queues);
    // SAFETY: the configuration is live for these calls, and the shared queue for longer.
    unsafe {
        let config = Owned::new(rpma.rpma_conn_cfg_delete, |config| {
            rpma.rpma_conn_cfg_new(config)
        })?;
        check(rpma.rpma_conn_cfg_set_timeout(config.get(), RESOLUTION_MILLISECONDS))?;
        check(rpma.rpma_conn_cfg_set_sq_size(config.get(), queues.sends))?;
        check(rpma.rpma_conn_cfg_set_rq_size(config.get(), queues.receives))?;
        check(rpma.rpma_conn_cfg_set_cq_size(config.get(), queues.sends + queues.receives))?;
        if let Some(shared) = shape.shared_receives {
            check(rpma.rpma_conn_cfg_set_srq(config.get(), shared.raw.get()))?;
        }
        Ok(config)
    }
}

/// The host, without brackets and with any IPv6 scope, and the port.
fn texts(address: SocketAddr) -> [CString; 2] {
    let host = match address {
        SocketAddr::V6(address) if address.scope_id() != 0 => {
            format!("{}%{}", address.ip(), address.scope_id())
        }
        _ => address.ip().to_string(),
    };
    [host, address.port().to_string()]
        .map(|text| CString::new(text).expect("an address has no NUL"))
}

pub struct Registration(Owned<sys::rpma_mr_local>);

impl backend::Registration<Key> for Registration {
    fn key(&self) -> Key {
        self.0.get()
    }

    fn region(&self) -> Outcome<Region> {
        let mut size = 0;
        // SAFETY: the registration is live, and the buffer has the size that librpma asks for.
        let descriptor = unsafe {
            check(rpma().rpma_mr_get_descriptor_size(self.0.get(), &mut size))?;
            let mut descriptor = vec![0u8; size];
            check(rpma().rpma_mr_get_descriptor(self.0.get(), descriptor.as_mut_ptr().cast()))?;
            descriptor
        };
        let region = Region::from_descriptor(&descriptor).map(|(region, _)| region);
        region.ok_or_else(|| Failure::new(Call::Other, None, "its descriptor is too short".into()))
    }

    /// Whether librpma 1.3 has asked for FLUSH on it cannot be found out.
    fn takes_flush(&self) -> bool {
        false
    }

    fn prefetch(&self, part: Range) -> Outcome<()> {
        let (offset, length) = (part.offset as usize, part.length as usize);
        let advice = verbs_sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE as c_int;
        let flags = verbs_sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH;
        // SAFETY: the kernel checks the part against the registration, and changes no byte.
        check(unsafe { rpma().rpma_mr_advise(self.0.get(), offset, length, advice, flags) })
    }
}
