//! `poll(2)` over descriptors that each stand for something, with no allocation once warm.

use std::{
    io,
    os::fd::{AsRawFd, RawFd},
    time::Duration,
};

use crate::{
    error::{Context, Result},
    pacer::LONGEST_PAUSE,
    patience::GoOn,
};

pub struct Watch<T> {
    descriptors: Vec<libc::pollfd>,
    meanings: Vec<T>,
}

impl<T: Copy> Watch<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            descriptors: Vec::with_capacity(capacity),
            meanings: Vec::with_capacity(capacity),
        }
    }

    pub fn clear(&mut self) {
        self.descriptors.clear();
        self.meanings.clear();
    }

    pub fn add(&mut self, descriptor: &impl AsRawFd, meaning: T) {
        self.descriptors.push(libc::pollfd {
            fd: descriptor.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        });
        self.meanings.push(meaning);
    }

    /// The meanings of what is readable or closed, within `limit`. A signal yields none.
    pub fn wait(&mut self, limit: Duration) -> Result<impl Iterator<Item = T>> {
        let milliseconds = limit.min(LONGEST_PAUSE).as_millis() as i32;
        let count = self.descriptors.len() as libc::nfds_t;
        // SAFETY: the pointer and the count are those of one live Vec.
        if unsafe { libc::poll(self.descriptors.as_mut_ptr(), count, milliseconds) } < 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != io::ErrorKind::Interrupted {
                return Err(cause).context("cannot wait for completions");
            }
        }
        let both = self.descriptors.iter().zip(&self.meanings);
        Ok(both
            .filter(|(descriptor, _)| descriptor.revents != 0)
            .map(|(_, &meaning)| meaning))
    }
}

pub fn until_readable(descriptor: RawFd, go_on: GoOn<'_>) -> Result<()> {
    let mut watch = Watch::with_capacity(1);
    watch.add(&descriptor, ());
    while watch.wait(LONGEST_PAUSE)?.next().is_none() {
        go_on()?;
    }
    Ok(())
}
