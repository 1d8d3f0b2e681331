//! Picks the few points that stand for each variant.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    comparison::Comparison,
    metric::{BANDWIDTH, MEAN, Metric},
};
use crate::plan::{Persist, Point, Wait};

pub struct Variant {
    pub name: String,
    /// `None` if no sweep has measured it soundly.
    pub picks: Option<Picks>,
    pub any_point: Point,
}

/// Of the first sweep that has measured any of the variant's points.
#[derive(Clone, Copy)]
pub struct Picks {
    pub lightest: Point,
    pub best_bandwidth: Point,
    pub best_iops: Point,
}

pub fn variants(comparison: &Comparison) -> Vec<Variant> {
    // All of these are side lines, unless the plan has nothing else.
    let side_line = |it: &Point| {
        [
            it.method.is_baseline(),
            it.persist != Persist::Write,
            matches!(it.wait, Wait::Spin { .. }),
            it.load > 0,
            it.is_paced(),
            it.read_percent > 0,
            it.replicas > 1,
            it.append_log,
        ]
    };
    let mut by_name = IndexMap::<_, Vec<_>>::new();
    for point in comparison.planned.keys().min_set_by_key(|it| side_line(it)) {
        by_name.entry(point.variant()).or_default().push(*point);
    }
    let variant = |(name, points): (String, Vec<Point>)| Variant {
        name,
        any_point: points[0],
        picks: picks(comparison, points),
    };
    by_name.into_iter().map(variant).collect()
}

fn picks(comparison: &Comparison, mut points: Vec<Point>) -> Option<Picks> {
    points.retain(|point| comparison.at(point).all(|(_, it)| !it.is_doubtful));
    let planned = points.iter().flat_map(|point| comparison.at(point));
    let measured = planned.filter(|(_, it)| it.total.get(MEAN).is_some());
    let sweep = &comparison.sweeps[measured.map(|(sweep, _)| sweep).min()?];
    let values = |metric| {
        points
            .iter()
            .filter_map(move |it| Some((*it, sweep.trusted_value(it, metric)?)))
    };
    let best = |metric| values(metric).max_by(|a, b| a.1.total_cmp(&b.1));
    Some(Picks {
        lightest: values(MEAN).min_by_key(|(point, _)| weight(point))?.0,
        best_bandwidth: best(BANDWIDTH)?.0,
        best_iops: best(Metric::Iops)?.0,
    })
}

/// Least for the point with the least queueing that is nearest to 4 KiB.
pub fn weight(point: &Point) -> impl Ord + use<> {
    let is_disturbed = point.load > 0 || point.is_paced() || point.read_percent > 0;
    (
        is_disturbed,
        point.depth,
        point.threads,
        point.block_size.0.abs_diff(4096),
    )
}
