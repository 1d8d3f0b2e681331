//! A plan with every combination spelled out, and the limits that it must keep.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};
use record::limits::{MAX_DEPTH, MAX_RATE, MAX_SERVERS};
use serde::{Deserialize, Serialize};

use super::{
    objective::Objective,
    point::Point,
    words::{Against, Baseline, Show},
};
use crate::units::Size;

pub const MAX_REPEATS: u32 = 1000;
pub const MAX_POINTS_IN_A_STUDY: usize = 2000;
pub const MAX_THREADS: u32 = 1024;
pub const MAX_QUEUE_PAIRS: u32 = record::limits::MAX_QUEUE_PAIRS as u32;
pub const MAX_OFFERED: u32 = 200;
pub const DAY_MS: u64 = 24 * 3600 * 1000;
pub const BASELINES: &str = "baseline takes \"local\" and \"perftest\", once each";
pub const OBJECTIVES: &str =
    "against = \"throughput\", or server_threads and against = \"threads\" or \"server_threads\"";
const MAX_BLOCK: Size = Size(record::limits::MAX_BLOCK);

/// Results store this form, so that they do not depend on a plan file's defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub repeats: u32,
    pub runtime_ms: u64,
    pub ramp_time_ms: u64,
    pub size: Size,
    pub studies: Vec<Study>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Study {
    pub title: String,
    pub show: Show,
    pub against: Against,
    pub points: Vec<Point>,
    #[serde(default)]
    pub baselines: Vec<Baseline>,
    pub objective: Option<Objective>,
    /// Whether its plan asked for a majority, which is then one series whatever its size.
    #[serde(default)]
    pub majority: bool,
}

impl Plan {
    /// Each point once, however many studies show it.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.studies.iter().flat_map(Study::all_points).unique()
    }

    /// Those that any study has.
    pub fn baselines(&self) -> impl Iterator<Item = Baseline> {
        let all = self.studies.iter().flat_map(|it| &it.baselines);
        all.copied().unique().sorted_by_key(|&it| it as u8)
    }

    /// Gives it to every study that can have one. False if there is none.
    pub fn set_objective(&mut self, objective: Objective) -> bool {
        let studies = self.studies.iter_mut();
        let able = studies.filter(|it| it.takes_objective());
        able.map(|it| it.objective = Some(objective)).count() > 0
    }

    /// How long the clients of one run work.
    pub fn run_length(&self) -> Duration {
        Duration::from_millis(self.ramp_time_ms + self.runtime_ms)
    }

    /// Every plan passes here, whether it comes from a plan file or from a results folder.
    pub fn check(&self) -> Result<()> {
        within("repeats", self.repeats, 1..=MAX_REPEATS)?;
        ensure!(self.runtime_ms >= 10, "runtime must be 10ms or more");
        let longest = self.runtime_ms.max(self.ramp_time_ms);
        ensure!(longest <= DAY_MS, "a time must be a day or less");
        ensure!(self.size.0 <= 1 << 44, "size must be 16 TiB or less");
        ensure!(
            !self.studies.is_empty(),
            "it has no [[study]]: `fiorpma plan` prints a plan to start from"
        );
        for (number, study) in (1..).zip(&self.studies) {
            let checked = study.check(self.size);
            checked.with_context(|| format!("study {number}"))?;
        }
        Ok(())
    }
}

impl Study {
    /// Whether it varies how many clients share a server thread.
    pub fn is_of_sharing(&self) -> bool {
        matches!(self.against, Against::Threads | Against::ServerThreads)
            && self.points.iter().any(|it| it.server_threads > 0)
    }

    /// Its objective, unless that is for a number of clients.
    pub fn load_objective(&self) -> Option<Objective> {
        self.objective.filter(|_| !self.is_of_sharing())
    }

    pub fn has_background(&self) -> bool {
        self.points.iter().any(|it| it.background.is_some())
    }

