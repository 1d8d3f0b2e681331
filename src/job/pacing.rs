//! Keeps fio's books true in an open loop: its run time, its percentiles and its latencies.

use std::{collections::VecDeque, time::Duration};

use fio_abi::{IoId, Job};

use super::{console, workload::ClientWorkload};
use crate::{
    client::{Arrivals, Done, OpenLoop},
    error::{Result, ensure},
    polling::Polling,
};

/// fio keeps `runtime`, for its estimate of the time left, until so long before the end.
const HANDOVER: Duration = Duration::from_secs(1);

pub fn plan(
    job: &Job,
    arrivals: Arrivals,
    workload: &ClientWorkload,
    polling: Polling,
) -> OpenLoop {
    let time = |name| Duration::from_micros(job.option(name).get());
    OpenLoop {
        arrivals,
        seed: (job.option(c"randseed").get()).wrapping_add(job.number().into()),
        ramp: time(c"ramp_time"),
        runtime: Some(time(c"runtime")).filter(|time| !time.is_zero()),
        most_ios: most_ios(job, workload),
        depth: workload.depth,
        polling,
    }
}

/// fio has worked out `size` by now.
fn most_ios(job: &Job, workload: &ClientWorkload) -> Option<u64> {
    let given = |name| Some(job.option(name).get()).filter(|&value| value > 0);
    if given(c"time_based").is_some() || workload.replays {
        return None;
    }
    let by_size = given(c"io_size").or(given(c"size"))?
        / workload.smallest_write.min(workload.smallest_block);
    let passes = given(c"loops").unwrap_or(1) << u32::from(workload.writes && workload.verifies);
    Some(
        by_size
            .min(given(c"number_ios").unwrap_or(u64::MAX))
            .saturating_mul(passes),
    )
}

/// Its times are on fio's clock.
pub struct Books {
    plan: OpenLoop,
    /// So many I/Os that are due together share a doorbell.
    pub batch: usize,
    /// When the engine takes over from fio's `runtime`, which would drop the I/Os still due.
    handover: Option<Duration>,
    is_time_based: bool,
    /// When each unit was due.
    due: Vec<Duration>,
    /// With the time at which each was seen to be done.
    done: VecDeque<(Done, Duration)>,
    reaped: Duration,
}

impl Books {
    pub fn open(job: &Job, plan: OpenLoop) -> Result<Self> {
        // Linux would otherwise end a sleep up to 50 µs late. If this fails, the lateness shows it.
        _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        choose_percentiles(job)?;
        let batch = job.option(c"iodepth_batch").get() as usize;
        // fio is to hold back no I/O that is due and has room.
        job.option(c"iodepth_batch").set(1);
        job.option(c"iodepth_low").set(plan.depth.into());
        let most_reaped = job.option(c"iodepth_batch_complete_max");
        most_reaped.set(most_reaped.get().max(1));
        Ok(Self {
            plan,
            batch,
            handover: plan
                .end()
                .map(|end| job.now() + end.saturating_sub(HANDOVER)),
            is_time_based: job.option(c"time_based").get() != 0,
            due: vec![Duration::ZERO; plan.depth as usize],
            done: VecDeque::with_capacity(plan.depth as usize),
            reaped: Duration::ZERO,
        })
    }

    /// Follows every wait, since fio looks at the time next.
    pub fn take_over_runtime(&mut self, job: &Job, now: Duration) {
        if self.handover.take_if(|handover| now >= *handover).is_some() {
            job.option(c"runtime").set(0);
        }
    }

    /// The unit's `lat` runs from then.
    pub fn note_due(&mut self, job: &Job, id: IoId, due: Duration) {
        self.due[id as usize] = due;
        job.io(id).set_start_time(due);
    }

    pub fn note_done(&mut self, done: Done, now: Duration) {
        self.done.push_back((done, now));
    }

    pub fn done(&self) -> usize {
        self.done.len()
    }

    /// fio ends the latencies of all that it is about to take at this moment.
    pub fn note_reaped(&mut self, job: &Job) {
        self.reaped = job.now();
        self.take_over_runtime(job, self.reaped);
    }

    /// An I/O may have been done long before that, while fio waited for others. Its start is moved
    /// by as much, and so must its issue time be, by the time returned.
    pub fn take_done(&mut self, job: &Job) -> Option<(Done, Duration)> {
        let (done @ Done { io, .. }, seen) = self.done.pop_front()?;
        let delay = self.reaped.saturating_sub(seen);
        job.io(io).set_start_time(self.due[io as usize] + delay);
        Some((done, delay))
    }

    /// Whether a job that is ending had more to do.
    pub fn is_cut_short(&self, job: &Job) -> bool {
        self.is_time_based || job.is_interrupted() || job.has_error()
    }

    /// Says what the job's figures leave out, and how far behind its schedule it has ended.
    pub fn tell_shortfall(&self, job: &Job, arrivals: &record::Arrivals) {
        let rate = self.plan.arrivals.rate;
        let behind = Duration::from_secs_f64(arrivals.behind_us / 1e6);
        let backlog = (behind.as_secs_f64() * rate as f64) as u64;
        if arrivals.waited_for_room > 0 && backlog > self.plan.depth.into() {
            console::warn(
                job,
                format_args!(
                    "arrival_rate={rate} was not kept up: the job ended {behind:.3?} behind its \
                 schedule, which is about {backlog} I/Os"
                ),
            );
        }
        if arrivals.unissued > 0 {
            console::warn(
                job,
                format_args!(
                    "{} I/Os were due at arrival_rate={rate} and never issued, beside the {} that \
                 were; fio's figures leave them out, so the true latencies are worse",
                    arrivals.unissued, arrivals.issued
                ),
            );
        }
    }
}

/// Those of `clat` would hide the wait for room, and with it any stall.
fn choose_percentiles(job: &Job) -> Result<()> {
    let has_chosen = [c"lat_percentiles", c"clat_percentiles"].map(|it| job.option(it).is_given());
    let has_no_lat = job.option(c"disable_lat").get() != 0;
    ensure!(
        has_chosen.contains(&true) || has_no_lat || job.report_lat_percentiles(),
        ENOTSUP,
        "arrival_rate needs percentiles of lat, which the engine cannot turn on in this fio; set \
         lat_percentiles=1"
    );
    Ok(())
}
