//! One queue pair, from its request to its end.

use std::{
    ffi::{c_int, c_void},
    fmt,
    net::SocketAddr,
    os::fd::RawFd,
    ptr, slice,
};

use librpma_sys as sys;
use record::LinkKind;

use super::{
    api::{self, Outcome, Owned, host_text, port_text},
    completions::{self, Batch, CompletionQueue, SharedReceives, post_receive},
    memory::MessagePool,
    peer::Peer,
};
use crate::{
    error::{Error, Result, failure},
    transport::{Event, Queues, Work, withdrawal},
};

/// Address and route resolution each block this long at most, and nothing can interrupt them.
const RESOLUTION_MILLISECONDS: c_int = 400;

pub fn configure(
    queues: Queues,
    shared: Option<&SharedReceives>,
) -> Result<Owned<sys::rpma_conn_cfg>> {
    let what = "cannot configure a connection";
    // SAFETY: the configuration is live for these calls. Its users keep `shared` for longer.
    unsafe {
        let config = Owned::new(what, sys::rpma_conn_cfg_delete, |config| {
            sys::rpma_conn_cfg_new(config)
        })?;
        let (raw, check) = (config.get(), |status| api::check(status, what));
        let Queues { sends, receives } = queues;
        check(sys::rpma_conn_cfg_set_timeout(raw, RESOLUTION_MILLISECONDS))?;
        check(sys::rpma_conn_cfg_set_sq_size(raw, sends))?;
        check(sys::rpma_conn_cfg_set_rq_size(raw, receives))?;
        check(sys::rpma_conn_cfg_set_cq_size(raw, sends + receives))?;
        if let Some(shared) = shared {
            check(sys::rpma_conn_cfg_set_srq(raw, shared.raw.get()))?;
        }
        Ok(config)
    }
}

/// A request for a connection to `address`, with its route and its queue pair. Nothing is sent yet.
pub fn request(
    peer: &Peer,
    address: SocketAddr,
    config: &Owned<sys::rpma_conn_cfg>,
    what: impl fmt::Display,
) -> Outcome<Owned<sys::rpma_conn_req>> {
    let (host, port) = (host_text(address), port_text(address));
    let (peer, config) = (peer.raw.get(), config.get());
    // SAFETY: all arguments outlive the call, and the caller keeps the peer for longer.
    unsafe {
        Owned::new(what, sys::rpma_conn_req_delete, |request| {
            sys::rpma_conn_req_new(peer, host.as_ptr(), port.as_ptr(), config, request)
        })
    }
}

/// The private data that a librpma call gives.
///
/// # Safety
/// `call` must be one of librpma's getters of private data, on a live object.
pub unsafe fn private_data(
    call: impl FnOnce(*mut sys::rpma_conn_private_data) -> c_int,
) -> Result<Vec<u8>> {
    let mut data = sys::rpma_conn_private_data::default();
    api::check(call(&raw mut data), "cannot read the private data")?;
    if data.ptr.is_null() {
        return Ok(Vec::new());
    }
    // SAFETY: librpma keeps that many bytes for as long as the object lives.
    Ok(unsafe { slice::from_raw_parts(data.ptr.cast(), data.len.into()) }.to_vec())
}

/// A connection's message buffers. They keep its peer alive, too.
pub struct MessagePools {
    /// One buffer for each place in the send queue, so that the next is always free.
    pub send_pool: MessagePool,
    /// `None` where receives are shared.
    pub receive_pool: Option<MessagePool>,
}

pub struct Connection {
    // First, so that the queue pair is gone before any memory that it uses.
    raw: Owned<sys::rpma_conn>,
    pools: MessagePools,
    next_message: usize,
    pub completions: CompletionQueue,
    pub events: RawFd,
    pub queue_pair: u32,
    /// Completions that were asked for and have not come.
    awaited: u32,
    /// The completion queue raised an event since it was last polled.
    pub was_notified: bool,
    /// Once it has ended: the failure, if it was no plain disconnect.
    ended: Option<Option<Error>>,
    /// The queue pair has stopped, and thrown work away.
    is_flushed: bool,
    is_established: bool,
}

