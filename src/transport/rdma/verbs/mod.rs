//! The back end on libibverbs and librdmacm.

mod queue_pair;
mod queues;

use std::{cell::Cell, net::SocketAddr, os::fd::RawFd, ptr::NonNull};

use record::RdmaApi;
use verbs_sys::{self as sys, atomic_write, flush};

use self::{
    queue_pair::QueuePair,
    queues::{CompletionQueue, Key, SharedReceives},
};
use super::{
    backend::{self, Access, Backend, Shape},
    card::Card,
    cm::{Id, Object, returned},
    failure::{Call, Outcome},
    tuning::Tuning,
};
use crate::{
    error::CancelCheck,
    protocol::{Range, Region},
};

/// With its headers, such a write fills the 256 bytes that mlx5 can hand over with the doorbell. It
/// also holds a request for 18 ranges.
const DEFAULT_INLINE_SIZE: u32 = 220;

pub struct Verbs {
    domain: Object<sys::ibv_pd>,
    card: Card,
    tuning: Tuning,
    /// Lowered whenever the card refuses it.
    inline_size: Cell<u32>,
}

impl Backend for Verbs {
    const API: RdmaApi = RdmaApi::Verbs;
    type Key = Key;
    type Registration = Registration;
    type SharedReceives = SharedReceives;
    type Completions = CompletionQueue;
    type QueuePair = QueuePair;
    type Endpoint = Id;

    fn open(card: &Card, tuning: Tuning) -> Outcome<Self> {
        // SAFETY: the card's context lives as long as the process.
        let domain = unsafe {
            let create = || sys::ibv_alloc_pd(card.context());
            Object::new(Call::Other, "ibv_alloc_pd", create, sys::ibv_dealloc_pd)
        }?;
        Ok(Self {
            domain,
            card: card.clone(),
            tuning,
            inline_size: tuning.inline_size.unwrap_or(DEFAULT_INLINE_SIZE).into(),
        })
    }

    unsafe fn register(&self, memory: NonNull<[u8]>, access: Access) -> Outcome<Registration> {
        let mut flags = sys::IBV_ACCESS_LOCAL_WRITE;
        // iWARP delivers a read's data as a write.
        if matches!(access, Access::Workspace { .. } | Access::Exposed) || self.card.is_iwarp() {
            flags |= sys::IBV_ACCESS_REMOTE_WRITE;
        }
        if self.tuning.relaxed_ordering && access != Access::Messages {
            flags |= sys::IBV_ACCESS_RELAXED_ORDERING;
        }
        let (start, length) = (memory.as_ptr().cast(), memory.len());
        // SAFETY: the caller vouches for the memory.
        let attempt = |flags, takes_flush| unsafe {
            let create =
                || sys::ibv_reg_mr_iova2(self.domain.get(), start, length, start as u64, flags);
            let raw = Object::new(
                Call::RegisterMemory,
                "ibv_reg_mr",
                create,
                sys::ibv_dereg_mr,
            );
            raw.map(|raw| Registration { raw, takes_flush })
        };
        // fsdax cannot be pinned.
        let register = |flags, takes_flush: bool| {
            attempt(flags, takes_flush).or_else(|failure| match failure.errno {
                Some(libc::EOPNOTSUPP) if self.card.has_on_demand_paging => attempt(
                    flags | sys::IBV_ACCESS_ON_DEMAND,
                    takes_flush && self.card.flushes_paged_memory,
                ),
                _ => Err(failure),
            })
        };
        let Access::Workspace { persistent } = access else {
            return register(flags, false);
        };
        // Even a client that has not agreed on FLUSH may use it: librpma 1.3 does not ask.
        let has = |capability| self.card.capabilities & capability != 0;
        flags |= sys::IBV_ACCESS_REMOTE_READ;
        if has(flush::DEVICE_GLOBAL) {
            flags |= flush::ACCESS_GLOBAL;
        }
        if !persistent || !has(flush::DEVICE_PERSISTENT) {
            return register(flags, !persistent && has(flush::DEVICE_GLOBAL));
        }
        // The device may not know this memory for PMem, which leaves the other methods.
        register(flags | flush::ACCESS_PERSISTENT, true).or_else(|failure| match failure.errno {
            Some(libc::EINVAL) => register(flags, false),
            _ => Err(failure),
        })
    }

