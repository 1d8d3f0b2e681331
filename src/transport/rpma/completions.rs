//! Completion queues, and receives: a connection's own, or shared by all.

use std::{
    ffi::{CStr, c_int, c_void},
    os::fd::RawFd,
    ptr::{self, NonNull},
    rc::Rc,
};

use librpma_sys as sys;

use super::{
    api::{self, Owned},
    memory::MessagePool,
    peer::Peer,
};
use crate::{
    error::{Error, Result, failure},
    protocol::MAX_REQUEST,
    transport::{Event, poll_set::PollSet},
};

/// A failed completion has no opcode, so the `wr_id` tells a receive, by this bit and its index.
const RECEIVE: u64 = 1 << 63;

pub type Batch = [sys::ibv_wc; 32];

/// Borrowed from a connection or a shared receive queue, and kept beside it.
#[derive(Clone, Copy)]
pub struct CompletionQueue {
    raw: NonNull<sys::rpma_cq>,
    pub descriptor: RawFd,
    entries: usize,
}

impl CompletionQueue {
    /// # Safety
    /// `raw` must outlive every use of the result.
    pub unsafe fn new(raw: NonNull<sys::rpma_cq>, entries: u32) -> Result<Self> {
        // SAFETY: the caller vouches for the queue.
        let descriptor = api::descriptor(|fd| unsafe { sys::rpma_cq_get_fd(raw.as_ptr(), fd) })?;
        Ok(Self {
            raw,
            descriptor,
            entries: entries as usize,
        })
    }

    /// Takes everything that was in the queue when the call began, and returns how much it took.
    #[inline]
    pub fn drain(
        self,
        batch: &mut Batch,
        mut on_completion: impl FnMut(&sys::ibv_wc) -> Result<()>,
    ) -> Result<usize> {
        let mut total = 0;
        loop {
            let (queue, room, mut count) = (self.raw.as_ptr(), batch.len() as c_int, 0);
            // SAFETY: the queue is live, and `batch` has the entries that the call may fill.
            let status =
                unsafe { sys::rpma_cq_get_wc(queue, room, batch.as_mut_ptr(), &mut count) };
            if status == sys::RPMA_E_NO_COMPLETION {
                return Ok(total);
            }
            api::check(status, "cannot poll for completions")?;
            batch[..count as usize]
                .iter()
                .try_for_each(&mut on_completion)?;
            total += count as usize;
            // A peer that floods the queue must not keep us here.
            if (count as usize) < batch.len() || total >= self.entries {
                return Ok(total);
            }
        }
    }

    /// Takes the queue's event, if `set` has found one, and asks for the next. Completions that
    /// came in between raise no event, so the queue must be polled empty before the next sleep.
    pub fn rearm(self, set: &PollSet) -> Result<bool> {
        if !set.is_readable(&self.descriptor) {
            return Ok(false);
        }
        // SAFETY: the queue is live.
        match unsafe { sys::rpma_cq_wait(self.raw.as_ptr()) } {
            sys::RPMA_E_NO_COMPLETION => Ok(true),
            status => api::check(status, "cannot wait for completions").map(|()| true),
        }
    }
}

/// librpma's call that posts a receive to a `Q`: a request, a connection or a shared queue.
type PostReceive<Q> =
    unsafe extern "C" fn(*mut Q, *mut sys::rpma_mr_local, usize, usize, *const c_void) -> c_int;

/// # Safety
/// `receive_pool` must outlive `queue`.
#[inline]
pub unsafe fn post_receive<Q>(
    post: PostReceive<Q>,
    queue: &Owned<Q>,
    receive_pool: &MessagePool,
    index: usize,
) -> Result<()> {
    assert!(index < receive_pool.count);
    let (memory, size) = (receive_pool.registration.get(), receive_pool.size);
    let context = ptr::without_provenance(RECEIVE as usize | index);
    // SAFETY: the buffer lies in the pool, for whose life the caller vouches.
    let status = unsafe { post(queue.get(), memory, index * size, size, context) };
    api::check(status, "cannot post a receive")
}

pub fn receive_index(completion: &sys::ibv_wc) -> Option<usize> {
    (completion.wr_id & RECEIVE != 0).then_some((completion.wr_id & !RECEIVE) as usize)
}

/// # Safety
/// `completion` must be the success of receive `index` of `receive_pool`, which is not yet posted again.
#[inline]
pub unsafe fn received<'a>(
    completion: &sys::ibv_wc,
    receive_pool: &'a MessagePool,
    index: usize,
) -> Event<'a> {
    // Not the opcode, which irdma gives as a plain receive. No SEND of ours has an immediate.
    if completion.wc_flags & sys::IBV_WC_WITH_IMM != 0 {
        // SAFETY: both members of the union are plain numbers.
        let value = u32::from_be(unsafe { completion.__bindgen_anon_1.imm_data });
        Event::Immediate {
            value,
            length: completion.byte_len,
        }
    } else {
        // SAFETY: the caller vouches that the card is done with the buffer.
        Event::Message(unsafe { receive_pool.read(index, completion.byte_len as usize) })
    }
}

#[cold]
pub fn failure_of(status: sys::ibv_wc_status) -> Error {
    // SAFETY: libibverbs returns a static string for any status.
    let words = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }.to_string_lossy();
    match status {
        sys::IBV_WC_RETRY_EXC_ERR | sys::IBV_WC_WR_FLUSH_ERR => failure!(
            EHOSTUNREACH,
            "{words}: the link is down or the other end is gone; check both"
        ),
        _ => failure!(
            ECONNABORTED,
            "the card reports: {words}; check the link, and the other end's messages"
        ),
    }
}

/// One receive queue for all connections, with a completion queue that holds only receives.
pub struct SharedReceives {
    pub raw: Owned<sys::rpma_srq>,
    pub completions: CompletionQueue,
    pub receive_pool: MessagePool,
}

impl SharedReceives {
    pub fn new(peer: &Rc<Peer>, receives: u32) -> Result<Self> {
        peer.check_shared_receives(receives)?;
        let receive_pool = MessagePool::new(peer, receives, MAX_REQUEST)?;
        let what = "cannot create the shared receive queue";
        // SAFETY: the configuration is live for these calls, and the pool keeps the peer.
        // The completion queue is the shared queue's, and is kept beside it.
        let shared = unsafe {
            let config = Owned::new(what, sys::rpma_srq_cfg_delete, |config| {
                sys::rpma_srq_cfg_new(config)
            })?;
            api::check(sys::rpma_srq_cfg_set_rq_size(config.get(), receives), what)?;
            api::check(sys::rpma_srq_cfg_set_rcq_size(config.get(), receives), what)?;
            let raw = Owned::new(what, sys::rpma_srq_delete, |queue| {
                sys::rpma_srq_new(peer.raw.get(), config.get(), queue)
            })?;
            let completions = api::obtain(what, |queue| sys::rpma_srq_get_rcq(raw.get(), queue))?;
            Self {
                completions: CompletionQueue::new(completions, receives)?,
                raw,
                receive_pool,
            }
        };
        (0..shared.receive_pool.count).try_for_each(|index| shared.post(index))?;
        Ok(shared)
    }

    #[inline]
    pub fn post(&self, index: usize) -> Result<()> {
        // SAFETY: the pool is dropped after the queue.
        unsafe { post_receive(sys::rpma_srq_recv, &self.raw, &self.receive_pool, index) }
    }
}
