//! The sweeps of one report, looked up by point.

use std::iter::once;

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    dataset::{Dataset, Measured},
    figures::Estimate,
    losses::{self, Compared, Pair},
    metric::{BANDWIDTH, Io, MEAN, Metric, P50, P99, P99_9, P99_99},
    ratio::Ratio,
};
use crate::plan::{Point, Study};

/// The figures in which a loss counts. Under `persist = "fsync"`, only the syncs' latency holds the
/// flush.
const JUDGED: [Metric; 7] = [MEAN, P50, P99, P99_9, P99_99, BANDWIDTH, Metric::Sync];

pub struct Comparison {
    /// Ratios are to the first.
    pub sweeps: Vec<Dataset>,
    /// Which sweeps planned each point, so that nothing has to ask every sweep about every point.
    pub planned: IndexMap<Point, Vec<usize>>,
    /// What follows a workload in words, if more than one host ran it.
    pub on_hosts: String,
    /// For each sweep, the judged figures that it shares with the first. The first has none.
    pub compared: Vec<Vec<Compared>>,
}

impl Comparison {
    pub fn new(sweeps: Vec<Dataset>) -> Self {
        let mut planned = IndexMap::<_, Vec<_>>::new();
        for (index, sweep) in sweeps.iter().enumerate() {
            for point in sweep.points.keys() {
                planned.entry(*point).or_default().push(index);
            }
        }
        let on_hosts = match sweeps.iter().map(Dataset::client_hosts).all_equal_value() {
            Ok(1) => String::new(),
            Ok(hosts) => format!(", on each of {hosts} client hosts"),
            Err(_) => ", on each client host".into(),
        };
        let share = 1.0 / (sweeps.len() - 1) as f64;
        let later = sweeps[1..].iter().map(|it| compare(&sweeps[0], it, share));
        Self {
            compared: once(Vec::new()).chain(later).collect(),
            sweeps,
            planned,
            on_hosts,
        }
    }

    pub fn several(&self) -> bool {
        self.sweeps.len() > 1
    }

    /// Each sweep that planned the point, by its index, and what it measured there.
    pub fn at(&self, point: &Point) -> impl Iterator<Item = (usize, &Measured)> {
        let measured = move |&sweep: &usize| (sweep, &self.sweeps[sweep].points[point]);
        self.planned.get(point).into_iter().flatten().map(measured)
    }

    /// A sweep's figure for all its clients together.
    pub fn total(&self, sweep: usize, point: &Point, metric: Metric) -> Option<Estimate> {
        self.sweeps[sweep].points.get(point)?.total.get(metric)
    }

    /// A later sweep's total over the first's, where both have it.
    pub fn ratio(&self, sweep: usize, point: &Point, metric: Metric) -> Option<Ratio> {
        let (old, new) = (
            self.total(0, point, metric)?,
            self.total(sweep, point, metric)?,
        );
        Ratio::of(&new, &old, metric).filter(|_| sweep > 0 && compares(point))
    }

    /// A study joins an earlier sweep's study of the same title and axes, with the points of both.
    pub fn studies(&self) -> Vec<Study> {
        let mut studies: Vec<Study> = Vec::new();
        let mut first = IndexMap::new();
        for sweep in &self.sweeps {
            let of_earlier_sweeps = studies.len();
            for study in &sweep.manifest.plan.studies {
                let key = (&study.title, study.show, study.against);
                match *first.entry(key).or_insert(studies.len()) {
                    index if index < of_earlier_sweeps => {
                        let joined = &mut studies[index];
                        joined.points.extend(&study.points);
                        joined.baselines.extend(&study.baselines);
                        joined.objective = joined.objective.or(study.objective);
                        joined.majority |= study.majority;
                    }
                    _ => studies.push(study.clone()),
                }
            }
        }
        for study in &mut studies {
            study.points = study.points.drain(..).unique().collect();
            study.baselines = study.baselines.drain(..).unique().collect();
        }
        studies
    }
}

/// Each sweep takes an offered load from its own saturation, so those points do not compare.
fn compares(point: &Point) -> bool {
    point.offered == 0
}

fn compare(old: &Dataset, new: &Dataset, share: f64) -> Vec<Compared> {
    let (mut pairs, mut has_whole_rounds) = (Vec::new(), true);
    for (point, after) in new.points.iter().filter(|(it, _)| compares(it)) {
        let Some(before) = old.points.get(point) else {
            continue;
        };
        has_whole_rounds &= old.lacking_runs(before) + new.lacking_runs(after) == 0;
        let ios = [Io::All, Io::Reads, Io::Writes];
        let ios = &ios[..if point.is_mix() { 3 } else { 1 }];
        let metrics = ios.iter().cartesian_product(JUDGED);
        for metric in metrics.filter_map(|(&io, it)| it.of(io)) {
            let both = (before.total.with_runs(metric)).zip(after.total.with_runs(metric));
            pairs.extend(both.map(|(old, new)| Pair {
                point: *point,
                metric,
                estimates: [old.0, new.0],
                runs: [old.1, new.1],
            }));
        }
    }
    losses::compare(&pairs, has_whole_rounds, share)
}
