//! Waits for a client's few connections in one `ppoll(2)`.

use std::{
    io,
    os::fd::{AsRawFd, RawFd},
    ptr,
    time::Duration,
};

use crate::{
    error::{CancelCheck, Context, Result},
    polling::{LONGEST_PAUSE, Wait},
};

/// A client's transport, or a layer on top of one.
pub trait Waitable {
    /// Adds the descriptors that tell of connection events and, for a `sleep` above zero, of
    /// completions. False if something has come already, so that there must be no sleep. Only what
    /// arrives after a poll that found nothing is sure to end a sleep.
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool;

    /// Follows each [`Self::arm`]. The next poll hands over the connection events that it finds.
    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()>;

    /// What a spinning end does between empty polls.
    fn relax(&self) {
        std::hint::spin_loop();
    }
}

#[derive(Default)]
pub struct PollSet {
    watched: Vec<libc::pollfd>,
    /// Sorted.
    readable: Vec<RawFd>,
}

impl PollSet {
    /// With room for that many connections, so that no wait allocates.
    pub fn new(connections: usize) -> Self {
        Self {
            watched: Vec::with_capacity(3 * connections),
            readable: Vec::with_capacity(3 * connections),
        }
    }

    pub fn add(&mut self, descriptor: &impl AsRawFd) {
        let (fd, events, revents) = (descriptor.as_raw_fd(), libc::POLLIN, 0);
        self.watched.push(libc::pollfd {
            fd,
            events,
            revents,
        });
    }

    /// Whether the last wait found `descriptor` readable or closed.
    pub fn is_readable(&self, descriptor: &impl AsRawFd) -> bool {
        self.readable.binary_search(&descriptor.as_raw_fd()).is_ok()
    }

    /// Waits as a step of `end` has asked. A signal ends a sleep too.
    pub fn wait(&mut self, end: &mut (impl Waitable + ?Sized), wait: Wait) -> Result<()> {
        let sleep = match wait {
            Wait::Nothing => return Ok(()),
            Wait::Spin => {
                end.relax();
                return Ok(());
            }
            Wait::CheckEvents => Duration::ZERO,
            Wait::Sleep(limit) => limit,
        };
        self.watched.clear();
        let may_sleep = end.arm(self, sleep);
        self.poll(if may_sleep { sleep } else { Duration::ZERO })?;
        end.take_events(self, sleep)
    }

    fn poll(&mut self, limit: Duration) -> Result<()> {
        let limit = limit.min(LONGEST_PAUSE);
        let time = libc::timespec {
            tv_sec: 0,
            tv_nsec: limit.subsec_nanos().into(),
        };
        let (watched, count) = (
            self.watched.as_mut_ptr(),
            self.watched.len() as libc::nfds_t,
        );
        let has_effect = count > 0 || !limit.is_zero();
        // SAFETY: the pointer and the count are those of one live Vec, and `time` outlives the call.
        if has_effect && unsafe { libc::ppoll(watched, count, &time, ptr::null()) } < 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != io::ErrorKind::Interrupted {
                return Err(cause).context("cannot wait for completions");
            }
        }
        let readable = self.watched.iter().filter(|entry| entry.revents != 0);
        self.readable.clear();
        self.readable.extend(readable.map(|entry| entry.fd));
        self.readable.sort_unstable();
        Ok(())
    }
}

pub fn until_readable(descriptor: RawFd, check_cancel: CancelCheck<'_>) -> Result<()> {
    let mut set = PollSet::new(0);
    set.add(&descriptor);
    loop {
        set.poll(LONGEST_PAUSE)?;
        if set.is_readable(&descriptor) {
            return Ok(());
        }
        check_cancel()?;
    }
}
