//! The job files of a point.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use record::{
    CpuList,
    limits::{MAX_DEPTH, MAX_STAGING_SIZE},
};

use super::{placement::Placement, request::Sweep};
use crate::{
    fio::JobFile,
    plan::{DiskFlush, Method, Pattern, Persist, Point, Wait},
    results::{End, Exception, Site},
};

/// Covers faulting in a large workspace, and ends a job whose sweep was killed.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
pub const LEAST_SLOTS: u32 = 128;

impl Sweep<'_> {
    /// How long a point's jobs can take, from their start to their exit.
    pub fn longest_run(&self) -> Duration {
        CONNECT_TIMEOUT + self.plan.run_length() + EXIT_TIMEOUT
    }

    pub fn job_file(&self, point: &Point, end: End, site: &Site) -> Result<JobFile> {
        let disk_flush = Some(point.disk_flush).filter(|&it| it != DiskFlush::Auto);
        let polls = !matches!(
            self.exception(point, site),
            Some(Exception::ClientsBlock(_))
        );
        let placement = self.placement(end, site);
        match end {
            End::Server(index) => {
                let mut jobs = self.server(
                    point,
                    index,
                    index * self.connections(point),
                    self.connections(point),
                    placement.cpus,
                )?;
                let is_on_disk = site.disk(index).is_some();
                // A client takes only what its depth needs.
                jobs.set_some(
                    "staging_size",
                    point.is_staged(is_on_disk).then_some(MAX_STAGING_SIZE),
                )
                .set_some("disk_flush", disk_flush.filter(|_| is_on_disk));
                self.add_load(&mut jobs, point, placement);
                Ok(jobs)
            }
            End::Client(index) => self.client(point, index, polls, placement.cpus),
            End::Local => {
                let mut jobs = self.job(end)?;
                self.set_workspace(&mut jobs, 0, self.connections(point), placement.cpus)?;
                self.set_workload(&mut jobs, point);
                jobs.set_some("busy_wait_polling", site.disk(0).map(|_| u8::from(polls)))
                    .set_some("disk_flush", disk_flush);
                Ok(jobs)
            }
        }
    }

    /// Opens a target's real address, with every port and all of the workspace that the plan needs.
    pub fn largest_idle_server(&self, target: usize) -> Result<JobFile> {
        let point = Point {
            wait: Wait::Blocking,
            ..Point::default()
        };
        let cpus = self.given_cpus(End::Server(target));
        self.server(&point, target, 0, self.slices_of(target).max(1), cpus)
    }

    fn server(
        &self,
        point: &Point,
        index: usize,
        first: usize,
        slices: usize,
        cpus: Option<&CpuList>,
    ) -> Result<JobFile> {
        let mut jobs = self.connected(End::Server(index), index, first)?;
        // Longer than the clients', who know better why they did not get through.
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs() + 10);
        self.set_workspace(&mut jobs, first, slices, cpus)?;
        jobs.set("size", self.plan.size.0)
            .set("iodepth", slots(point));
        jobs.set("busy_wait_polling", u8::from(point.wait == Wait::Polling));
        if let Wait::Spin { micros } = point.wait {
            jobs.set("spin_time", micros);
        }
        let card_flushes = matches!(point.method, Method::Apm | Method::Flush);
        jobs.set_some(
            "direct_write_to_pmem",
            (self.setup.direct_write_to_pmem && card_flushes).then_some(1),
        );
        Ok(jobs)
    }

    fn set_workspace(
        &self,
        jobs: &mut JobFile,
        first: usize,
        slices: usize,
        cpus: Option<&CpuList>,
    ) -> Result<()> {
        jobs.set("numjobs", slices).set_some("cpus_allowed", cpus);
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

    fn client(
        &self,
        point: &Point,
        index: usize,
        poll: bool,
        cpus: Option<&CpuList>,
    ) -> Result<JobFile> {
        let first = index * point.threads as usize;
        let mut jobs = self.connected(End::Client(index), 0, first)?;
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs());
        jobs.set("numjobs", point.threads)
            .set_some("cpus_allowed", cpus);
        jobs.set_some("sourceip", self.setup.sourceips.get(index));
        jobs.set("method", point.method)
            .set("wire", point.wire)
            .set("busy_wait_polling", u8::from(poll));

        let replica = |server: usize| {
            let port = self.port(server * self.connections(point) + first);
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
        self.set_workload(&mut jobs, point);
        Ok(jobs)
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

        jobs.set("time_based", 1)
            .set("runtime", format!("{}ms", self.plan.runtime_ms))
            .set("ramp_time", format!("{}ms", self.plan.ramp_time_ms))
            .set("lat_percentiles", 1)
            .set("clat_percentiles", 0)
            .set("percentile_list", "50:99:99.9:99.99")
            .log_over_time(self.plan.runtime_ms, point.persist == Persist::Fsync);
    }

    fn port(&self, slice: usize) -> usize {
        usize::from(self.options.port) + slice
    }

    /// The job is named after its role.
    fn job(&self, end: End) -> Result<JobFile> {
        let mut jobs = JobFile::default();
        jobs.job(end.role())
            .set("ioengine", self.options.engine(self.host(end))?)
            .set("role", end.role());
        Ok(jobs)
    }

    /// What both ends of a connection to that slice of that server have in common.
    fn connected(&self, end: End, server: usize, slice: usize) -> Result<JobFile> {
        let (mut jobs, (_, address)) = (self.job(end)?, self.setup.server(server));
        jobs.set("transport", if address.is_some() { "rdma" } else { "shm" });
        jobs.set_some("serverip", address)
            .set("port", self.port(slice));
        jobs.set_token(&self.token);
        jobs.set_some("rdma_api", self.setup.rdma_api.as_ref())
            .set_some("tos", self.setup.tos)
            .set_some("ack_timeout", self.setup.ack_timeout.as_ref())
            .set_some("relaxed_ordering", self.setup.relaxed_ordering.then_some(1));
        jobs.set("report_file", "-");
        Ok(jobs)
    }
}

/// Queue pairs get equal shares of a server's slots, and each may have a sync beside its I/Os.
fn slots(point: &Point) -> u32 {
    let syncs = u32::from(point.queue_pairs > 1);
    ((point.depth_of_each() + syncs) * point.queue_pairs).clamp(LEAST_SLOTS, MAX_DEPTH)
}
