//! The job files of a point.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use itertools::Itertools;
use record::{
    CpuList,
    limits::{MAX_DEPTH, MAX_STAGING_SIZE},
};

use super::{placement::Placement, request::Sweep, seating::Seating};
use crate::{
    fio::{BACKGROUND, JobFile},
    plan::{DiskFlush, Pattern, Persist, Point, Wait},
    results::{End, Exception, Site},
};

/// Covers faulting in a large workspace, and ends a job whose sweep was killed.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
pub const LEAST_SLOTS: u32 = 128;
const LEAST_SLOTS_FOR_EACH: u32 = 8;
/// The jobs of a run do not start at quite the same moment.
const LEAST_RAMP_BESIDE_A_BACKGROUND_MS: u64 = 1000;
/// Large buffers take a while to set up, which would keep the stream's figure from the first part
/// of the clients' time.
const BACKGROUND_HEAD_START_MS: u64 = 500;

/// What all the jobs of one file have in common.
#[derive(Clone, Copy)]
struct Frame<'a> {
    seating: Seating,
    cpus: Option<&'a CpuList>,
    clients_poll: bool,
}

impl Sweep<'_> {
    /// How long a point's jobs can take, from their start to their exit.
    pub fn longest_run(&self) -> Duration {
        CONNECT_TIMEOUT + self.plan.run_length() + EXIT_TIMEOUT
    }

    /// How long after its start a client is first measured.
    pub fn ramp_time_ms(&self, point: &Point) -> u64 {
        let least = point
            .background
            .map_or(0, |_| LEAST_RAMP_BESIDE_A_BACKGROUND_MS);
        self.plan.ramp_time_ms.max(least)
    }

    /// The sweep ends a background stream once the clients are done, and an open loop may take
    /// twice its runtime. This ends one whose sweep was killed.
    pub fn background_runtime_ms(&self) -> u64 {
        2 * self.plan.runtime_ms + EXIT_TIMEOUT.as_millis() as u64 / 2
    }

    pub fn job_file(&self, point: &Point, end: End, site: &Site) -> Result<JobFile> {
        let placement = self.placement(end, site);
        let frame = Frame {
            seating: self.seating(point),
            cpus: placement.cpus,
            clients_poll: !matches!(
                self.exception(point, site),
                Some(Exception::ClientsBlock(_))
            ),
        };
        let disk_flush = Some(point.disk_flush).filter(|&it| it != DiskFlush::Auto);
        let mut jobs = JobFile::default();
        match end {
            End::Server(index) => {
                let is_on_disk = site.disk(index).is_some();
                let is_staged = point.streams().any(|it| it.is_staged(is_on_disk));
                let first = index * frame.seating.slices();
                for threads in frame.seating.server_jobs() {
                    self.add_server(&mut jobs, point, index, frame, first, threads)?;
                    // A client takes only what its depth needs.
                    jobs.set_some("staging_size", is_staged.then_some(MAX_STAGING_SIZE))
                        .set_some("disk_flush", disk_flush.filter(|_| is_on_disk));
                }
                self.add_load(&mut jobs, point, placement);
            }
            End::Client(index) => {
                if index == 0 {
                    self.add_background(&mut jobs, point, frame)?;
                }
                let threads = point.threads as usize;
                for seats in frame
                    .seating
                    .client_jobs(index * threads..(index + 1) * threads)
                {
                    self.add_client(&mut jobs, end.role(), point, index, frame, seats)?;
                    self.set_measuring(&mut jobs, point);
                }
            }
            End::Local => {
                self.add_job(&mut jobs, end.role(), end)?;
                self.set_workspace(&mut jobs, 0, self.connections(point), frame.cpus)?;
                self.set_workload(&mut jobs, point);
                self.set_measuring(&mut jobs, point);
                let polls = site.disk(0).map(|_| u8::from(frame.clients_poll));
                jobs.set_some("busy_wait_polling", polls)
                    .set_some("disk_flush", disk_flush);
            }
        }
        if !matches!(end, End::Server(_)) {
            jobs.keep_sampling(self.plan.runtime_ms);
        }
        Ok(jobs)
    }

    /// Opens a target's real address, with every port and all of the workspace that the plan needs.
    pub fn largest_idle_server(&self, target: usize) -> Result<JobFile> {
        let point = Point {
            wait: Wait::Blocking,
            ..Point::default()
        };
        let (mut jobs, slices) = (JobFile::default(), self.slices_of(target).max(1));
        let frame = Frame {
            seating: Seating::apart(slices),
            cpus: self.given_cpus(End::Server(target)),
            clients_poll: false,
        };
        self.add_server(&mut jobs, &point, target, frame, 0, 0..slices)?;
        Ok(jobs)
    }

    fn add_background(&self, jobs: &mut JobFile, point: &Point, frame: Frame) -> Result<()> {
        let Some(stream) = point.background_stream() else {
            return Ok(());
        };
        let ramp_time_ms = self.ramp_time_ms(point) - BACKGROUND_HEAD_START_MS;
        for thread in 0..frame.seating.server_threads {
            let seats = (thread, frame.seating.background);
            self.add_client(jobs, BACKGROUND, &stream, 0, frame, seats)?;
            set_times(jobs, ramp_time_ms, self.background_runtime_ms());
        }
        Ok(())
    }

    /// One job for those threads of a server, whose ports and slices are counted from `first`.
    fn add_server(
        &self,
        jobs: &mut JobFile,
        point: &Point,
        index: usize,
        frame: Frame,
        first: usize,
        threads: Range<usize>,
    ) -> Result<()> {
        let (end, slices) = (End::Server(index), frame.seating.slices_of(threads.start));
        self.add_job(jobs, end.role(), end)?;
        self.set_link(jobs, index, first + threads.start);
        // Longer than the clients', who know better why they did not get through.
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs() + 10);
        self.set_workspace(jobs, first + slices.start, threads.len(), frame.cpus)?;
        let connections = slices.len() as u32;
        let slots = slots_for_each(point).saturating_mul(connections);
        jobs.set_some("connections", Some(connections).filter(|&it| it > 1))
            .set("size", self.plan.size.0 * u64::from(connections))
            .set("iodepth", slots.clamp(LEAST_SLOTS, MAX_DEPTH));
        jobs.set("busy_wait_polling", u8::from(point.wait == Wait::Polling));
        if let Wait::Spin { micros } = point.wait {
            jobs.set("spin_time", micros);
        }
        let card_flushes = (point.streams()).any(|it| it.method.of_engine().flushes_by_card());
        jobs.set_some(
            "direct_write_to_pmem",
            (self.setup.direct_write_to_pmem && card_flushes).then_some(1),
        );
        Ok(())
    }

    fn set_workspace(
        &self,
        jobs: &mut JobFile,
        first: usize,
        clones: usize,
        cpus: Option<&CpuList>,
    ) -> Result<()> {
        jobs.set("numjobs", clones).set_some("cpus_allowed", cpus);
        if let Some(workspace) = self.options.workspace()? {
            let ahead = self.plan.size.0.saturating_mul(first as u64);
            jobs.set("filename", workspace.as_filename())
                .set("offset", self.setup.offset.saturating_add(ahead));
        }
        Ok(())
    }

    fn add_load(&self, jobs: &mut JobFile, point: &Point, placement: Placement) {
        if point.load == 0 {
            return;
        }
        // fio ends a cpuio load once no other job is left.
        let longest = 2 * CONNECT_TIMEOUT + self.plan.run_length();
        jobs.job("load")
            .set("ioengine", "cpuio")
            .set("cpuload", point.load)
            .set("cpuchunks", 5000)
            .set("numjobs", placement.count())
            .set_some("cpus_allowed", placement.cpus)
            .set("time_based", 1)
            .set("runtime", format!("{}ms", longest.as_millis()));
    }

    /// One job of so many clients, the first of which has that server thread.
    fn add_client(
        &self,
        jobs: &mut JobFile,
        name: &str,
        point: &Point,
        index: usize,
        frame: Frame,
        (thread, clients): (usize, usize),
    ) -> Result<()> {
        self.add_job(jobs, name, End::Client(index))?;
        self.set_link(jobs, 0, thread);
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs());
        jobs.set("numjobs", clients)
            .set_some("cpus_allowed", frame.cpus)
            .set_some("shared_port", frame.seating.is_shared().then_some(1));
        jobs.set_some("sourceip", self.setup.sourceips.get(index));
        jobs.set("method", point.method)
            .set("wire", point.wire)
            .set("busy_wait_polling", u8::from(frame.clients_poll));

        let replica = |server: usize| {
            let port = self.port(server * frame.seating.slices() + thread);
            match self.setup.server(server).1 {
                Some(address) if address.contains(':') && !address.starts_with('[') => {
                    format!("[{address}]:{port}")
                }
                Some(address) => format!("{address}:{port}"),
                None => port.to_string(),
            }
        };
        let replicas = (1..point.replicas as usize).map(replica).join(",");
        jobs.set_some("replicas", Some(replicas).filter(|it| !it.is_empty()))
            .set_some("quorum", Some(point.quorum).filter(|&it| it > 0))
            .set_some("queue_pairs", Some(point.queue_pairs).filter(|&it| it > 1))
            .set_some("breakdown", point.breakdown.then_some(1))
            .set_some("append_log", point.append_log.then_some(1))
            .set_some(
                "persist",
                Some(point.persist).filter(|&it| it != Persist::Write),
            )
            .set_some(
                "fsync",
                (point.persist == Persist::Fsync).then_some(point.batch),
            );
        if point.arrival_rate > 0 {
            jobs.set("arrival_rate", point.arrival_rate)
                .set("arrival_process", point.arrival_process);
        }
        self.set_workload(jobs, point);
        Ok(())
    }

    fn set_workload(&self, jobs: &mut JobFile, point: &Point) {
        let random = point.pattern == Pattern::Random;
        let order = if random { "rand" } else { "" };
        let direction = match point.read_percent {
            0 => "write",
            100 => "read",
            _ => "rw",
        };
        jobs.set("rw", format!("{order}{direction}"))
            .set_some("rwmixread", point.is_mix().then_some(point.read_percent))
            .set_some("norandommap", random.then_some(1));
        // A log leaves the last page to its tail.
        jobs.set_some("size", (!point.append_log).then_some(self.plan.size.0))
            .set("bs", point.block_size.0)
            .set("iodepth", point.depth);
        // fio would scribble on every 512 bytes of a write, after its latency has begun.
        jobs.set("scramble_buffers", 0);
        // fio takes one time for all that it reaps together, so a least above 1 would charge quick
        // I/Os for slow ones.
        jobs.set("iodepth_batch_submit", point.batch.min(point.depth));
        jobs.set("iodepth_batch_complete_min", 1)
            .set("iodepth_batch_complete_max", point.depth);
        if point.rate > 0 && point.is_mix() {
            // fio limits reads and writes apart.
            let reads = (u64::from(point.rate) * u64::from(point.read_percent) / 100).max(1);
            let writes = (u64::from(point.rate) - reads).max(1);
            jobs.set("rate_iops", format!("{reads},{writes}"));
        } else if point.rate > 0 {
            jobs.set("rate_iops", point.rate);
        }
        for (option, value) in point.fio.iter() {
            jobs.set(option, value);
        }
    }

    fn set_measuring(&self, jobs: &mut JobFile, point: &Point) {
        set_times(jobs, self.ramp_time_ms(point), self.plan.runtime_ms);
        jobs.set("lat_percentiles", 1)
            .set("clat_percentiles", 0)
            .set("percentile_list", "50:99:99.9:99.99")
            .log_over_time(self.plan.runtime_ms, point.persist == Persist::Fsync);
    }

    fn port(&self, number: usize) -> usize {
        usize::from(self.options.port) + number
    }

    fn add_job(&self, jobs: &mut JobFile, name: &str, end: End) -> Result<()> {
        jobs.job(name)
            .set("ioengine", self.options.engine(self.host(end))?)
            .set("role", end.role());
        Ok(())
    }

    /// What both ends of a connection to that server have in common. The port is counted from the first.
    fn set_link(&self, jobs: &mut JobFile, server: usize, port: usize) {
        let (_, address) = self.setup.server(server);
        jobs.set("transport", if address.is_some() { "rdma" } else { "shm" });
        jobs.set_some("serverip", address)
            .set("port", self.port(port));
        jobs.set_token(&self.token);
        jobs.set_some("rdma_api", self.setup.rdma_api.as_ref())
            .set_some("tos", self.setup.tos)
            .set_some("ack_timeout", self.setup.ack_timeout.as_ref())
            .set_some("relaxed_ordering", self.setup.relaxed_ordering.then_some(1));
        jobs.set("report_file", "-");
    }
}

fn set_times(jobs: &mut JobFile, ramp_time_ms: u64, runtime_ms: u64) {
    jobs.set("time_based", 1)
        .set("runtime", format!("{runtime_ms}ms"))
        .set("ramp_time", format!("{ramp_time_ms}ms"));
}

/// Clients get equal shares of a server thread's slots, and so do their queue pairs. Each of those
/// may have a sync beside its I/Os.
pub fn slots_for_each(point: &Point) -> u32 {
    let slots = |it: Point| {
        let syncs = u32::from(it.queue_pairs > 1);
        (it.depth_of_each() + syncs) * it.queue_pairs
    };
    point
        .streams()
        .map(slots)
        .fold(LEAST_SLOTS_FOR_EACH, u32::max)
}
