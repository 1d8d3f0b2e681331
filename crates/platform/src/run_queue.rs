//! How long a thread has been ready to run, and has had no CPU.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

pub struct RunQueue(File);

impl RunQueue {
    /// `None` on a kernel without `CONFIG_SCHED_INFO`.
    pub fn of_this_thread() -> Option<Self> {
        File::open("/proc/thread-self/schedstat").ok().map(Self)
    }

    /// In all, since the thread began. This allocates nothing.
    pub fn waited(&self) -> Option<Duration> {
        let mut bytes = [0; 64];
        let length = self.0.read_at(&mut bytes, 0).ok()?;
        let mut fields = std::str::from_utf8(&bytes[..length]).ok()?.split(' ');
        fields.nth(1)?.parse().ok().map(Duration::from_nanos)
    }
}
