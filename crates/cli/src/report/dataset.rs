//! One sweep's results, read and added up.

use std::{collections::BTreeSet, fmt, path::PathBuf, time::Duration};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use record::{DiskAccess, Link, Record};

use super::{
    answer_times::AnswerTimes,
    breakdown::BreakdownSums,
    disks::DiskWrites,
    doubts::Doubts,
    figures::{Figures, Sample},
    metric::{Io, Metric},
};
use crate::{
    plan::{Baseline, Method, Persist, Point},
    results::{Exception, Manifest, Results, Run},
    units::counted,
};

/// Fewer give no p99.
pub const LEAST_IOS: u128 = 100;
/// An error of up to this share of a sum goes without saying.
const NEGLIGIBLE_EXCESS: f64 = 0.02;

pub struct Dataset {
    pub label: String,
    pub manifest: Manifest,
    pub seen: Seen,
    baselines: Vec<Baseline>,
    /// In the order of the plan.
    pub points: IndexMap<Point, Measured>,
}

/// What the engine's records say about the runs.
#[derive(Default)]
pub struct Seen {
    pub client_links: IndexSet<Link>,
    pub target_links: IndexSet<Link>,
    pub wires: BTreeSet<String>,
    pub target_numa: BTreeSet<(u32, u32)>,
    /// A role, the node of its card, and that of the CPU on which a job started.
    pub job_nodes: BTreeSet<(String, u32, u32)>,
    pub huge_pages: BTreeSet<bool>,
    pub disk_access: IndexSet<DiskAccess>,
}

#[derive(Default)]
pub struct Measured {
    pub total: Figures,
    /// The figures of each client host, if there are several.
    pub hosts: Vec<Figures>,
    pub disk_writes: DiskWrites,
    pub breakdown: BreakdownSums,
    pub answer_times: AnswerTimes,
    /// Those of its good runs. What only a few points need is read from there.
    pub run_folders: Vec<PathBuf>,
    pub failed: usize,
    pub impossible: bool,
    pub clients_block: bool,
    /// Its figures do not show what the point stands for, so no summary may use them.
    pub is_doubtful: bool,
    pub missed_rate: bool,
    /// It missed its rate, or left I/Os unissued.
    pub is_overloaded: bool,
    /// By how many percent a sum over the threads may be too high. Threads that start apart each
    /// have the target to themselves for a while.
    pub excess_percent: Option<u64>,
    /// All that a reader must know about this point.
    pub remarks: Vec<Remark>,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Remark {
    Failed(String),
    Note(String),
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Failed(why) => write!(f, "Failed: {why}"),
            Self::Note(text) => f.write_str(text),
        }
    }
}

impl Dataset {
    pub fn load(results: Results) -> Result<Self> {
        let (mut seen, mut points) = (Seen::default(), IndexMap::new());
        for point in results.manifest.plan.points() {
            points.insert(point, Measured::load(&results, &point, &mut seen)?);
        }
        let folder = results.folder.canonicalize().unwrap_or_default();
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            label: results.manifest.label.clone().unwrap_or(name.into()),
            baselines: results.manifest.plan.baselines().collect(),
            manifest: results.manifest,
            seen,
            points,
        })
    }

    pub fn client_hosts(&self) -> usize {
        self.manifest.setup.clients.len()
    }

    /// The points that have figures.
    pub fn measured_points(&self) -> Vec<Point> {
        let measured = self.points.iter().filter(|(_, it)| it.total.runs > 0);
        measured.map(|(point, _)| *point).collect()
    }

    /// A figure of a point that has runs, and no reason for doubt.
    pub fn trusted_value(&self, point: &Point, metric: Metric) -> Option<f64> {
        let measured = self.points.get(point).filter(|it| !it.is_doubtful)?;
        measured.total.value(metric)
    }

    /// The variant of a planned point, for a sentence, which has no remarks beside it.
    pub fn variant(&self, point: &Point) -> String {
        point.variant() + self.points[point].how_clients_waited()
    }

    /// The point's figure over that of each baseline that the sweep has measured. A baseline runs
    /// unpaced, and its latency says nothing of a deeper queue's.
    pub fn shares(&self, point: &Point, metric: Metric) -> impl Iterator<Item = (Method, f64)> {
        self.baselines.iter().filter_map(move |&kind| {
            let (method, baseline) = (kind.method(), point.baseline(kind)?);
            let is_alike = metric.more_is_better() || baseline.depth == point.depth;
            let share = self.points.get(point)?.total.value(metric)?
                / self.trusted_value(&baseline, metric)?;
            let applies = metric.has_baseline() && is_alike && !point.is_held_back();
            (applies && share.is_finite()).then_some((method, share))
        })
    }

    pub fn client_name(&self, index: usize) -> String {
        format!(
            "{} ({})",
            self.manifest.site.clients[index].name, self.manifest.setup.clients[index]
        )
    }

    /// How many of a point's runs have failed, or are still to be made.
    pub fn lacking_runs(&self, measured: &Measured) -> usize {
        match measured.impossible {
            true => 0,
            false => self.manifest.plan.repeats as usize - measured.total.runs,
        }
    }

    /// How many runs are planned, have succeeded and have failed.
    pub fn runs(&self) -> (usize, usize, usize) {
        let possible = || self.points.values().filter(|it| !it.impossible);
        (
            possible().count() * self.manifest.plan.repeats as usize,
            possible().map(|it| it.total.runs).sum(),
            possible().map(|it| it.failed).sum(),
        )
    }
}

