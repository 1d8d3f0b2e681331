//! Reads, writes and flushes: many at a time through io_uring or, where that is forbidden, one.

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd, RawFd},
    ptr::NonNull,
};

use io_uring::{IoUring, opcode, squeue, types};

use crate::{
    error::{Context, Result},
    range::Range,
};

/// So many go to the kernel in one call.
const MOST_SUBMITTED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write { syncs: bool },
    Flush,
}

/// One system call's worth, which may move fewer bytes than `range` has.
#[derive(Clone, Copy)]
pub struct Call {
    pub operation: Operation,
    pub file: RawFd,
    pub memory: NonNull<u8>,
    /// Of the file, and shorter than 4 GiB.
    pub range: Range,
}

impl Call {
    fn flags(self) -> i32 {
        match self.operation {
            Operation::Write { syncs: true } => libc::RWF_DSYNC,
            _ => 0,
        }
    }

    fn entry(self) -> squeue::Entry {
        let (file, memory) = (types::Fd(self.file), self.memory.as_ptr());
        let (offset, length) = (self.range.offset, self.range.length as u32);
        match self.operation {
            Operation::Read => opcode::Read::new(file, memory, length)
                .offset(offset)
                .build(),
            Operation::Write { .. } => opcode::Write::new(file, memory, length)
                .offset(offset)
                .rw_flags(self.flags())
                .build(),
            Operation::Flush => opcode::Fsync::new(file)
                .flags(types::FsyncFlags::DATASYNC)
                .build(),
        }
    }

    /// # Safety
    /// As for [`Calls::start`].
    unsafe fn make(self) -> io::Result<u64> {
        let part = libc::iovec {
            iov_base: self.memory.as_ptr().cast(),
            iov_len: self.range.length as usize,
        };
        let (file, offset) = (self.file, self.range.offset as i64);
        // SAFETY: the caller vouches for the file and the memory.
        let status = unsafe {
            match self.operation {
                Operation::Read => libc::preadv(file, &part, 1, offset),
                Operation::Write { .. } => libc::pwritev2(file, &part, 1, offset, self.flags()),
                Operation::Flush => libc::fdatasync(file) as isize,
            }
        };
        u64::try_from(status).map_err(|_| io::Error::last_os_error())
    }
}

pub struct Calls {
    ring: Option<IoUring>,
    /// With their keys.
    unsubmitted: VecDeque<(usize, Call)>,
    /// Of a plain call.
    result: Option<(usize, io::Result<u64>)>,
}

impl Calls {
    /// For up to `most` at a time.
    pub fn new(most: usize) -> Result<Self> {
        let mut builder = IoUring::builder();
        let builder = builder.setup_cqsize(most as u32).setup_clamp();
        let ring = match builder.build(most.min(MOST_SUBMITTED) as u32) {
            Ok(ring) => Some(ring),
            // Linux before 5.6 knows neither these flags nor these operations.
            Err(cause)
                if matches!(
                    cause.raw_os_error(),
                    Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EINVAL)
                ) =>
            {
                log::info!("io_uring cannot be used: {cause}");
                None
            }
            Err(cause) => {
                let error = Err(cause).context("cannot set io_uring up");
                return error.map_err(|error| match error.errno {
                    libc::ENOMEM => error.advise("raise `ulimit -l`, or lower iodepth"),
                    _ => error,
                });
            }
        };
        Ok(Self {
            ring,
            unsubmitted: VecDeque::with_capacity(most),
            result: None,
        })
    }

    /// Readable while a result waits. Plain calls leave nothing to sleep for.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.ring.as_ref().map(AsFd::as_fd)
    }

    /// # Safety
    /// The call's file must stay open, and its memory mapped, until its result has been taken.
    pub unsafe fn start(&mut self, key: usize, call: Call) {
        self.unsubmitted.push_back((key, call));
    }

    /// Without io_uring this makes one call, so that the server can poll in between.
    pub fn submit(&mut self) -> Result<()> {
        let Some(ring) = &mut self.ring else {
            if let Some((key, call)) = self
                .result
                .is_none()
                .then(|| self.unsubmitted.pop_front())
                .flatten()
            {
                // SAFETY: whoever started it has vouched for it.
                self.result = Some((key, unsafe { call.make() }));
            }
            return Ok(());
        };
        let mut queue = ring.submission();
        let count = self.unsubmitted.len().min(queue.capacity() - queue.len());
        for (key, call) in self.unsubmitted.drain(..count) {
            // SAFETY: as above.
            unsafe { queue.push(&call.entry().user_data(key as u64)) }.expect("it has room");
        }
        let is_due = !queue.is_empty() || queue.cq_overflow();
        drop(queue);
        match is_due.then(|| ring.submit()) {
            // The entries stay in the ring, for the next try.
            Some(Err(cause))
                if !matches!(
                    cause.raw_os_error(),
                    Some(libc::EINTR | libc::EAGAIN | libc::EBUSY)
                ) =>
            {
                Err(cause).context("cannot submit to io_uring")
            }
            _ => Ok(()),
        }
    }

    pub fn has_work(&mut self) -> bool {
        let in_ring = |ring: &mut IoUring| {
            let (_, submissions, completions) = ring.split();
            !completions.is_empty() || !submissions.is_empty() || submissions.cq_overflow()
        };
        !self.unsubmitted.is_empty()
            || self.result.is_some()
            || self.ring.as_mut().is_some_and(in_ring)
    }

    /// A call's key, and how many bytes it has moved.
    pub fn take_result(&mut self) -> Option<(usize, io::Result<u64>)> {
        let Some(ring) = &mut self.ring else {
            return self.result.take();
        };
        let entry = ring.completion().next()?;
        let moved = u64::try_from(entry.result());
        let moved = moved.map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        Some((entry.user_data() as usize, moved))
    }
}
