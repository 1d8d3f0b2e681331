//! Completion queues, and receives that are posted as one list.

use std::{ffi::c_int, os::fd::RawFd, ptr};

use verbs_sys as sys;

use crate::transport::rdma::{
    backend::{self, Completion, RECEIVE, ReceiveQueue},
    cm::{Object, make_nonblocking, returned},
    failure::{Call, Failure, Outcome},
};

#[derive(Clone, Copy)]
pub struct Key {
    pub address: u64,
    pub local: u32,
}

impl Key {
    pub fn element(self, offset: usize, length: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.address + offset as u64,
            length: length as u32,
            lkey: self.local,
        }
    }
}

pub struct CompletionQueue {
    // First, so that it is gone before its channel.
    pub raw: Object<sys::ibv_cq>,
    channel: Object<sys::ibv_comp_channel>,
}

impl CompletionQueue {
    /// # Safety
    /// The context must outlive the queue.
    pub unsafe fn new(context: *mut sys::ibv_context, entries: u32, vector: u32) -> Outcome<Self> {
        // SAFETY: the caller vouches for the context, and the queue keeps its channel.
        let queue = unsafe {
            let name = "ibv_create_comp_channel";
            let create = || sys::ibv_create_comp_channel(context);
            let channel = Object::new(Call::Other, name, create, sys::ibv_destroy_comp_channel)?;
            make_nonblocking(channel.fd)?;
            let (entries, vector) = (entries as c_int, vector as c_int);
            let create =
                || sys::ibv_create_cq(context, entries, ptr::null_mut(), channel.get(), vector);
            let raw = Object::new(
                Call::CreateQueue,
                "ibv_create_cq",
                create,
                sys::ibv_destroy_cq,
            )?;
            Self { raw, channel }
        };
        queue.arm()?;
        Ok(queue)
    }

    fn arm(&self) -> Outcome<()> {
        // SAFETY: the queue is live.
        returned("ibv_req_notify_cq", unsafe {
            sys::ibv_req_notify_cq(self.raw.get(), 0)
        })
    }
}

impl backend::CompletionQueue for CompletionQueue {
    fn descriptor(&self) -> RawFd {
        self.channel.fd
    }

    fn poll(&self, batch: &mut [Completion]) -> Outcome<usize> {
        let queue = self.raw.get();
        // SAFETY: the queue is live, and `batch` has the entries that the call may fill.
        let count = unsafe { sys::ibv_poll_cq(queue, batch.len() as c_int, batch.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| Failure::of(Call::Other, "ibv_poll_cq", libc::EIO))
    }

    fn rearm(&self) -> Outcome<()> {
        let (mut raw, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and has this one queue, whose event is acknowledged at once.
        unsafe {
            if sys::ibv_get_cq_event(self.channel.get(), &mut raw, &mut context) == 0 {
                sys::ibv_ack_cq_events(raw, 1);
            }
        }
        self.arm()
    }
}

/// Room for a list of receives, so that posting one allocates nothing.
pub struct ReceiveList(Box<[(sys::ibv_recv_wr, sys::ibv_sge)]>);

impl ReceiveList {
    pub fn new() -> Self {
        Self(vec![Default::default(); 64].into())
    }

    /// `post` gets each list, and where to say which of it has failed.
    pub fn post(
        &mut self,
        key: Key,
        size: usize,
        indices: &[usize],
        post: impl Fn(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
    ) -> Outcome<()> {
        indices.chunks(self.0.len()).try_for_each(|indices| {
            let mut next = ptr::null_mut();
            for ((request, element), &index) in self.0.iter_mut().zip(indices).rev() {
                *element = key.element(index * size, size);
                *request = sys::ibv_recv_wr {
                    wr_id: RECEIVE | index as u64,
                    next,
                    sg_list: element,
                    num_sge: 1,
                };
                next = request;
            }
            returned("ibv_post_recv", post(next, &mut ptr::null_mut()))
        })
    }
}

pub struct SharedReceives {
    pub raw: Object<sys::ibv_srq>,
    pub completions: CompletionQueue,
    list: ReceiveList,
}

impl SharedReceives {
    pub fn new(domain: &Object<sys::ibv_pd>, receives: u32, vector: u32) -> Outcome<Self> {
        let mut attributes = sys::ibv_srq_init_attr::default();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (receives, 1);
        // SAFETY: a domain outlives what it makes, and its context outlives it.
        unsafe {
            let create = || sys::ibv_create_srq(domain.get(), &mut attributes);
            Ok(Self {
                raw: Object::new(
                    Call::CreateQueue,
                    "ibv_create_srq",
                    create,
                    sys::ibv_destroy_srq,
                )?,
                completions: CompletionQueue::new(domain.context, receives, vector)?,
                list: ReceiveList::new(),
            })
        }
    }
}

impl ReceiveQueue<Key> for SharedReceives {
    fn completions(&self) -> Option<&impl backend::CompletionQueue> {
        Some(&self.completions)
    }

    unsafe fn post_receives(&mut self, key: Key, size: usize, indices: &[usize]) -> Outcome<()> {
        // SAFETY: the caller vouches for the buffers.
        let post = |list, bad| unsafe { sys::ibv_post_srq_recv(self.raw.get(), list, bad) };
        self.list.post(key, size, indices, post)
    }
}