impl Measured {
    fn load(results: &Results, point: &Point, seen: &mut Seen) -> Result<Self> {
        let mut measured = Self::default();
        match results.exception(point) {
            Some(Exception::Impossible(why)) => {
                measured.impossible = true;
                measured.note(format!("Not possible: {why}"));
                return Ok(measured);
            }
            Some(Exception::ClientsBlock(why)) => {
                measured.clients_block = true;
                measured.note(format!(
                    "† The clients blocked instead of polling, which adds to latency: {why}"
                ));
            }
            None => {}
        }

        let saved = results.saved(point)?;
        let (mut skew_ms, mut total, mut hosts) = (0, Vec::new(), Vec::new());
        let (plan, mut doubts) = (&results.manifest.plan, Doubts::default());
        for &repeat in &saved.repeats {
            match results.run(point, repeat) {
                Ok(run) => {
                    skew_ms = skew_ms.max(run.start_skew_ms);
                    seen.add(&run);
                    measured.disk_writes.add(&run);
                    measured.breakdown.add(&run);
                    measured.answer_times.add(&run);
                    measured.run_folders.push(results.run_folder(point, repeat));
                    doubts.add(point, &run, Duration::from_millis(plan.runtime_ms));
                    total.push(match &run.perftest {
                        Some(it) => Sample::of_perftest(it, point.block_size.0),
                        None => Sample::new(run.client_jobs(), run.server_jobs())
                            .with_flushes(
                                run.servers.iter().map(|it| &it.jobs[..]),
                                point.needed_servers() as usize,
                            )
                            .beside(&run.background),
                    });
                    if run.clients.len() > 1 {
                        hosts.resize_with(run.clients.len(), Vec::new);
                        for (samples, host) in hosts.iter_mut().zip(&run.clients) {
                            samples.push(Sample::new(&host.jobs, &[]));
                        }
                    }
                }
                Err(error) => measured.remarks.push(Remark::Failed(format!("{error:#}"))),
            }
        }
        measured.failed = saved.repeats.len() - total.len();
        measured.total = Figures::of(&total);
        measured.hosts = hosts.iter().map(|samples| Figures::of(samples)).collect();

        if skew_ms as f64 / plan.runtime_ms as f64 > NEGLIGIBLE_EXCESS {
            let percent = (skew_ms * 100).div_ceil(plan.runtime_ms);
            measured.excess_percent = Some(percent);
            measured.note(format!(
                "The client threads started up to {skew_ms} ms apart, so their sum may be up to \
                 {percent}% too high"
            ));
        }
        let missing = plan.repeats as usize - saved.repeats.len();
        if missing > 0 {
            let runs = counted(plan.repeats, "run");
            measured.note(format!("{missing} of {runs} not made yet"));
        }
        if saved.failed_attempts > 0 {
            let attempts = counted(saved.failed_attempts, "attempt");
            measured.note(format!("{attempts} failed before the sweep was resumed"));
        }
        if measured.total.runs > 0 {
            measured.check_flush(point);
            measured.note_doubts(point, &doubts);
        }
        measured.remarks.dedup();
        Ok(measured)
    }

