//! What a sweep would do, as one job file with comments.

use anyhow::Result;

use super::{options::UNKNOWN_ADDRESS, progress::clock, request::Sweep, site::ASSUMED_CPUS};
use crate::{
    plan::{Method, Point},
    results::{Exception, Site},
    units::counted,
};

impl Sweep<'_> {
    pub fn dry_run(&mut self) -> Result<String> {
        let site = self.assumed_site();
        self.fit(&site);
        let (mut text, mut points, mut left_out) = (String::new(), 0, 0);
        for point in self.plan.points() {
            text += &format!("#### {point}\n");
            if let Some(Exception::Impossible(why)) = self.exception(&point, &site) {
                text += &format!("# Not possible: {why}.\n\n");
                left_out += 1;
            } else {
                text += &self.work_of(&point, &site)?;
                points += 1;
            }
        }
        let (runs, port) = (points * self.plan.repeats, usize::from(self.options.port));
        let ports = self.ports();
        let mut summary = vec![
            "Summary".into(),
            format!(
                "{} to measure, and {left_out} left out.",
                counted(points, "point")
            ),
            format!(
                "{} in all, about {}.",
                counted(runs, "run"),
                clock(self.time_per_run() * runs)
            ),
            format!(
                "It takes {}, from {port} to {}.",
                counted(ports, "port"),
                port + ports - 1
            ),
        ];
        summary.extend(
            self.extents()
                .map(|extent| format!("It overwrites {extent}.")),
        );
        summary.extend(self.setup.workspace.as_ref().map(|_| {
            "On a block device or a file with holes it first writes all of that, even if the plan only reads.".into()
        }));
        summary.extend(self.setup.address.as_ref().map(|_| {
            "On a host with several NUMA nodes, jobs without cpus_allowed get the CPUs of their card's node.".into()
        }));
        summary
            .push("Its servers and clients also get a random token, which is never shown.".into());
        summary.extend(self.any_remote().then(|| {
            format!("No host was asked: the others are taken to have {ASSUMED_CPUS} CPUs.")
        }));
        summary.extend(self.options.finds_addresses().then(|| {
            format!(
                "{UNKNOWN_ADDRESS} stands for the RDMA address that each target will be asked for."
            )
        }));
        summary.extend(self.setup.workspace.as_ref().map(|path| {
            let kind = if site.disk.is_some() {
                "a disk"
            } else {
                "persistent memory"
            };
            format!("{path} was not opened, and is taken to be {kind}.")
        }));
        text.extend(summary.iter().map(|line| format!("# {line}\n")));
        Ok(text)
    }

    fn work_of(&self, point: &Point, site: &Site) -> Result<String> {
        if point.method == Method::Perftest {
            let command = self.perftest_command(point, None).join(" ");
            return Ok(format!(
                "# On the target, and on the client with its address: {command}\n\
                 # Each end adds its own card, and what the engine was granted there.\n\n"
            ));
        }
        let mut text = String::new();
        if point.offered > 0 {
            text += "# The clients get an arrival_rate once the run with no rate limit has been made.\n";
        }
        if point.background.is_some() {
            text += "# The sweep ends the background jobs as soon as the clients are done.\n";
        }
        for end in self.ends(point) {
            let jobs = self.job_file(point, end, site)?;
            text += &format!("# For {}\n{}\n", self.describe(end), jobs.text());
        }
        Ok(text)
    }
}
