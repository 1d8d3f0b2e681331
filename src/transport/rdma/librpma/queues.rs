//! librpma's connections and queues, which take one work request a call.

use std::{
    ffi::{c_int, c_void},
    os::fd::RawFd,
    ptr::{self, NonNull},
    slice,
};

use librpma_sys as sys;

use super::library::{self, Owned, check, rpma};
use crate::{
    protocol::Region,
    transport::rdma::{
        backend::{
            self, Agreed, Completion, ConnectionEvent, Operation, RECEIVE, ReceiveQueue, Rejection,
            WorkRequest,
        },
        failure::Outcome,
    },
};

pub type Key = *mut sys::rpma_mr_local;

fn context(wr_id: u64) -> *const c_void {
    ptr::without_provenance(wr_id as usize)
}

/// Belongs to a connection or a shared receive queue, and is kept beside it.
pub struct CompletionQueue {
    raw: NonNull<sys::rpma_cq>,
    descriptor: RawFd,
}

impl CompletionQueue {
    /// # Safety
    /// `get` must be one of librpma's getters, on an object that outlives the result.
    unsafe fn new(get: impl FnOnce(*mut *mut sys::rpma_cq) -> c_int) -> Outcome<Self> {
        let raw = library::obtain(get)?;
        // SAFETY: the caller vouches for the queue.
        let descriptor =
            library::descriptor(|fd| unsafe { rpma().rpma_cq_get_fd(raw.as_ptr(), fd) })?;
        Ok(Self { raw, descriptor })
    }
}

impl backend::CompletionQueue for CompletionQueue {
    fn descriptor(&self) -> RawFd {
        self.descriptor
    }

    fn poll(&self, batch: &mut [Completion]) -> Outcome<usize> {
        let (queue, most, mut count) = (self.raw.as_ptr(), batch.len() as c_int, 0);
        // SAFETY: the queue is live, and `batch` has the entries that the call may fill.
        match unsafe { rpma().rpma_cq_get_wc(queue, most, batch.as_mut_ptr().cast(), &mut count) } {
            sys::RPMA_E_NO_COMPLETION => Ok(0),
            status => check(status).map(|()| count as usize),
        }
    }

    fn rearm(&self) -> Outcome<()> {
        // SAFETY: the queue is live.
        match unsafe { rpma().rpma_cq_wait(self.raw.as_ptr()) } {
            sys::RPMA_E_NO_COMPLETION => Ok(()),
            status => check(status),
        }
    }
}

pub struct SharedReceives {
    pub raw: Owned<sys::rpma_srq>,
    completions: CompletionQueue,
}

impl SharedReceives {
    pub fn new(peer: &Owned<sys::rpma_peer>, receives: u32) -> Outcome<Self> {
        let rpma = rpma();
        // SAFETY: the configuration is live for these calls, and a peer outlives what it makes.
        unsafe {
            let config = Owned::new(rpma.rpma_srq_cfg_delete, |config| {
                rpma.rpma_srq_cfg_new(config)
            })?;
            check(rpma.rpma_srq_cfg_set_rq_size(config.get(), receives))?;
            check(rpma.rpma_srq_cfg_set_rcq_size(config.get(), receives))?;
            let raw = Owned::new(rpma.rpma_srq_delete, |queue| {
                rpma.rpma_srq_new(peer.get(), config.get(), queue)
            })?;
            let completions =
                CompletionQueue::new(|queue| rpma.rpma_srq_get_rcq(raw.get(), queue))?;
            Ok(Self { raw, completions })
        }
    }
}

impl ReceiveQueue<Key> for SharedReceives {
    fn completions(&self) -> Option<&impl backend::CompletionQueue> {
        Some(&self.completions)
    }

    unsafe fn post_receives(&mut self, key: Key, size: usize, indices: &[usize]) -> Outcome<()> {
        indices.iter().try_for_each(|&index| {
            let context = context(RECEIVE | index as u64);
            // SAFETY: the caller vouches for the buffers.
            check(unsafe { rpma().rpma_srq_recv(self.raw.get(), key, index * size, size, context) })
        })
    }
}

/// librpma turns a request into a connection as it connects or accepts.
pub struct QueuePair {
    request: Owned<sys::rpma_conn_req>,
    started: Option<Started>,
    remote: Option<Owned<sys::rpma_mr_remote>>,
    path_mtu: Option<u32>,
}

struct Started {
    raw: Owned<sys::rpma_conn>,
    completions: CompletionQueue,
    events: RawFd,
    number: u32,
}

impl QueuePair {
    pub fn new(request: Owned<sys::rpma_conn_req>, path_mtu: Option<u32>) -> Self {
        Self {
            request,
            started: None,
            remote: None,
            path_mtu,
        }
    }

    fn started(&self) -> &Started {
        self.started.as_ref().expect("the queue pair has started")
    }
}

impl ReceiveQueue<Key> for QueuePair {
    fn completions(&self) -> Option<&impl backend::CompletionQueue> {
        Some(&self.started().completions)
    }

    unsafe fn post_receives(&mut self, key: Key, size: usize, indices: &[usize]) -> Outcome<()> {
        indices.iter().try_for_each(|&index| {
            let (offset, context) = (index * size, context(RECEIVE | index as u64));
            // SAFETY: the caller vouches for the buffers.
            check(unsafe {
                match &self.started {
                    Some(started) => {
                        rpma().rpma_recv(started.raw.get(), key, offset, size, context)
                    }
                    None => {
                        rpma().rpma_conn_req_recv(self.request.get(), key, offset, size, context)
                    }
                }
            })
        })
    }
}

