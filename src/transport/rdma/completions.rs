//! Turns a queue's completions into events, and posts its receives again.

use std::{ffi::CStr, mem, rc::Rc};

use verbs_sys as sys;

use super::{
    backend::{Backend, Completion, CompletionQueue, RECEIVE, ReceiveQueue},
    failure::Outcome,
    memory::{Domain, MessagePool},
};
use crate::{
    error::{Error, Result, failure},
    protocol::MAX_REQUEST,
    transport::{Event, poll_set::PollSet},
};

const BATCH: usize = 32;
const CANNOT_RECEIVE: &str = "cannot post a receive";

pub type Batch = [Completion; BATCH];

/// What the card says of work that has failed.
#[derive(Clone, Copy)]
pub struct Fault {
    status: sys::ibv_wc_status,
    vendor_code: u32,
}

impl Fault {
    /// The queue pair has stopped, and thrown the work away.
    pub const FLUSH: Self = Self {
        status: sys::IBV_WC_WR_FLUSH_ERR,
        vendor_code: 0,
    };

    pub fn is_flush(self) -> bool {
        self.status == Self::FLUSH.status
    }

    #[cold]
    pub fn into_error(self) -> Error {
        const GONE: &str = "the link is down or the other end is gone; check both";
        // SAFETY: libibverbs returns a static string for any status.
        let words = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(self.status)) };
        let (words, code) = (words.to_string_lossy(), self.vendor_code);
        match self.status {
            sys::IBV_WC_WR_FLUSH_ERR => failure!(EHOSTUNREACH, "{words}: {GONE}"),
            sys::IBV_WC_RETRY_EXC_ERR => failure!(
                EHOSTUNREACH,
                "{words} (vendor's code {code:#x}): {GONE}, the MTUs along the path, and that \
                 any ack_timeout is long enough"
            ),
            _ => failure!(
                ECONNABORTED,
                "the card reports: {words} (vendor's code {code:#x}); check the link, and the \
                 other end's messages"
            ),
        }
    }
}

/// A queue, with the buffers of its receives unless it only sends.
pub struct Queue<B: Backend, Q> {
    // First, so that it is gone before its buffers.
    pub raw: Q,
    pub receives: Option<MessagePool<B>>,
    /// The size of its completion queue.
    entries: usize,
    /// That queue has raised its event, and raises no other until it is armed again.
    is_notified: bool,
}

impl<B: Backend, Q: ReceiveQueue<B::Key>> Queue<B, Q> {
    /// Posts every receive.
    pub fn new(raw: Q, receives: Option<MessagePool<B>>, entries: u32) -> Result<Self> {
        let all = Vec::from_iter(0..receives.as_ref().map_or(0, |pool| pool.count));
        let mut queue = Self {
            raw,
            receives,
            entries: entries as usize,
            is_notified: false,
        };
        queue
            .post_receives(&all)
            .map_err(|failure| failure.during(CANNOT_RECEIVE))?;
        Ok(queue)
    }

    #[inline]
    fn post_receives(&mut self, indices: &[usize]) -> Outcome<()> {
        let Some(pool) = self.receives.as_ref().filter(|_| !indices.is_empty()) else {
            return Ok(());
        };
        assert!(indices.iter().all(|&index| index < pool.count));
        // SAFETY: the buffers lie in the pool, which is dropped after the queue.
        unsafe { self.raw.post_receives(pool.key(), pool.size, indices) }
    }

    /// Takes everything that was in the queue when the call began, and returns how much it took.
    /// `on_completion` gets the number of the queue pair. A receive that has failed is posted again
    /// only to a queue that `is_shared`, since any other has stopped.
    #[inline]
    pub fn drain(
        &mut self,
        batch: &mut Batch,
        is_shared: bool,
        mut on_completion: impl FnMut(u32, std::result::Result<Event<'_>, Fault>),
    ) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = self.raw.completions().poll(batch);
            let count = count.map_err(|failure| failure.during("cannot poll for completions"))?;
            // Arming only now keeps its system calls from delaying a completion.
            if count == 0 && mem::take(&mut self.is_notified) {
                let armed = self.raw.completions().rearm();
                armed.map_err(|failure| failure.during("cannot wait for completions"))?;
                continue;
            }
            if count == 0 {
                return Ok(total);
            }
            let (mut used, mut uses) = ([0; BATCH], 0);
            for completion in &batch[..count] {
                let index = (completion.wr_id & RECEIVE != 0)
                    .then_some((completion.wr_id & !RECEIVE) as usize);
                let event = match (completion.status, index.zip(self.receives.as_ref())) {
                    (sys::IBV_WC_SUCCESS, Some((index, pool))) => {
                        // SAFETY: the receive has succeeded, and is posted again only below.
                        Ok(unsafe { received(completion, pool, index) })
                    }
                    (sys::IBV_WC_SUCCESS, None) => Ok(Event::Finished(completion.wr_id)),
                    (status, _) => Err(Fault {
                        status,
                        vendor_code: completion.vendor_err,
                    }),
                };
                if let Some(index) = index.filter(|_| is_shared || event.is_ok()) {
                    used[uses] = index;
                    uses += 1;
                }
                on_completion(completion.qp_num, event);
            }
            match self.post_receives(&used[..uses]) {
                Ok(()) => {}
                // cxgb4 refuses what others flush. The peer's last messages may still be queued.
                Err(failure) if !is_shared && failure.errno == Some(libc::EINVAL) => {
                    on_completion(batch[0].qp_num, Err(Fault::FLUSH))
                }
                Err(failure) => return Err(failure.during(CANNOT_RECEIVE)),
            }
            total += count;
            // A peer that floods the queue must not keep us here.
            if count < BATCH || total >= self.entries {
                return Ok(total);
            }
        }
    }

    pub fn watch(&self, set: &mut PollSet) {
        set.add(&self.raw.completions().descriptor());
    }

    /// The first poll that then finds the queue empty takes the event, and asks for the next.
    pub fn note_event(&mut self, set: &PollSet) {
        self.is_notified |= set.is_readable(&self.raw.completions().descriptor());
    }

    pub fn is_notified(&self) -> bool {
        self.is_notified
    }
}

/// One receive queue for all connections, with a completion queue that holds only receives.
pub type SharedReceives<B> = Queue<B, <B as Backend>::SharedReceives>;

pub fn shared_receives<B: Backend>(
    domain: &Rc<Domain<B>>,
    receives: u32,
) -> Result<SharedReceives<B>> {
    let pool = MessagePool::new(domain, receives, MAX_REQUEST)?;
    let raw = domain.backend.shared_receives(receives);
    let raw = raw.map_err(|failure| failure.during("cannot create the shared receive queue"))?;
    Queue::new(raw, Some(pool), receives)
}

/// # Safety
/// `completion` must be the success of receive `index` of `pool`, which is not yet posted again.
#[inline]
unsafe fn received<'a, B: Backend>(
    completion: &Completion,
    pool: &'a MessagePool<B>,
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
        Event::Message(unsafe { pool.read(index, completion.byte_len as usize) })
    }
}
