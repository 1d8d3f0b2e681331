//! The sweeps of one report, looked up by point.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    dataset::{Dataset, Measured},
    figures::Estimate,
    metric::Metric,
    ratio::Ratio,
};
use crate::plan::{Point, Study};

pub struct Comparison {
    /// Ratios are to the first.
    pub sweeps: Vec<Dataset>,
    /// Which sweeps planned each point, so that nothing has to ask every sweep about every point.
    pub planned: IndexMap<Point, Vec<usize>>,
    /// What follows a workload in words, if more than one host ran it.
    pub on_hosts: String,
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
        Self {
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

    /// The first sweep's total and a later one's, where both have it. Each sweep takes an offered
    /// load from its own saturation, so those points do not compare.
    pub fn old_and_new(
        &self,
        sweep: usize,
        point: &Point,
        metric: Metric,
    ) -> Option<[Estimate; 2]> {
        let both = [
            self.total(0, point, metric)?,
            self.total(sweep, point, metric)?,
        ];
        (sweep > 0 && point.offered == 0).then_some(both)
    }

    pub fn ratio(&self, sweep: usize, point: &Point, metric: Metric) -> Option<Ratio> {
        let [old, new] = self.old_and_new(sweep, point, metric)?;
        Ratio::of(&new, &old, metric)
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
