//! One sweep's results, read and added up.

use std::collections::{BTreeMap, BTreeSet};

use super::figures::{Estimate, Metric, Sample};
use crate::{
    fio::record::{Link, Record},
    plan::{Method, Point},
    results::{Exception, Manifest, Results, Run, Site},
    units::counted,
};

/// An error of up to this share of a sum goes without saying.
const NEGLIGIBLE_EXCESS: f64 = 0.02;

pub struct Dataset {
    pub label: String,
    pub manifest: Manifest,
    pub seen: Seen,
    points: BTreeMap<String, Measured>,
}

/// What the engine's records say about the runs.
#[derive(Default)]
pub struct Seen {
    pub client_links: Vec<Link>,
    pub wires: BTreeSet<String>,
    pub target_numa: BTreeSet<(u32, u32)>,
}

#[derive(Default)]
pub struct Measured {
    /// One for each run that succeeded.
    pub total: Vec<Sample>,
    /// The same for each client host, if there are several.
    pub hosts: Vec<Vec<Sample>>,
    pub failed: usize,
    pub impossible: bool,
    pub clients_block: bool,
    /// By how many percent a sum over the threads may be too high. Threads that start apart each
    /// have the target to themselves for a while.
    pub excess_percent: Option<u64>,
    /// All that a reader must know about this point.
    pub remarks: Vec<String>,
}

/// A point as measured by all clients, or by one host.
#[derive(Clone, Copy)]
pub enum Scope {
    Total,
    Host(usize),
}

impl Dataset {
    pub fn load(results: Results) -> Self {
        let mut seen = Seen::default();
        let points = results.manifest.plan.points();
        let points = points
            .iter()
            .map(|point| (point.id(), Measured::load(&results, point, &mut seen)))
            .collect();
        let folder_name = || {
            Some(
                results
                    .folder
                    .canonicalize()
                    .ok()?
                    .file_name()?
                    .to_string_lossy()
                    .into(),
            )
        };
        let label = results
            .manifest
            .label
            .clone()
            .or_else(folder_name)
            .unwrap_or_default();
        Self {
            label,
            manifest: results.manifest,
            seen,
            points,
        }
    }

    /// None if the point is not in this sweep's plan.
    pub fn point(&self, point: &Point) -> Option<&Measured> {
        self.points.get(&point.id())
    }

    pub fn estimate(&self, point: &Point, scope: Scope, metric: Metric) -> Option<Estimate> {
        Estimate::of(self.point(point)?.samples(scope), metric)
    }

    pub fn client_hosts(&self) -> usize {
        self.manifest.setup.clients.len()
    }

    /// Whether the point's writes would survive a power cut.
    pub fn persists(&self, point: &Point) -> bool {
        let Site { link, backing, .. } = &self.manifest.site;
        // A software device writes through the CPU's cache, from which APM flushes nothing.
        let cached = point.method == Method::Apm && link.software && backing.eadr != Some(true);
        backing.persistent && !cached
    }

    /// The points that have figures.
    pub fn measured_points(&self) -> Vec<Point> {
        let mut points = self.manifest.plan.points();
        points.retain(|point| self.point(point).is_some_and(|it| !it.total.is_empty()));
        points
    }

    /// The total, then each client host if there are several.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> + use<> {
        let hosts = self.client_hosts();
        [Scope::Total]
            .into_iter()
            .chain((0..if hosts > 1 { hosts } else { 0 }).map(Scope::Host))
    }

    pub fn client_name(&self, index: usize) -> String {
        format!(
            "{} ({})",
            self.manifest.site.clients[index].name, self.manifest.setup.clients[index]
        )
    }

    /// How many runs are planned, have succeeded and have failed.
    pub fn runs(&self) -> (usize, usize, usize) {
        let sum = |count: &dyn Fn(&Measured) -> usize| {
            self.points
                .values()
                .filter(|it| !it.impossible)
                .map(count)
                .sum()
        };
        (
            sum(&|_| self.manifest.plan.repeats as usize),
            sum(&|it| it.total.len()),
            sum(&|it| it.failed),
        )
    }
}