impl Connection {
    /// Posts the receives, then connects or accepts. It is established with a later event.
    pub fn start(
        request: Owned<sys::rpma_conn_req>,
        pools: MessagePools,
        queues: Queues,
        data: &[u8],
    ) -> Outcome<Self> {
        // Rebound, so that an early return drops its queue pair before the pools.
        let mut request = request;
        if let Some(receive_pool) = &pools.receive_pool {
            for index in 0..receive_pool.count {
                // SAFETY: the pool outlives the queue pair.
                unsafe { post_receive(sys::rpma_conn_req_recv, &request, receive_pool, index) }?;
            }
        }
        let private = sys::rpma_conn_private_data {
            ptr: data.as_ptr().cast_mut().cast(),
            len: data.len() as u8,
        };
        let private = if data.is_empty() {
            ptr::null()
        } else {
            &raw const private
        };
        let what = "cannot connect";
        let mut queue_pair = 0;
        // SAFETY: librpma only reads `data`, and clears the request that it consumes. The
        // completion queue is the connection's, and is kept beside it.
        unsafe {
            let raw = Owned::new(what, sys::rpma_conn_delete, |connection| {
                sys::rpma_conn_req_connect(request.slot(), private, connection)
            })?;
            api::check(sys::rpma_conn_get_qp_num(raw.get(), &mut queue_pair), what)?;
            let completions = api::obtain(what, |queue| sys::rpma_conn_get_cq(raw.get(), queue))?;
            Ok(Self {
                completions: CompletionQueue::new(completions, queues.sends + queues.receives)?,
                events: api::descriptor(|fd| sys::rpma_conn_get_event_fd(raw.get(), fd))?,
                raw,
                pools,
                next_message: 0,
                queue_pair,
                awaited: 0,
                was_notified: false,
                ended: None,
                is_flushed: false,
                is_established: false,
            })
        }
    }

    pub fn get(&self) -> *mut sys::rpma_conn {
        self.raw.get()
    }

    pub fn peer_data(&self) -> Result<Vec<u8>> {
        // SAFETY: the connection is live.
        unsafe { private_data(|data| sys::rpma_conn_get_private_data(self.get(), data)) }
    }

    /// Takes the event that made [`Self::events`] readable.
    pub fn next_event(&mut self) -> Result<sys::rpma_conn_event> {
        let mut event = sys::RPMA_CONN_UNDEFINED;
        // SAFETY: the connection is live, and `event` outlives the call.
        let status = unsafe { sys::rpma_conn_next_event(self.get(), &mut event) };
        api::check(status, "an unexpected connection event came")?;
        self.is_established |= event == sys::RPMA_CONN_ESTABLISHED;
        Ok(event)
    }

    pub fn note_event(&mut self) {
        match self.next_event() {
            Ok(sys::RPMA_CONN_ESTABLISHED) => {}
            Ok(sys::RPMA_CONN_REJECTED) if !self.is_established => self.end(Some(withdrawal())),
            Ok(sys::RPMA_CONN_CLOSED | sys::RPMA_CONN_REJECTED) => self.end(None),
            Ok(_) => self.end(Some(failure!(
                EHOSTUNREACH,
                "it was lost; check the link and the device"
            ))),
            Err(cause) => self.end(Some(cause)),
        }
    }

    /// Keeps the first cause, which is the real one.
    fn end(&mut self, cause: Option<Error>) {
        self.ended = Some(self.ended.take().flatten().or(cause));
    }

    #[cold]
    pub fn note_failed(&mut self, completion: &sys::ibv_wc) {
        match completion.status {
            sys::IBV_WC_WR_FLUSH_ERR => self.is_flushed = true,
            status => self.end(Some(completions::failure_of(status))),
        }
    }

