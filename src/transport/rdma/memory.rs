//! A protection domain, and the memory that its card may use.

use std::{ptr::NonNull, rc::Rc};

use super::{
    backend::{Access, Backend, Registration},
    card::Card,
    tuning::Tuning,
};
use crate::{
    error::{CancelCheck, Context, Result},
    protocol::{BackingKind, Range, Region},
    transport::{Buffers, Device},
    workspace::{Mapping, Memory, chunks},
};

pub struct Domain<B> {
    pub backend: B,
    pub card: Card,
    pub tuning: Tuning,
}

impl<B: Backend> Domain<B> {
    pub fn open(card: Card, tuning: Tuning) -> Result<Rc<Self>> {
        tuning.check(&card)?;
        let backend = B::open(&card, tuning);
        let backend = backend
            .map_err(|failure| failure.during(format_args!("cannot open {}", card.name())))?;
        Ok(Rc::new(Self {
            backend,
            card,
            tuning,
        }))
    }

    pub fn device(&self, is_server: bool) -> Device {
        self.tuning.applied_to(&self.card, B::API, is_server)
    }
}

/// A registration, with the owner of its memory. It is dropped after the queue pairs that use it.
pub struct Registered<B: Backend, M> {
    // In the order in which they must go.
    pub registration: B::Registration,
    pub domain: Rc<Domain<B>>,
    pub memory: M,
}

impl<B: Backend, M> Registered<B, M> {
    pub fn region(&self) -> Result<Region> {
        let region = self.registration.region();
        region.map_err(|failure| failure.during("cannot describe registered memory"))
    }

    /// # Safety
    /// `memory` must keep the `length` bytes at `start`.
    unsafe fn new(
        domain: &Rc<Domain<B>>,
        memory: M,
        (start, length): (NonNull<u8>, u64),
        access: Access,
        what: &str,
    ) -> Result<Self> {
        let bytes = NonNull::slice_from_raw_parts(start, length as usize);
        // SAFETY: the caller vouches for the memory, which is dropped after the registration.
        let registration =
            unsafe { domain.backend.register(bytes, access) }.map_err(|failure| {
                failure.during(format_args!(
                    "cannot register {length} bytes of {what} with {}",
                    domain.card.name()
                ))
            })?;
        Ok(Self {
            registration,
            domain: Rc::clone(domain),
            memory,
        })
    }
}

impl<B: Backend> Registered<B, Buffers> {
    /// `what` they are goes into an error.
    pub fn buffers(
        domain: &Rc<Domain<B>>,
        buffers: Buffers,
        access: Access,
        what: &str,
    ) -> Result<Self> {
        let bytes = (buffers.at(0, 0), buffers.length());
        // SAFETY: those are the buffers' own bytes.
        unsafe { Self::new(domain, buffers, bytes, access, what) }
    }

    /// The local end of a work request. Panics unless it all lies in the buffers.
    pub fn local(&self, offset: usize, length: u64) -> (B::Key, usize) {
        assert!(
            self.memory.holds(offset, length),
            "an I/O lies outside the buffers"
        );
        (self.registration.key(), offset)
    }
}

/// Why this card cannot use a workspace on fsdax, if it cannot.
pub fn obstacle_to_paging(card: &Card) -> Option<String> {
    let (name, has_whole_pages) = (
        card.name(),
        card.device.mtu.map(u64::from) == Some(platform::page_size()),
    );
    if !card.has_on_demand_paging {
        return Some(format!(
            "a card can use fsdax only with on-demand paging, and {name} has none"
        ));
    }
    (card.device.software && !has_whole_pages).then(|| {
        format!(
            "on fsdax, Soft-RoCE ({name}) misplaces any packet that is not a whole page, which \
             takes pages of 4 KiB and a link with an MTU of 4200 or more"
        )
    })
}

/// One client's part of the workspace, under a key of its own.
pub struct Slice<B: Backend> {
    pub registered: Registered<B, Rc<Memory>>,
    pub region: Region,
}

impl<B: Backend> Slice<B> {
    pub fn register(
        domain: &Rc<Domain<B>>,
        memory: &Rc<Memory>,
        range: Range,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let is_fsdax = memory.backing.kind == BackingKind::Fsdax;
        let persistent = memory.backing.persistent;
        let (bytes, access) = (
            (memory.at(range), range.length),
            Access::Workspace { persistent },
        );
        // SAFETY: `at` has checked that the range lies in the memory.
        let registered = unsafe {
            Registered::new(domain, Rc::clone(memory), bytes, access, "workspace (size)")
        }?;
        let region = registered.region()?;
        // This takes the card's page faults before any I/O is charged for them.
        for chunk in chunks(Range::new(0, range.length)).filter(|_| is_fsdax) {
            check_cancel()?;
            if let Err(failure) = registered.registration.prefetch(chunk) {
                let cause = failure.during("the card cannot prefetch the workspace");
                log::warn!("{cause}; the first write to each page will be slow, so use ramp_time");
                break;
            }
        }
        Ok(Self { registered, region })
    }
}

/// Equal buffers for messages, in one registration.
pub struct MessagePool<B: Backend> {
    pub registered: Registered<B, Mapping>,
    pub count: usize,
    pub size: usize,
}

impl<B: Backend> MessagePool<B> {
    pub fn new(domain: &Rc<Domain<B>>, count: u32, size: usize) -> Result<Self> {
        let length = u64::from(count) * size as u64;
        let mapping = Mapping::private(length).context("cannot get memory for messages")?;
        let bytes = (mapping.at(mapping.whole()), length);
        Ok(Self {
            // SAFETY: those are the mapping's own bytes.
            registered: unsafe {
                Registered::new(domain, mapping, bytes, Access::Messages, "message buffers")
            }?,
            count: count as usize,
            size,
        })
    }

    pub fn key(&self) -> B::Key {
        self.registered.registration.key()
    }

    fn at(&self, index: usize) -> *mut u8 {
        let buffer = Range::new((index * self.size) as u64, self.size as u64);
        self.registered.memory.at(buffer).as_ptr()
    }

    pub fn read(&self, index: usize, message: &mut [u8]) {
        assert!(message.len() <= self.size);
        // SAFETY: `at` has checked the buffer, which is as long as the message.
        unsafe {
            self.at(index)
                .copy_to_nonoverlapping(message.as_mut_ptr(), message.len())
        };
    }

    pub fn write(&mut self, index: usize, message: &[u8]) {
        assert!(message.len() <= self.size);
        // SAFETY: `at` has checked the buffer, the message fits, and nobody borrows the pool.
        unsafe {
            self.at(index)
                .copy_from_nonoverlapping(message.as_ptr(), message.len())
        };
    }
}
