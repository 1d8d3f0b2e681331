//! The job files of a point.

use std::time::Duration;

use anyhow::Result;

use super::request::Sweep;
use crate::{
    fio::{Host, JobFile},
    plan::{Method, Pattern, Point, Wait},
    results::{Exception, Site},
};

/// Covers faulting in a large workspace, and ends a job whose sweep was killed.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const LEAST_SLOTS: u32 = 128;

impl Sweep<'_> {
    /// The target's job file, then each client host's.
    pub fn jobs(&self, point: &Point, site: &Site) -> Result<Vec<JobFile>> {
        let clients_block = matches!(
            self.exception(point, site),
            Some(Exception::ClientsBlock(_))
        );
        let mut target = self.server(point, self.connections(point))?;
        if point.load > 0 {
            let cpus = self.options.target_cpus.as_ref();
            // fio ends a cpuio load once no other job is left.
            let longest = 2 * CONNECT_TIMEOUT + self.plan.run_length();
            target
                .job("load")
                .set("ioengine", "cpuio")
                .set("cpuload", point.load)
                .set("cpuchunks", 5000)
                .set("numjobs", cpus.map_or(site.target.cpus, |it| it.0.len()))
                .set_some("cpus_allowed", cpus)
                .set("time_based", 1)
                .set("runtime", format!("{}ms", longest.as_millis()));
        }
        let clients = (0..)
            .zip(&self.setup.clients)
            .map(|(index, host)| self.client(point, host, index, !clients_block));
        [Ok(target)].into_iter().chain(clients).collect()
    }

    /// Opens the real address, with every port and all of the workspace that the plan needs.
    pub fn largest_idle_server(&self) -> Result<JobFile> {
        let point = Point {
            wait: Wait::Blocking,
            ..Point::default()
        };
        self.server(&point, self.most_connections())
    }

    fn server(&self, point: &Point, connections: usize) -> Result<JobFile> {
        let mut jobs = self.end("server", &self.setup.target, 0)?;
        // Longer than the clients', who know better why they did not get through.
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs() + 10);
        jobs.set("numjobs", connections)
            .set_some("cpus_allowed", self.options.target_cpus.as_ref());
        if let Some(workspace) = self.options.workspace()? {
            jobs.set("filename", workspace.as_filename())
                .set("offset", self.setup.offset);
        }
        jobs.set("size", self.plan.size.0)
            .set("iodepth", point.depth.max(LEAST_SLOTS));
        jobs.set("busy_wait_polling", u8::from(point.wait == Wait::Polling));
        if let Wait::Spin { micros } = point.wait {
            jobs.set("spin_time", micros);
        }
        jobs.set_some(
            "direct_write_to_pmem",
            (self.setup.direct_write_to_pmem && point.method == Method::Apm).then_some(1),
        );
        Ok(jobs)
    }

    fn client(&self, point: &Point, host: &Host, index: u32, poll: bool) -> Result<JobFile> {
        let mut jobs = self.end("client", host, index * point.threads)?;
        jobs.set("connect_timeout", CONNECT_TIMEOUT.as_secs());
        jobs.set("numjobs", point.threads)
            .set_some("cpus_allowed", self.options.client_cpus.as_ref());
        jobs.set_some("sourceip", self.setup.sourceips.get(index as usize));
        jobs.set("method", point.method)
            .set("wire", point.wire)
            .set("busy_wait_polling", u8::from(poll));

        let random = point.pattern == Pattern::Random;
        let order = if random { "rand" } else { "" };
        let (direction, mixed) = match point.read_percent {
            0 => ("write", false),
            100 => ("read", false),
            _ => ("rw", true),
        };
        jobs.set("rw", format!("{order}{direction}"))
            .set_some("rwmixread", mixed.then_some(point.read_percent))
            .set_some("norandommap", random.then_some(1));
        jobs.set("size", self.plan.size.0)
            .set("bs", point.block_size.0)
            .set("iodepth", point.depth);
        // fio would scribble on every 512 bytes of a write, after its latency has begun.
        jobs.set("scramble_buffers", 0);
        // fio takes one time for all that it reaps together, so a least above 1 would charge quick
        // I/Os for slow ones.
        jobs.set("iodepth_batch_submit", point.batch.min(point.depth));
        jobs.set("iodepth_batch_complete_min", 1)
            .set("iodepth_batch_complete_max", point.depth);
        if point.rate > 0 && mixed {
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
            .set("percentile_list", "50:99:99.9:99.99");
        Ok(jobs)
    }

    /// What both ends have in common. The job is named after its role.
    fn end(&self, role: &str, host: &Host, ports_taken: u32) -> Result<JobFile> {
        let mut jobs = JobFile::default();
        jobs.job(role)
            .set("ioengine", self.options.engine(host)?)
            .set("role", role);
        let on_rdma = self.options.address.is_some();
        jobs.set("transport", if on_rdma { "rdma" } else { "shm" });
        jobs.set_some("serverip", self.options.address.as_ref())
            .set("port", u32::from(self.options.port) + ports_taken);
        // Only what was given, since an older plugin has none of these.
        jobs.set_some("rdma_api", self.setup.rdma_api.as_ref())
            .set_some("tos", self.setup.tos)
            .set_some("relaxed_ordering", self.setup.relaxed_ordering.then_some(1));
        jobs.set("report_file", "-");
        Ok(jobs)
    }
}