    fn shared_receives(&self, receives: u32) -> Outcome<SharedReceives> {
        SharedReceives::new(&self.domain, receives, self.tuning.vector(&self.card))
    }

    fn shared_completions(&self, entries: u32) -> Outcome<Option<CompletionQueue>> {
        let vector = self.tuning.vector(&self.card);
        // SAFETY: the card's context lives as long as the process.
        unsafe { CompletionQueue::new(self.card.context(), entries, vector) }.map(Some)
    }

    fn resolve(
        &self,
        source: SocketAddr,
        target: SocketAddr,
        shape: &Shape<'_, Self>,
        check_cancel: CancelCheck<'_>,
    ) -> Outcome<QueuePair> {
        let id = Id::new()?;
        id.set_tos(self.tuning.tos)?;
        id.set_ack_timeout(self.tuning.ack_exponent())?;
        id.resolve(source, target, check_cancel)?;
        self.queue_pair(id, None, shape)
    }

    fn listen(&self, address: SocketAddr) -> Outcome<(Id, RawFd)> {
        // Only iWARP's connections inherit the type of service.
        let id = Id::new()?;
        id.set_tos(self.tuning.tos)?;
        id.bind(address)?;
        id.listen()?;
        let descriptor = id.descriptor();
        Ok((id, descriptor))
    }

    fn take_request(&self, endpoint: &Id, shape: &Shape<'_, Self>) -> Outcome<QueuePair> {
        let (id, hello) = endpoint.take_request()?;
        id.set_ack_timeout(self.tuning.ack_exponent())?;
        self.queue_pair(id, Some(hello), shape)
    }
}

impl Verbs {
    /// A card cannot be asked how much it takes inline, and takes less in a long queue. So this
    /// asks for less and less, until the card agrees. Any failure counts, since bnxt_re sets no errno.
    fn queue_pair(
        &self,
        id: Id,
        hello: Option<Vec<u8>>,
        shape: &Shape<'_, Self>,
    ) -> Outcome<QueuePair> {
        let vector = self.tuning.vector(&self.card);
        let mut queue_pair = QueuePair::prepare(id, hello, shape, vector)?;
        let extensions = match (shape.needs_flush, shape.needs_atomic_write) {
            (false, _) => 0,
            (true, false) => flush::SEND_OPERATION,
            (true, true) => flush::SEND_OPERATION | atomic_write::SEND_OPERATION,
        };
        let mut inline_size = self.inline_size.get();
        loop {
            match queue_pair.create(&self.domain, shape, inline_size, extensions) {
                Err(_) if inline_size > 0 => {
                    let step = if inline_size > 128 { 64 } else { 16 };
                    inline_size = (inline_size - 1) / step * step;
                }
                outcome => break outcome?,
            }
        }
        self.inline_size.set(inline_size);
        Ok(queue_pair)
    }
}

pub struct Registration {
    raw: Object<sys::ibv_mr>,
    takes_flush: bool,
}

impl backend::Registration<Key> for Registration {
    fn key(&self) -> Key {
        Key {
            address: self.raw.addr.addr() as u64,
            local: self.raw.lkey,
        }
    }

    fn region(&self) -> Outcome<Region> {
        Ok(Region {
            address: self.key().address,
            length: self.raw.length as u64,
            key: self.raw.rkey,
        })
    }

    fn takes_flush(&self) -> bool {
        self.takes_flush
    }

    fn prefetch(&self, part: Range) -> Outcome<()> {
        let mut part = self
            .key()
            .element(part.offset as usize, part.length as usize);
        let advice = sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE;
        let flags = sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH;
        // SAFETY: the kernel checks the part against the registration, and changes no byte.
        let status = unsafe { sys::ibv_advise_mr(self.raw.pd, advice, flags, &mut part, 1) };
        returned("ibv_advise_mr", status)
    }
}
