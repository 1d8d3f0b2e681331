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
    pub bandwidth: Peak,
    pub iops: Peak,
}

/// Where a figure is highest.
#[derive(Clone, Copy)]
pub struct Peak {
    /// Of all the variant's sound points.
    pub best: Point,
    /// Of those with the plainest workload.
    pub plain: Point,
}

pub fn variants(comparison: &Comparison) -> Vec<Variant> {
    // All of these are side lines, unless the plan has nothing else.
    let side_line = |it: &Point| {
        [
            it.method.is_baseline(),
            it.persist != Persist::Write,
            matches!(it.wait, Wait::Spin { .. }),
            it.load > 0,
            it.is_held_back(),
            it.read_percent > 0,
            it.replicas > 1,
            it.append_log,
            it.queue_pairs > 1,
            it.breakdown,
            it.server_threads > 0,
            it.background.is_some(),
            !it.fio.is_empty(),
        ]
    };
    let mut by_name = IndexMap::<_, Vec<_>>::new();
    for point in comparison.planned.keys().min_set_by_key(|it| side_line(it)) {
        by_name.entry(point.variant()).or_default().push(*point);
    }
    let all = comparison.planned.keys().copied();
    let all = all.into_group_map_by(Point::variant);
    let variant = |(name, plain): (String, Vec<Point>)| Variant {
        any_point: plain[0],
        picks: picks(comparison, &plain, &all[&name]),
        name,
    };
    by_name.into_iter().map(variant).collect()
}

fn picks(comparison: &Comparison, plain: &[Point], all: &[Point]) -> Option<Picks> {
    let is_sound = |point: &&Point| comparison.at(point).all(|(_, it)| !it.is_doubtful);
    let [plain, all] = [plain, all].map(|it| it.iter().filter(is_sound).copied().collect_vec());
    let planned = plain.iter().flat_map(|point| comparison.at(point));
    let measured = planned.filter(|(_, it)| it.total.get(MEAN).is_some());
    let sweep = &comparison.sweeps[measured.map(|(sweep, _)| sweep).min()?];
    let highest = |points: &[Point], metric| {
        let values = (points.iter()).filter_map(|it| Some((*it, sweep.trusted_value(it, metric)?)));
        values.max_by(|a, b| a.1.total_cmp(&b.1))
    };
    let peak = |metric| {
        let (plain, best) = (highest(&plain, metric)?, highest(&all, metric)?);
        Some(Peak {
            best: if best.1 > plain.1 { best.0 } else { plain.0 },
            plain: plain.0,
        })
    };
    let timed = (plain.iter().copied()).filter(|it| sweep.trusted_value(it, MEAN).is_some());
    Some(Picks {
        lightest: timed.min_by_key(weight)?,
        bandwidth: peak(BANDWIDTH)?,
        iops: peak(Metric::Iops)?,
    })
}

/// Whether the point's latency holds a wait behind other I/Os.
pub fn has_queueing(point: &Point) -> bool {
    point.depth > 1 || point.is_open_loop()
}

/// Least for the point with the least queueing that is nearest to 4 KiB.
pub fn weight(point: &Point) -> impl Ord + use<> {
    let is_disturbed = point.load > 0
        || point.is_held_back()
        || point.read_percent > 0
        || point.background.is_some();
    (
        is_disturbed,
        point.depth,
        point.threads,
        point.queue_pairs,
        point.block_size.0.abs_diff(4096),
        (point.breakdown, point.server_threads, !point.fio.is_empty()),
    )
}