/// What follows a workload in words, if more than one host ran it.
pub fn client_hosts(datasets: &[Dataset]) -> String {
    match crate::distinct(datasets.iter().map(Dataset::client_hosts))[..] {
        [1] => String::new(),
        [hosts] => format!(", on each of {hosts} client hosts"),
        _ => ", on each client host".into(),
    }
}

impl Measured {
    fn load(results: &Results, point: &Point, seen: &mut Seen) -> Self {
        let mut measured = Self::default();
        match results.exception(point) {
            Some(Exception::Impossible(why)) => {
                return Self {
                    impossible: true,
                    remarks: vec![format!("Not possible: {why}")],
                    ..measured
                };
            }
            Some(Exception::ClientsBlock(why)) => {
                measured.clients_block = true;
                measured.remarks.push(format!(
                    "† The clients blocked instead of polling, which adds to latency: {why}"
                ));
            }
            None => {}
        }

        let plan = &results.manifest.plan;
        let (mut skew_ms, mut retried) = (0, 0);
        for repeat in 1..=plan.repeats {
            retried += results.earlier_attempts(point, repeat);
            match results.run(point, repeat) {
                Some(Ok(run)) => {
                    skew_ms = skew_ms.max(run.start_skew_ms);
                    seen.add(&run);
                    measured.add(&run);
                }
                Some(Err(error)) => {
                    measured.failed += 1;
                    measured.remarks.push(format!("Failed: {error:#}"));
                }
                None => {}
            }
        }
        let excess = skew_ms as f64 / plan.runtime_ms as f64;
        if excess > NEGLIGIBLE_EXCESS {
            let percent = skew_ms.saturating_mul(100).div_ceil(plan.runtime_ms.max(1));
            measured.excess_percent = Some(percent);
            measured.remarks.push(format!(
                "The client threads started up to {skew_ms} ms apart, so their sum may be up to \
                 {percent}% too high"
            ));
        }
        let missing = plan.repeats as usize - measured.total.len() - measured.failed;
        let remarks = [
            (
                missing > 0,
                format!("{missing} of {} not made yet", counted(plan.repeats, "run")),
            ),
            (
                retried > 0,
                format!(
                    "{} failed before the sweep was resumed",
                    counted(retried, "attempt")
                ),
            ),
        ];
        measured.remarks.extend(
            remarks
                .into_iter()
                .filter_map(|(applies, remark)| applies.then_some(remark)),
        );
        measured.remarks.dedup();
        measured
    }

    fn add(&mut self, run: &Run) {
        let by_host: Vec<Vec<_>> = run
            .clients
            .iter()
            .map(|host| host.statistics.jobs("client").collect())
            .collect();
        self.total.push(Sample::new(
            &by_host.concat(),
            &Vec::from_iter(run.target.statistics.jobs("server")),
        ));
        if by_host.len() > 1 {
            self.hosts.resize_with(by_host.len(), Vec::new);
            for (samples, jobs) in self.hosts.iter_mut().zip(by_host) {
                samples.push(Sample::new(&jobs, &[]));
            }
        }
    }

    pub fn samples(&self, scope: Scope) -> &[Sample] {
        match scope {
            Scope::Total => &self.total,
            Scope::Host(index) => self.hosts.get(index).map_or(&[], Vec::as_slice),
        }
    }

    pub fn status(&self) -> &'static str {
        match (self.total.len(), self.failed) {
            _ if self.impossible => "not possible",
            (0, 0) => "not run",
            (0, _) => "failed",
            (_, 0) => "ok",
            _ => "partly failed",
        }
    }
}

impl Seen {
    fn add(&mut self, run: &Run) {
        for record in run.clients.iter().flat_map(|host| &host.records) {
            self.client_links.extend(
                record
                    .link
                    .clone()
                    .filter(|link| !self.client_links.contains(link)),
            );
            self.wires.extend(record.wire.clone());
        }
        let nodes = |record: &Record| {
            record
                .numa
                .as_ref()
                .and_then(|numa| numa.card.zip(numa.memory))
        };
        self.target_numa
            .extend(run.target.records.iter().filter_map(nodes));
    }
}