    /// The server times batches, and the ramp too, so its mean need not be a part of the clients'.
    fn check_flush(&mut self, point: &Point) {
        let whole = match point.persist {
            Persist::Fsync => Metric::Sync,
            _ => Metric::Mean(Io::Writes),
        };
        let both = (self.total.value(Metric::ServerFlush)).zip(self.total.value(whole));
        if let Some((flush, _)) = both.filter(|(part, whole)| part > whole) {
            self.total.leave_out(Metric::ServerFlush);
            self.note(format!(
                "The server's flush is left out: its mean of {} is more than the clients waited, \
                 since it counts batches and includes the ramp",
                whole.show(flush)
            ));
        }
    }

    fn note_doubts(&mut self, point: &Point, doubts: &Doubts) {
        if point.persist == Persist::Fsync {
            self.note(
                "A write's latency leaves out its flush, which is in that of the syncs".into(),
            );
        }
        for remark in [self.disk_writes.remark(), doubts.link_events.remark()]
            .into_iter()
            .flatten()
        {
            self.note(remark);
        }
        let before = self.remarks.len();
        if self.total.ios < LEAST_IOS {
            self.note(format!(
                "‡ Too few I/Os to go by, under {LEAST_IOS}: raise the plan's runtime"
            ));
        }
        if doubts.has_shared_cpu {
            self.note(
                "‡ A polling job shared its CPU with other work, which the figures include".into(),
            );
        }
        if let Some(asked) = doubts.missed_rate() {
            let reached = self.total.value(Metric::Iops).unwrap_or(0.0);
            let [asked, reached] = [asked / 1e3, reached].map(|it| Metric::Iops.show(it));
            self.note(format!(
                "‡ It ran at {reached} of {asked}: rate not reached"
            ));
            self.missed_rate = true;
        }
        if doubts.unissued > 0 {
            self.note(format!(
                "‡ It never issued {} that came due, so the latencies lack the longest waits",
                counted(doubts.unissued, "I/O")
            ));
        }
        self.is_overloaded = self.missed_rate || doubts.unissued > 0;
        self.is_doubtful = self.remarks.len() > before;
    }

    /// The signs that point to its remarks.
    pub fn signs(&self) -> &'static str {
        match (self.clients_block, self.is_doubtful) {
            (false, false) => "",
            (true, false) => " †",
            (false, true) => " ‡",
            (true, true) => " †‡",
        }
    }

    /// What † means, for a sentence.
    pub fn how_clients_waited(&self) -> &'static str {
        if self.clients_block {
            " (clients blocked)"
        } else {
            ""
        }
    }

    fn note(&mut self, text: String) {
        self.remarks.push(Remark::Note(text));
    }

    pub fn status(&self) -> &'static str {
        match (self.total.runs, self.failed) {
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
        for record in run.client_records() {
            self.client_links.extend(record.link.clone());
            self.wires.extend(record.wire.clone());
        }
        let servers = run.servers.iter().flat_map(|it| &it.records);
        self.target_links
            .extend(servers.clone().filter_map(|it| it.link.clone()));
        let backings = servers.clone().filter_map(|it| it.backing.as_ref());
        self.huge_pages
            .extend(backings.filter_map(|it| it.huge_pages));
        let disks = servers.clone().filter_map(Record::disk);
        self.disk_access.extend(disks.map(|it| it.access));
        let job = |it: &Record| Some((it.job.role.clone(), it.numa.card?, it.numa.cpu?));
        let all = servers.clone().chain(run.client_records());
        self.job_nodes.extend(all.filter_map(job));
        let nodes = |record: &Record| record.numa.card.zip(record.numa.memory);
        self.target_numa.extend(servers.filter_map(nodes));
    }
}
