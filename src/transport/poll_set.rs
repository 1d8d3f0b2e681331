//! Waits for any number of connections in one `ppoll(2)`.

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

/// A transport, or the client or server on top of one.
pub trait Waitable {
    /// Adds the descriptors that tell of connection events and, for a `sleep` above zero, of
    /// completions. False if something has come already, so that there must be no sleep. Only what
    /// arrives after a poll that found nothing is sure to end a sleep.
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool;

    /// Follows each [`Self::arm`]. The next poll hands over the connection events that it finds.
    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()>;

    /// What a spinning end does between empty polls.
    #[inline]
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
    /// With room for that many connections and a listener, so that no wait allocates.
    pub fn new(connections: usize) -> Self {
        Self {
            watched: Vec::with_capacity(3 * connections + 2),
            readable: Vec::with_capacity(3 * connections + 2),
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

    /// Waits as the steps of `ends` have asked. Any one of them, or a signal, ends a sleep.
    #[inline]
    pub fn wait(&mut self, ends: &mut [impl Waitable], wait: Wait) -> Result<()> {
        match wait {
            Wait::Nothing => {}
            Wait::Spin => ends.iter().take(1).for_each(Waitable::relax),
            Wait::CheckEvents => self.watch(ends, Duration::ZERO)?,
            Wait::Sleep(limit) => self.watch(ends, limit)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn watch(&mut self, ends: &mut [impl Waitable], sleep: Duration) -> Result<()> {
        self.watched.clear();
        let mut may_sleep = true;
        for end in ends.iter_mut() {
            may_sleep &= end.arm(self, sleep);
        }
        self.poll(if may_sleep { sleep } else { Duration::ZERO })?;
        // One end's error must not leave the others armed.
        let outcomes = ends.iter_mut().map(|end| end.take_events(self, sleep));
        outcomes.reduce(Result::and).unwrap_or(Ok(()))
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