    /// `Some` once it has ended, with the failure if that was no plain disconnect.
    #[inline]
    pub fn take_end(&mut self) -> Option<Option<Error>> {
        // Only iWARP flushes work on a disconnect. Newer Soft-RoCE has no other word for a dead link.
        let cause_of_flush = || {
            let is_iwarp = self.pools.send_pool.registration.peer.device.link == LinkKind::Iwarp;
            (!is_iwarp).then(|| completions::failure_of(sys::IBV_WC_WR_FLUSH_ERR))
        };
        self.ended
            .take()
            .or_else(|| self.is_flushed.then(cause_of_flush))
    }

    /// librpma's flags and context for work with this ticket.
    #[inline]
    pub fn signal(&mut self, ticket: Option<u64>) -> (c_int, *const c_void) {
        self.awaited += u32::from(ticket.is_some());
        let flags = if ticket.is_some() {
            sys::RPMA_F_COMPLETION_ALWAYS
        } else {
            sys::RPMA_F_COMPLETION_ON_ERROR
        };
        let context = ptr::without_provenance(ticket.unwrap_or(0) as usize);
        (flags as c_int, context)
    }

    /// Posts the work that needs no workspace.
    #[inline]
    pub fn post(&mut self, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let (flags, context) = self.signal(ticket);
        let raw = self.get();
        let status = match work {
            Work::Send(message) => {
                let (send_pool, index) = (&mut self.pools.send_pool, self.next_message);
                self.next_message = (index + 1) % send_pool.count;
                send_pool.write(index, message);
                let (memory, offset) = (send_pool.registration.get(), index * send_pool.size);
                // SAFETY: the buffer lies in the pool, which outlives the queue pair.
                unsafe { sys::rpma_send(raw, memory, offset, message.len(), flags, context) }
            }
            // SAFETY: a write of no bytes refers to no memory.
            Work::Probe => unsafe {
                sys::rpma_write(raw, ptr::null_mut(), 0, ptr::null(), 0, 0, flags, context)
            },
            Work::Write { .. } | Work::Read { .. } | Work::ReadBack(_) | Work::Flush { .. } => {
                sys::RPMA_E_NOSUPP
            }
        };
        api::check(status, "cannot post a work request")
    }

    /// Hands over what this connection's own completion queue holds.
    #[inline]
    pub fn poll(
        &mut self,
        batch: &mut Batch,
        mut on_event: impl FnMut(Event<'_>),
    ) -> Result<usize> {
        // With shared receives, most of these queues have nothing to expect.
        if self.pools.receive_pool.is_none() && self.awaited == 0 && !self.was_notified {
            return Ok(0);
        }
        self.was_notified = false;
        self.completions.drain(batch, |completion| {
            let index = completions::receive_index(completion);
            match (completion.status, index, &self.pools.receive_pool) {
                (sys::IBV_WC_SUCCESS, Some(index), Some(receive_pool)) => {
                    // SAFETY: that is what this completion is.
                    on_event(unsafe { completions::received(completion, receive_pool, index) });
                    // SAFETY: the pool outlives the queue pair.
                    let posted =
                        unsafe { post_receive(sys::rpma_recv, &self.raw, receive_pool, index) };
                    if let Err(cause) = posted {
                        self.end(Some(cause));
                    }
                }
                (sys::IBV_WC_SUCCESS, ..) => {
                    self.awaited = self.awaited.saturating_sub(1);
                    on_event(Event::Finished(completion.wr_id));
                }
                _ => self.note_failed(completion),
            }
            Ok(())
        })
    }

    /// Tells the peer, and stops the queue pair.
    pub fn disconnect(&self) {
        // SAFETY: the connection is live.
        let status = unsafe { sys::rpma_conn_disconnect(self.get()) };
        // It fails on a connection that never came about, or is disconnected already.
        _ = api::check(status, "cannot disconnect");
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.disconnect();
    }
}
