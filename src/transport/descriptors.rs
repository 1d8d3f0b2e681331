//! A server's descriptors, which the kernel keeps, so that a wait costs only what is ready.

use std::{
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::{
    buffer::spare_capacity,
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    io::Errno,
};

use crate::{
    error::{Context, Result},
    polling::LONGEST_PAUSE,
};

/// The kernel keeps the rest for the next wait, so that a crowd that leaves holds nobody up.
const MOST_IN_A_WAIT: usize = 256;

/// `S` says what a descriptor stands for.
pub struct Descriptors<S> {
    epoll: OwnedFd,
    /// By descriptor.
    sources: Vec<Option<S>>,
    ready: Vec<epoll::Event>,
}

impl<S: Copy> Descriptors<S> {
    pub fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC).context("cannot make an epoll set")?,
            sources: Vec::new(),
            ready: Vec::with_capacity(MOST_IN_A_WAIT),
        })
    }

    /// It is ready for as long as it is readable or closed.
    pub fn add(&mut self, descriptor: &impl AsRawFd, source: S) -> Result<()> {
        self.register(descriptor, source, EventFlags::IN)
    }

    /// It is ready once for each write to it, and so need never be read.
    pub fn add_doorbell(&mut self, descriptor: &impl AsRawFd, source: S) -> Result<()> {
        self.register(descriptor, source, EventFlags::IN | EventFlags::ET)
    }

    fn register(&mut self, descriptor: &impl AsRawFd, source: S, flags: EventFlags) -> Result<()> {
        let index = descriptor.as_raw_fd() as usize;
        let added = epoll::add(
            &self.epoll,
            borrow(descriptor),
            EventData::new_u64(index as u64),
            flags,
        );
        added
            .context("cannot watch a connection")
            .map_err(|error| match error.errno {
                libc::ENOSPC => error.advise("raise fs.epoll.max_user_watches"),
                _ => error,
            })?;
        self.sources.resize(self.sources.len().max(index + 1), None);
        self.sources[index] = Some(source);
        Ok(())
    }

    /// Must precede its closing, since a peer may have a copy. It need not be in the set.
    pub fn remove(&mut self, descriptor: &impl AsRawFd) {
        let source = self.sources.get_mut(descriptor.as_raw_fd() as usize);
        if source.and_then(Option::take).is_some() {
            _ = epoll::delete(&self.epoll, borrow(descriptor));
        }
    }

    /// A signal ends the sleep too.
    pub fn wait(&mut self, sleep: Duration) -> Result<()> {
        // Finer times would need a newer kernel.
        let sleep =
            Duration::from_millis(sleep.min(LONGEST_PAUSE).as_micros().div_ceil(1000) as u64);
        self.ready.clear();
        match epoll::wait(
            &self.epoll,
            spare_capacity(&mut self.ready),
            sleep.try_into().ok().as_ref(),
        ) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(cause) => Err(cause).context("cannot wait for clients"),
        }
    }

    /// What the last wait has found, one by one.
    pub fn next_ready(&mut self) -> Option<S> {
        let mut ready = std::iter::from_fn(|| self.ready.pop());
        ready.find_map(|event| self.sources[event.data.u64() as usize])
    }
}

fn borrow(descriptor: &impl AsRawFd) -> BorrowedFd<'_> {
    // SAFETY: its owner keeps it open during the call that it is borrowed for.
    unsafe { BorrowedFd::borrow_raw(descriptor.as_raw_fd()) }
}
