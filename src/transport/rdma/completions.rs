//! Turns a queue's completions into events, and posts its receives again.

use std::{ffi::CStr, mem, os::fd::RawFd, rc::Rc};

use verbs_sys as sys;

use super::{
    backend::{Backend, Completion, CompletionQueue, RECEIVE, ReceiveQueue},
    failure::Outcome,
    memory::{Domain, MessagePool},
};
use crate::{
    error::{Error, Result, failure},
    protocol::MAX_REQUEST,
    transport::Event,
};

const BATCH: usize = 32;
const CANNOT_RECEIVE: &str = "cannot post a receive";

/// What a poll works in. A message is copied out of its receive, which the peer could still change.
pub struct Scratch {
    pub batch: [Completion; BATCH],
    pub message: Message,
}

pub type Message = [u8; MAX_REQUEST];

impl Scratch {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            batch: Default::default(),
            message: [0; MAX_REQUEST],
        })
    }
}

/// The state of a completion queue.
pub struct Drain {
    entries: usize,
    /// It has raised its event. The first poll that finds it empty takes that, and asks for the next.
    pub is_notified: bool,
}

impl Drain {
    pub fn new(entries: u32) -> Self {
        Self {
            entries: entries as usize,
            is_notified: false,
        }
    }

    /// Returns how many of `batch` it has filled.
    pub fn poll(
        &mut self,
        queue: &impl CompletionQueue,
        batch: &mut [Completion],
    ) -> Result<usize> {
        loop {
            let count = queue.poll(batch);
            let count = count.map_err(|failure| failure.during("cannot poll for completions"))?;
            // Arming only now keeps its system calls from delaying a completion.
            if count > 0 || !mem::take(&mut self.is_notified) {
                return Ok(count);
            }
            queue
                .rearm()
                .map_err(|failure| failure.during("cannot wait for completions"))?;
        }
    }

    /// Whether all has been taken that was there at first. A peer that floods the queue must not
    /// keep us here.
    pub fn is_through(&self, last_batch: usize, total: usize) -> bool {
        last_batch < BATCH || total >= self.entries
    }
}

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
    pub drain: Drain,
}

impl<B: Backend, Q: ReceiveQueue<B::Key>> Queue<B, Q> {
    /// Posts every receive.
    pub fn new(raw: Q, receives: Option<MessagePool<B>>, entries: u32) -> Result<Self> {
        let all = Vec::from_iter(0..receives.as_ref().map_or(0, |pool| pool.count));
        let mut queue = Self {
            raw,
            receives,
            drain: Drain::new(entries),
        };
        queue
            .post_receives(&all)
            .map_err(|failure| failure.during(CANNOT_RECEIVE))?;
        Ok(queue)
    }

    fn post_receives(&mut self, indices: &[usize]) -> Outcome<()> {
        let Some(pool) = self.receives.as_ref().filter(|_| !indices.is_empty()) else {
            return Ok(());
        };
        assert!(indices.iter().all(|&index| index < pool.count));
        // SAFETY: the buffers lie in the pool, which is dropped after the queue.
        unsafe { self.raw.post_receives(pool.key(), pool.size, indices) }
    }

    /// Takes everything that was in its own completion queue, and returns how much that was.
    pub fn take_all(
        &mut self,
        scratch: &mut Scratch,
        is_shared: bool,
        mut on_completion: impl FnMut(u32, std::result::Result<Event<'_>, Fault>),
    ) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = match self.raw.completions() {
                Some(queue) => self.drain.poll(queue, &mut scratch.batch)?,
                None => 0,
            };
            if count > 0 {
                self.deliver(
                    &scratch.batch[..count],
                    &mut scratch.message,
                    is_shared,
                    &mut on_completion,
                )?;
            }
            total += count;
            if self.drain.is_through(count, total) {
                return Ok(total);
            }
        }
    }

    /// `on_completion` gets the number of the queue pair. A receive that has failed is posted again
    /// only to a queue that `is_shared`, since any other has stopped.
    pub fn deliver(
        &mut self,
        completions: &[Completion],
        message: &mut Message,
        is_shared: bool,
        mut on_completion: impl FnMut(u32, std::result::Result<Event<'_>, Fault>),
    ) -> Result<()> {
        let (mut used, mut uses) = ([0; BATCH], 0);
        for completion in completions {
            let index =
                (completion.wr_id & RECEIVE != 0).then_some((completion.wr_id & !RECEIVE) as usize);
            let event = match (completion.status, index.zip(self.receives.as_ref())) {
                (sys::IBV_WC_SUCCESS, Some((index, pool))) => {
                    Ok(received(completion, pool, index, message))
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
            // cxgb4 refuses what others flush. The peer's last messages may still be queued.
            Err(failure) if !is_shared && failure.errno == Some(libc::EINVAL) => {
                on_completion(completions[0].qp_num, Err(Fault::FLUSH));
                Ok(())
            }
            posted => posted.map_err(|failure| failure.during(CANNOT_RECEIVE)),
        }
    }

    /// That of its own completion queue.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.raw.completions().map(CompletionQueue::descriptor)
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

/// `completion` is the success of receive `index` of `pool`.
fn received<'a, B: Backend>(
    completion: &Completion,
    pool: &MessagePool<B>,
    index: usize,
    message: &'a mut Message,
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
        let message = &mut message[..pool.size.min(completion.byte_len as usize)];
        pool.read(index, message);
        Event::Message(message)
    }
}
