//! What the jobs of one fio share, forked or threaded: the news that an end has failed to start,
//! the DRAM, their groups, and whose turn it is to connect to a replica set.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use once_cell::sync::OnceCell;
use rustix::time::{ClockId, clock_gettime};

use super::groups::Groups;
use crate::{
    config::options::Side,
    error::{Context, Result, ensure},
    protocol::PAGE,
    workspace::{Budget, Mapping},
};
use record::Word;

/// Jobs that fio starts together begin within this time of each other.
const TOGETHER: Duration = Duration::from_secs(1);
/// A healthy pair of the same fio has this long to find each other.
const GRACE: Duration = Duration::from_secs(2);
/// fio's own limit.
const MOST_JOBS: u64 = 4096;

pub struct Siblings {
    pub loaded: SystemTime,
    /// Counted before any job has narrowed them with `cpus_allowed`.
    pub cpus: Option<usize>,
    pub budget: Budget,
    pub groups: Groups,
    /// When a client, and when a server, last failed to start: milliseconds since boot, or 0.
    failures: [&'static AtomicU64; 2],
    has_clients: &'static AtomicU64,
    /// 1 while a job is connecting. A replica set's lowest port picks its word.
    turns: &'static [AtomicU64],
}

/// Keeps this fio's other jobs from connecting to the same replica set.
pub struct Turn(&'static AtomicU64);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
    }
}

static SIBLINGS: OnceCell<Siblings> = OnceCell::new();

/// Must be called before fio forks.
pub fn share() -> Result<()> {
    let shared = |size| -> Result<Mapping> {
        let (pages, _) = Mapping::sealed(size).context("cannot get shared memory")?;
        Ok(pages)
    };
    let (words, jobs) = (
        shared(2 * PAGE)?.leak_words(),
        shared(MOST_JOBS)?.leak_bytes(),
    );
    let (words, turns) = words.split_at(words.len() / 2);
    let [client_failed, server_failed, has_clients, rest @ ..] = words else {
        unreachable!("a page has more words than that");
    };
    SIBLINGS.get_or_init(|| Siblings {
        loaded: SystemTime::now(),
        cpus: platform::usable_cpus(),
        budget: Budget(rest),
        groups: Groups(jobs),
        failures: [client_failed, server_failed],
        has_clients,
        turns,
    });
    Ok(())
}

pub fn siblings() -> &'static Siblings {
    SIBLINGS.get().expect("the plugin has loaded")
}

/// A clock that is the same in every process.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

impl Siblings {
    pub fn add_client(&self) {
        self.has_clients.store(1, Relaxed);
    }

    /// Whether this fio has started a client.
    pub fn has_clients(&self) -> bool {
        self.has_clients.load(Relaxed) != 0
    }

    /// Fails with [`Kind::TryAgain`] while it is another job's turn.
    pub fn take_turn(&self, lowest_port: u16) -> Result<Turn> {
        let word = &self.turns[usize::from(lowest_port) % self.turns.len()];
        ensure!(
            word.swap(1, Relaxed) == 0,
            Kind::TryAgain,
            "another job of this fio is still trying to reach its replicas on port {lowest_port}"
        );
        Ok(Turn(word))
    }

    /// `side` is `None` for a job that failed before its role was known.
    pub fn announce_failure(&self, side: Option<Side>) {
        for failed in [Side::Client, Side::Server].map(|either| side.unwrap_or(either)) {
            self.failures[failed as usize].store(now().as_millis() as u64, Relaxed);
        }
    }

    /// Ends the wait, begun at `since`, of a job that has not yet seen its `awaited` end.
    pub fn check(&self, awaited: Side, since: Duration) -> Result<()> {
        let failed = Duration::from_millis(self.failures[awaited as usize].load(Relaxed));
        ensure!(
            failed.is_zero() || failed + TOGETHER < since || now() < failed.max(since) + GRACE,
            ENOTCONN,
            "stopped waiting for a {}, because another job of this fio failed to start; mend the \
             error above",
            awaited.word()
        );
        Ok(())
    }
}
