//! Memory that a card may use.

use std::{ptr::NonNull, rc::Rc, slice};

use librpma_sys as sys;

use super::{
    api::{self, Owned},
    peer::Peer,
};
use crate::{
    error::{CancelCheck, Context, Result, ensure, failure},
    protocol::{BackingKind, Range, Region},
    transport::Buffers,
    workspace::{Mapping, Memory, chunks},
};

/// Its owner drops it after the queue pairs that use it, and before the memory.
pub struct Registration {
    raw: Owned<sys::rpma_mr_local>,
    pub peer: Rc<Peer>,
}

impl Registration {
    /// # Safety
    /// The memory must outlive the registration.
    unsafe fn new(
        peer: &Rc<Peer>,
        what: &str,
        start: NonNull<u8>,
        length: u64,
        usage: u32,
    ) -> Result<Self> {
        let what = format!(
            "cannot register {length} bytes of {what} with {}",
            peer.name()
        );
        let (start, length) = (start.as_ptr().cast(), length as usize);
        // SAFETY: the caller vouches for the memory, and the peer is kept.
        let raw = unsafe {
            Owned::new(what, sys::rpma_mr_dereg, |region| {
                sys::rpma_mr_reg(peer.raw.get(), start, length, usage as i32, region)
            })
        };
        Ok(Self {
            raw: raw?,
            peer: Rc::clone(peer),
        })
    }

    pub fn of_buffers(peer: &Rc<Peer>, buffers: &Buffers) -> Result<Self> {
        let usage = sys::RPMA_MR_USAGE_WRITE_SRC | sys::RPMA_MR_USAGE_READ_DST;
        let what = "fio's buffers (iodepth x bs)";
        // SAFETY: the link keeps the buffers, and drops the registration first.
        unsafe { Self::new(peer, what, buffers.start, buffers.length as u64, usage) }
    }

    #[inline]
    pub fn get(&self) -> *mut sys::rpma_mr_local {
        self.raw.get()
    }
}

/// One client's part of the workspace, under a key of its own.
pub struct Slice {
    registration: Registration,
    pub region: Region,
    _memory: Rc<Memory>,
}

impl Slice {
    pub fn register(
        peer: &Rc<Peer>,
        memory: &Rc<Memory>,
        range: Range,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let is_fsdax = memory.backing.kind == BackingKind::Fsdax;
        ensure!(
            !is_fsdax || peer.has_on_demand_paging,
            EOPNOTSUPP,
            "filename is on fsdax, which a card can use only with on-demand paging, and {} has \
             none; use a device DAX instead (`ndctl create-namespace --mode=devdax`)",
            peer.name()
        );
        let flush = match memory.backing.persistent && !memory.backing.kind.is_staged() {
            true => sys::RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT,
            false => sys::RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY,
        };
        let usage = sys::RPMA_MR_USAGE_WRITE_DST | sys::RPMA_MR_USAGE_READ_SRC | flush;
        let (what, start) = ("workspace (size)", memory.at(range));
        // SAFETY: the slice keeps the memory, and drops the registration first.
        let registration = unsafe { Registration::new(peer, what, start, range.length, usage) }?;
        let slice = Self {
            region: region_of(&registration)?,
            registration,
            _memory: Rc::clone(memory),
        };
        if is_fsdax {
            slice.prefetch(check_cancel)?;
        }
        Ok(slice)
    }

    /// Takes the card's page faults before any I/O is charged for them.
    fn prefetch(&self, check_cancel: CancelCheck<'_>) -> Result<()> {
        for Range { offset, length } in chunks(Range::new(0, self.region.length)) {
            check_cancel()?;
            // SAFETY: the chunk lies within the registration, and is far below librpma's 4 GiB.
            let status = unsafe {
                sys::rpma_mr_advise(
                    self.registration.get(),
                    offset as usize,
                    length as usize,
                    sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE as i32,
                    sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH,
                )
            };
            if let Err(cause) = api::check(status, "the card cannot prefetch the workspace") {
                log::warn!("{cause}; the first write to each page will be slow, so use ramp_time");
                break;
            }
        }
        Ok(())
    }
}

fn region_of(registration: &Registration) -> Result<Region> {
    let what = "cannot describe the workspace";
    let mut size = 0;
    // SAFETY: the registration is live, and `size` outlives the call.
    let status = unsafe { sys::rpma_mr_get_descriptor_size(registration.get(), &mut size) };
    api::check(status, what)?;
    let mut descriptor = vec![0; size];
    // SAFETY: the buffer has the size that librpma asked for.
    let status =
        unsafe { sys::rpma_mr_get_descriptor(registration.get(), descriptor.as_mut_ptr().cast()) };
    api::check(status, what)?;
    let (region, _) =
        Region::from_descriptor(&descriptor).ok_or_else(|| failure!(EIO, "{what}"))?;
    Ok(region)
}

/// The server's memory, as a client addresses it.
pub fn remote(region: Region) -> api::Outcome<Owned<sys::rpma_mr_remote>> {
    let (what, descriptor) = (
        "cannot use the server's workspace",
        region.descriptor(false),
    );
    let (start, length) = (descriptor.as_ptr().cast(), descriptor.len());
    // SAFETY: the descriptor outlives the call, and the result refers to nothing.
    unsafe {
        Owned::new(what, sys::rpma_mr_remote_delete, |remote| {
            sys::rpma_mr_remote_from_descriptor(start, length, remote)
        })
    }
}

/// Equal buffers for messages, in one registration.
pub struct MessagePool {
    pub registration: Registration,
    mapping: Mapping,
    pub count: usize,
    pub size: usize,
}

impl MessagePool {
    pub fn new(peer: &Rc<Peer>, count: u32, size: usize) -> Result<Self> {
        let length = u64::from(count) * size as u64;
        let mapping = Mapping::private(length).context("cannot get memory for messages")?;
        let start = mapping.at(mapping.whole());
        let usage = sys::RPMA_MR_USAGE_SEND | sys::RPMA_MR_USAGE_RECV | sys::RPMA_MR_USAGE_READ_DST;
        // SAFETY: the pool keeps the mapping, and drops the registration first.
        let registration =
            unsafe { Registration::new(peer, "message buffers", start, length, usage) }?;
        Ok(Self {
            registration,
            mapping,
            count: count as usize,
            size,
        })
    }

    #[inline]
    fn at(&self, index: usize) -> *mut u8 {
        let buffer = Range::new((index * self.size) as u64, self.size as u64);
        self.mapping.at(buffer).as_ptr()
    }

    /// # Safety
    /// No work request may have the buffer while the result is in use.
    #[inline]
    pub unsafe fn read(&self, index: usize, length: usize) -> &[u8] {
        // SAFETY: `at` has checked the buffer, and the caller vouches that it stays as it is.
        unsafe { slice::from_raw_parts(self.at(index), length.min(self.size)) }
    }

    #[inline]
    pub fn write(&mut self, index: usize, message: &[u8]) {
        assert!(message.len() <= self.size);
        // SAFETY: `at` has checked the buffer, the message fits, and nobody borrows the pool.
        unsafe {
            self.at(index)
                .copy_from_nonoverlapping(message.as_ptr(), message.len())
        };
    }
}