impl backend::QueuePair<Key> for QueuePair {
    fn start(&mut self, private_data: &[u8]) -> Outcome<()> {
        let data = sys::rpma_conn_private_data {
            ptr: private_data.as_ptr().cast_mut().cast(),
            len: private_data.len() as u8,
        };
        let data = private_data
            .first()
            .map_or(ptr::null(), |_| &raw const data);
        let (rpma, mut number) = (rpma(), 0);
        // SAFETY: librpma only reads the data, and clears the request that it consumes.
        unsafe {
            let raw = Owned::new(rpma.rpma_conn_delete, |raw| {
                rpma.rpma_conn_req_connect(self.request.slot(), data, raw)
            })?;
            check(rpma.rpma_conn_get_qp_num(raw.get(), &mut number))?;
            self.started = Some(Started {
                completions: CompletionQueue::new(|queue| rpma.rpma_conn_get_cq(raw.get(), queue))?,
                events: library::descriptor(|fd| rpma.rpma_conn_get_event_fd(raw.get(), fd))?,
                raw,
                number,
            });
        }
        Ok(())
    }

    /// librpma has rejected it already, with no data.
    fn reject(&mut self, _: &[u8]) {}

    fn peer_data(&self) -> Outcome<Vec<u8>> {
        let mut data = sys::rpma_conn_private_data::default();
        // SAFETY: the object is live, and librpma keeps that many bytes for as long as it is.
        unsafe {
            check(match &self.started {
                Some(started) => rpma().rpma_conn_get_private_data(started.raw.get(), &mut data),
                None => rpma().rpma_conn_req_get_private_data(self.request.get(), &mut data),
            })?;
            Ok(match data.ptr.is_null() {
                true => Vec::new(),
                false => slice::from_raw_parts(data.ptr.cast(), data.len.into()).to_vec(),
            })
        }
    }

    fn number(&self) -> u32 {
        self.started().number
    }

    fn inline_size(&self) -> u32 {
        0
    }

    fn path_mtu(&self) -> Option<u32> {
        self.path_mtu
    }

    fn agreed(&self) -> Agreed {
        Agreed::default()
    }

    fn event_descriptor(&self) -> RawFd {
        self.started().events
    }

    fn next_event(&mut self) -> Outcome<ConnectionEvent> {
        let mut event = -1;
        // SAFETY: the connection is live, and `event` outlives the call.
        match unsafe { rpma().rpma_conn_next_event(self.started().raw.get(), &mut event) } {
            // That is the only event of a connection for which librpma has no name.
            sys::RPMA_E_UNKNOWN => return Ok(ConnectionEvent::AddressChanged),
            status => check(status)?,
        }
        Ok(match event {
            sys::RPMA_CONN_ESTABLISHED => ConnectionEvent::Established,
            sys::RPMA_CONN_CLOSED => ConnectionEvent::Disconnected,
            sys::RPMA_CONN_REJECTED => ConnectionEvent::Rejected(Rejection::default()),
            sys::RPMA_CONN_UNREACHABLE => ConnectionEvent::Lost("RPMA_CONN_UNREACHABLE".into()),
            _ => ConnectionEvent::Lost("RPMA_CONN_LOST".into()),
        })
    }

    fn set_remote(&mut self, region: Region) -> Outcome<()> {
        let descriptor = region.descriptor(false);
        let (bytes, length) = (descriptor.as_ptr().cast(), descriptor.len());
        // SAFETY: the descriptor outlives the call, and the result refers to nothing.
        self.remote = Some(unsafe {
            Owned::new(rpma().rpma_mr_remote_delete, |remote| {
                rpma().rpma_mr_remote_from_descriptor(bytes, length, remote)
            })
        }?);
        Ok(())
    }

    unsafe fn post_sends(&mut self, work: &[WorkRequest<Key>], posted: &mut usize) -> Outcome<()> {
        let (rpma, raw) = (rpma(), self.started().raw.get());
        for item in work {
            // A write of no bytes must name no memory on either end.
            let (local, at) = item.local.unwrap_or((ptr::null_mut(), 0));
            let remote = item
                .local
                .and(self.remote.as_ref())
                .map_or(ptr::null_mut(), Owned::get);
            let (offset, length) = (item.remote.offset as usize, item.remote.length as usize);
            let (flags, context) = match item.ticket {
                Some(ticket) => (sys::RPMA_F_COMPLETION_ALWAYS, context(ticket)),
                None => (sys::RPMA_F_COMPLETION_ON_ERROR, ptr::null()),
            };
            // SAFETY: the caller vouches for the work.
            check(unsafe {
                match item.operation {
                    Operation::Write { immediate: None } => {
                        rpma.rpma_write(raw, remote, offset, local, at, length, flags, context)
                    }
                    Operation::Write {
                        immediate: Some(value),
                    } => rpma.rpma_write_with_imm(
                        raw, remote, offset, local, at, length, flags, value, context,
                    ),
                    Operation::Read => {
                        rpma.rpma_read(raw, local, at, remote, offset, length, flags, context)
                    }
                    Operation::Send => rpma.rpma_send(raw, local, at, length, flags, context),
                    Operation::Flush { .. } | Operation::AtomicWrite(_) => {
                        unreachable!("method=flush is refused with librpma")
                    }
                }
            })?;
            *posted += 1;
        }
        Ok(())
    }

    fn disconnect(&self) {
        if let Some(started) = &self.started {
            // SAFETY: the connection is live. The call fails if it never came about, or has ended.
            _ = check(unsafe { rpma().rpma_conn_disconnect(started.raw.get()) });
        }
    }
}
