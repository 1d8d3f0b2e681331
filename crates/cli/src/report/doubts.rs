//! What the runs of a point show that its figures do not.

use std::time::Duration;

use record::{BackingKind, Workspace};

use super::link_events::LinkEvents;
use crate::{
    plan::Point,
    results::{Run, run::Side},
};

/// A job that polls and gets less of a CPU than this, in percent, has shared it.
const LEAST_CPU_OF_A_POLLER: f64 = 70.0;
/// A rate may fall short by this share, and by a few I/Os of each thread, and count as reached.
const RATE_TOLERANCE: f64 = 0.03;

fn makes_plain_calls(workspace: &Workspace) -> bool {
    matches!(workspace.kind, BackingKind::File | BackingKind::Block)
        && !workspace.disk.as_ref().is_some_and(|it| it.access.io_uring)
}

#[derive(Default)]
pub struct Doubts {
    pub has_shared_cpu: bool,
    /// I/Os a second, added up over the runs.
    asked: f64,
    reached: f64,
    leeway: f64,
    runs: u32,
    /// I/Os of an open loop that were due and never issued.
    pub unissued: u128,
    pub link_events: LinkEvents,
}

impl Doubts {
    pub fn add(&mut self, point: &Point, run: &Run, runtime: Duration) {
        // A paced client sleeps in fio, and a server without io_uring in its disk's calls. A load
        // is there to crowd the server.
        let clients = run.clients.iter().filter(|_| !point.sleeps_in_fio());
        let servers = run.servers.iter().filter(|side| {
            let mut backings = side.records.iter().flat_map(|it| &it.backing);
            point.load == 0 && !backings.any(makes_plain_calls)
        });
        let polls = |side: &&Side| {
            side.records
                .iter()
                .any(|it| it.options.busy_wait_polling == 1)
        };
        let mut pollers = clients.chain(servers).filter(polls).flat_map(|it| &it.jobs);
        self.has_shared_cpu |= pollers.any(|job| job.usr_cpu + job.sys_cpu < LEAST_CPU_OF_A_POLLER);

        let (threads, seconds) = (run.client_jobs().count() as f64, runtime.as_secs_f64());
        let asked = threads * run.arrival_rate().unwrap_or(point.rate.into()) as f64;
        let chance = match point.has_random_pace() {
            false => 0.0,
            true => 3.0 * (asked * seconds).sqrt(),
        };
        self.asked += asked;
        self.reached += run.iops();
        self.leeway += asked * RATE_TOLERANCE + (2.0 * threads + chance) / seconds;
        self.runs += 1;

        let arrivals = run.client_records().filter_map(|it| it.arrivals);
        self.unissued += arrivals.map(|it| u128::from(it.unissued)).sum::<u128>();
        self.link_events.add(run);
    }

    /// The I/Os a second that were asked for, if they were not reached.
    pub fn missed_rate(&self) -> Option<f64> {
        (self.reached < self.asked - self.leeway).then(|| self.asked / f64::from(self.runs))
    }
}