    fn takes_objective(&self) -> bool {
        self.against == Against::Throughput || self.is_of_sharing()
    }

    /// Its points, each after the one that it takes its rate from, and then their baselines.
    fn all_points(&self) -> impl Iterator<Item = Point> {
        let with_saturation = |&point: &Point| point.saturation().into_iter().chain([point]);
        let baselines = iproduct!(&self.baselines, &self.points);
        (self.points.iter().flat_map(with_saturation))
            .chain(baselines.filter_map(|(&baseline, point)| point.baseline(baseline)))
    }

    fn check(&self, size: Size) -> Result<()> {
        let count = self.points.len();
        ensure!(
            (1..=MAX_POINTS_IN_A_STUDY).contains(&count),
            "it has {count} points, and a study takes 1 to {MAX_POINTS_IN_A_STUDY}"
        );
        ensure!(self.baselines.iter().all_unique(), BASELINES);
        ensure!(
            self.objective.is_none() || self.takes_objective(),
            "an objective needs {OBJECTIVES}"
        );
        for point in &self.points {
            check_stream(point, size)?;
            if let Some(stream) = point.background_stream() {
                check_stream(&stream, size).context("its background stream")?;
            }
            ensure!(
                !self.against.is_pace() || point.position(self.against) != Some(0),
                "{} 0 means no limit, which has no place on an axis of rates: give it a study of its own",
                self.against
            );
            ensure!(
                self.against != Against::Throughput || point.is_paced(),
                "a rate of 0 means no limit, which is no step of a load: leave it out"
            );
            ensure!(
                self.against != Against::ServerThreads || point.server_threads > 0,
                "against = \"server_threads\" needs numbers for server_threads, as in [1, 2, 4]"
            );
        }
        Ok(())
    }
}

fn check_stream(point: &Point, size: Size) -> Result<()> {
    ensure!(
        !point.method.is_baseline(),
        "{} is no method: list it under baseline",
        point.method
    );
    let paces = [point.rate, point.arrival_rate, point.offered];
    ensure!(
        paces.iter().filter(|&&pace| pace > 0).count() < 2,
        "rate, arrival_rate and offered each set the pace: give only one of them"
    );
    let block = point.block_size;
    ensure!(
        (1..=MAX_BLOCK.0).contains(&block.0),
        "block_size {block} is not from 1 B to {MAX_BLOCK}"
    );
    ensure!(
        block.0 <= size.0,
        "block_size {block} does not fit in size {size}: raise size"
    );
    let alignment = point.fio.get("blockalign").and_then(|it| it.parse().ok());
    let alignment = Size(alignment.unwrap_or(0));
    ensure!(
        alignment.0 <= size.0,
        "fio's blockalign {alignment} does not fit in size {size}: raise size"
    );
    within("threads", point.threads, 1..=MAX_THREADS)?;
    within("queue_pairs", point.queue_pairs, 1..=MAX_QUEUE_PAIRS)?;
    within("depth", point.depth, 1..=MAX_DEPTH)?;
    within("batch", point.batch, 1..=MAX_DEPTH)?;
    within("read_percent", point.read_percent, 0..=100)?;
    within("rate", point.rate, 0..=MAX_RATE)?;
    within("load", point.load, 0..=100)?;
    within("replicas", point.replicas, 1..=MAX_SERVERS)?;
    within("quorum", point.quorum, 0..=MAX_SERVERS)?;
    ensure!(
        point.quorum != point.replicas,
        "a quorum of all is written as 0"
    );
    within("arrival_rate", point.arrival_rate, 0..=MAX_RATE)?;
    within("offered", point.offered, 0..=MAX_OFFERED)?;
    within("server_threads", point.server_threads, 0..=MAX_THREADS)?;
    point.fio.check(point)
}

fn within(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<()> {
    let (least, most) = range.into_inner();
    ensure!(
        (least..=most).contains(&value),
        "{name} {value} is not from {least} to {most}"
    );
    Ok(())
}
