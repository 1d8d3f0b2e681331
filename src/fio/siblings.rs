//! Lets the jobs of one fio, forked or threaded, learn that the end they wait for will never come,
//! and share out the DRAM.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    config::{SIDES, word},
    error::{Context, Result, ensure},
    options::Side,
    workspace::{Budget, Mapping, PAGE},
};

/// Jobs that fio starts together begin within this time of each other.
const TOGETHER: Duration = Duration::from_secs(1);
/// A healthy pair of the same fio has this long to find each other.
const GRACE: Duration = Duration::from_secs(2);

const HAS_CLIENTS: usize = 2;

/// When a client, and when a server, last failed to start: milliseconds since boot, or 0.
/// The words after those are the [`Budget`]'s.
pub struct Siblings(&'static [AtomicU64]);

pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

impl Siblings {
    /// Must be called before fio forks.
    pub fn new() -> Result<Self> {
        let (mapping, _) = Mapping::sealed(PAGE).context("cannot get shared memory")?;
        Ok(Self(mapping.into_words()))
    }

    pub fn budget(&self) -> Budget {
        Budget(&self.0[HAS_CLIENTS + 1..])
    }

    pub fn add_client(&self) {
        self.0[HAS_CLIENTS].store(1, Ordering::Relaxed);
    }

    /// Whether this fio has started a client.
    pub fn has_clients(&self) -> bool {
        self.0[HAS_CLIENTS].load(Ordering::Relaxed) != 0
    }

    /// `side` is `None` for a job that failed before its role was known.
    pub fn announce_failure(&self, side: Option<Side>) {
        for (_, failed) in SIDES
            .into_iter()
            .filter(|&(_, other)| side.is_none_or(|side| side == other))
        {
            self.0[failed as usize].store(now().as_millis() as u64, Ordering::Relaxed);
        }
    }

    /// Ends the wait, begun at `since`, of a job that has not yet seen its `awaited` end.
    pub fn check(&self, awaited: Side, since: Duration) -> Result<()> {
        let failed = Duration::from_millis(self.0[awaited as usize].load(Ordering::Relaxed));
        ensure!(
            failed.is_zero() || failed + TOGETHER < since || now() < failed.max(since) + GRACE,
            ENOTCONN,
            "stopped waiting for a {}, because another job of this fio failed to start; mend the \
             error above",
            word(&SIDES, awaited)
        );
        Ok(())
    }
}
